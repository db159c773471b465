"""The one mapping between an environment's spaces and the few that agents know.

In standard form, categories count from 0 and come in one vector, and continuous actions are
float32. An action of several parts becomes one `MultiDiscrete`, one `Box`, or a dict of one of
each. Integers in a `Box` of actions are continuous, and are rounded on the way back.
"""

import dataclasses
import math
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import spaces
from purerl.core.env import EnvSpec
from purerl.core.spaces import ActionSpace, Box, Discrete, MultiDiscrete, ObservationSpace, Space

CHOICES, AMOUNTS = "choices", "amounts"
"""The entries of a standard action that has both kinds of part."""

# An integer bound at or beyond this is the dtype's, and stands for none.
_LARGEST_INTEGER = 2**31 - 1


def standard_spec(spec: EnvSpec) -> EnvSpec:
    return dataclasses.replace(
        spec,
        observation_space=jax.tree.map(_standard_observation_part, spec.observation_space),
        action_space=_standard_action_space(spec.action_space),
        origin=spec,
    )


def to_standard_obs(space: ObservationSpace, obs: Any) -> Any:
    """Here and below, values may have leading axes."""
    return jax.tree.map(
        lambda part, x: x if isinstance(part, Box) else _from_0(part, x), space, obs
    )


def from_standard_obs(space: ObservationSpace, obs: Any) -> Any:
    def convert(part: Space, x: Any) -> Any:
        if isinstance(part, Box):
            return x
        return _own_action(part, x, _batch_shape(_standard_categories(part), x))

    return jax.tree.map(convert, space, obs)


def to_standard_action(space: ActionSpace, action: Any) -> Any:
    def convert(part: Space, x: Any) -> Any:
        return jnp.asarray(x, jnp.float32) if isinstance(part, Box) else _from_0(part, x)

    if isinstance(space, Space):
        return convert(space, action)
    joined: dict[str, list[jax.Array]] = {}
    parts, structure = jax.tree.flatten(space)
    for part, x in zip(parts, cast(Any, structure).flatten_up_to(action), strict=True):
        flat = convert(part, x).reshape(*_batch_shape(part, x), math.prod(part.shape))
        joined.setdefault(_kind(part), []).append(flat)
    return _one_or_both({kind: jnp.concatenate(parts, -1) for kind, parts in joined.items()})


def from_standard_action(space: ActionSpace, action: Any) -> Any:
    if isinstance(space, Space):
        return _own_action(space, action, _batch_shape(_standard_action_part(space), action))
    parts, structure = jax.tree.flatten(space)
    taken, values = {CHOICES: 0, AMOUNTS: 0}, []
    for part in parts:
        kind = _kind(part)
        joined, start = action[kind] if isinstance(action, dict) else action, taken[kind]
        taken[kind] += math.prod(part.shape)
        values.append(_own_action(part, joined[..., start : taken[kind]], joined.shape[:-1]))
    return jax.tree.unflatten(structure, values)


def split_action(space: Any) -> tuple[tuple[int, ...], Box | None]:
    """Of a standard action space: how many options each choice has, and any continuous part."""
    parts = jax.tree.leaves(space)
    sizes = [spaces.category_range(x)[1].ravel().tolist() for x in parts if not isinstance(x, Box)]
    return tuple(*sizes), next((part for part in parts if isinstance(part, Box)), None)


def count_outside(space: ObservationSpace, obs: Any) -> jax.Array | None:
    """How many entries of a standard observation are no category of theirs, if it has any."""
    pairs = zip(jax.tree.leaves(space), jax.tree.leaves(obs), strict=True)
    counts = [
        ((x < 0) | (x >= spaces.category_range(part)[1])).sum(dtype=jnp.float32)
        for part, x in pairs
        if not isinstance(part, Box)
    ]
    return jnp.stack(counts).sum() if counts else None


def _standard_observation_part(part: Space) -> Space:
    if isinstance(part, Box):
        return Box(part.low, part.high, part.shape, spaces.array_dtype(part))
    return _standard_categories(part)


def _standard_action_space(space: ActionSpace) -> Any:
    if isinstance(space, Space):
        return _standard_action_part(space)
    parts = [_standard_action_part(part) for part in jax.tree.leaves(space)]
    joined: dict[str, Space] = {}
    if sizes := [spaces.category_range(x)[1].ravel() for x in parts if not isinstance(x, Box)]:
        joined[CHOICES] = MultiDiscrete(np.concatenate(sizes))
    if boxes := [part for part in parts if isinstance(part, Box)]:
        low, high = zip(*((x.low.ravel(), x.high.ravel()) for x in boxes), strict=True)
        joined[AMOUNTS] = Box(np.concatenate(low), np.concatenate(high))
    return _one_or_both(joined)


def _standard_action_part(part: Space) -> Space:
    if not isinstance(part, Box):
        return _standard_categories(part)
    if spaces.is_float(part):
        return Box(part.low, part.high, part.shape)
    # Half a step further, so that the bounds get as wide a share as the integers between them.
    low = np.where(part.low > -_LARGEST_INTEGER, part.low - 0.5, -np.inf)
    return Box(low, np.where(part.high < _LARGEST_INTEGER, part.high + 0.5, np.inf), part.shape)


def _standard_categories(part: Discrete | MultiDiscrete) -> Space:
    return Discrete(part.n) if isinstance(part, Discrete) else MultiDiscrete(np.ravel(part.nvec))


def _from_0(part: Discrete | MultiDiscrete, x: Any) -> jax.Array:
    first, x = spaces.category_range(part)[0], jnp.asarray(x, jnp.int32)
    x = x - first if first.any() else x
    return x.reshape(*_batch_shape(part, x), first.size) if len(part.shape) > 1 else x


def _own_action(part: Space, x: Any, batch: tuple[int, ...]) -> jax.Array:
    x = jnp.reshape(x, (*batch, *part.shape))
    if not isinstance(part, Box):
        first = spaces.category_range(part)[0]
        x = x + first if first.any() else x
    elif not spaces.is_float(part):
        x = jnp.clip(jnp.round(x), *spaces.float32_bounds(part))
    return x.astype(spaces.array_dtype(part))


def _batch_shape(part: Space, x: Any) -> tuple[int, ...]:
    return jnp.shape(x)[: jnp.ndim(x) - len(part.shape)]


def _kind(part: Space) -> str:
    return AMOUNTS if isinstance(part, Box) else CHOICES


def _one_or_both(by_kind: dict[str, Any]) -> Any:
    return by_kind if len(by_kind) > 1 else next(iter(by_kind.values()))
