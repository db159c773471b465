"""Checks that environments share, in JAX and outside it."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core import checks, spaces
from purerl.core.rollout import METRICS, STANDARD_FIELDS
from purerl.core.spaces import ActionSpace, ObservationSpace, Space

_RESERVED_EXTRAS = (*STANDARD_FIELDS, "first", "duration", "raw_action", "actor_output", METRICS)


def declared_spaces(env: Any) -> tuple[ObservationSpace, ActionSpace]:
    name = type(env).__name__
    return (
        _space(f"{name}.observation_space", getattr(env, "observation_space", None), tuples=False),
        _space(f"{name}.action_space", getattr(env, "action_space", None), tuples=True),
    )


def check_extra_names(where: str, names: Iterable[str]) -> None:
    for name in names:
        if name in _RESERVED_EXTRAS:
            raise ValueError(
                f"{where} gives extras[{name!r}], a name that rollouts use; rename it."
            )


def checked_action(space: ActionSpace, num_envs: int, action: Any) -> Any:
    def checked(part: Space, x: Any) -> jax.Array:
        if (x := jnp.asarray(x)).shape != (num_envs, *part.shape):
            raise ValueError(
                f"The policy gives actions of shape {x.shape[1:]} in a batch of shape "
                f"{x.shape[:1]}; give shape {part.shape}, as {part} asks, for each of "
                f"{num_envs} environments."
            )
        dtype = spaces.array_dtype(part)
        if isinstance(part, spaces.Box) and dtype.kind in "iu" and x.dtype != dtype:
            x = jnp.clip(jnp.round(x), *spaces.float32_bounds(part))  # A cast would wrap round.
        return x.astype(dtype)

    if isinstance(space, Space):
        return checked(space, action)
    if not checks.same_structure(space, action):
        raise ValueError(f"The policy gives {describe(action)}; give an action like {space}.")
    return jax.tree.map(checked, space, action)


def describe(value: Any) -> str:
    if hasattr(value, "shape"):
        return f"an array of shape {tuple(value.shape)}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if isinstance(value, Mapping):
        return f"a dict of {sorted(value)}"
    return "None" if value is None else f"a {type(value).__name__}"


def _space(name: str, space: Any, *, tuples: bool) -> Any:
    """Without `tuples`, each becomes a dict with the names "0", "1" and so on."""
    if isinstance(space, Mapping | tuple) and space:
        parts = {
            key: _space(f"{name}[{key!r}]", part, tuples=tuples)
            for key, part in spaces.entries(space).items()
        }
        return tuple(parts.values()) if tuples and isinstance(space, tuple) else parts
    if not isinstance(space, Space):
        raise ValueError(
            f"{name} is {'missing' if space is None else repr(space)}; "
            "set it to a purerl.Box or a purerl.Discrete."
        )
    return space
