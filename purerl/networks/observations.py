"""From a raw observation to what each network sees of it, and which actions it forbids."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from purerl.core import checks
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.spaces import MASK, Box, Discrete, ObservationSpace, Space, entries
from purerl.core.standard_spaces import split_action
from purerl.ops.moments import Moments


def network_input(space: ObservationSpace, moments: Any, obs: Any) -> Any:
    """One observation in float32: categories one-hot, the rest standardised by any moments."""
    if moments is None:
        moments = jax.tree.map(lambda _: None, space)
    return jax.tree.map(_encode, space, moments, obs)


def _encode(space: Space, moments: Moments | None, x: jax.Array) -> jax.Array:
    if isinstance(space, Box):
        x = jnp.asarray(x, jnp.float32)
        return moments.as_input(x) if moments else x
    if isinstance(space, Discrete):
        return jax.nn.one_hot(x, space.n, dtype=jnp.float32)
    # Neighbours of one size together, or a grid of categories would take minutes to compile.
    parts, start = [], 0
    for size, group in itertools.groupby(space.nvec):
        stop = start + len(list(group))
        parts.append(jax.nn.one_hot(x[start:stop], size, dtype=jnp.float32).ravel())
        start = stop
    return jnp.concatenate(parts)


def batch_shape(space: ObservationSpace, obs: Any) -> tuple[int, ...]:
    """The leading axes of `obs`: none for one observation. Refuses what the space cannot hold."""
    if checks.same_structure(obs, space):
        pairs = list(zip(jax.tree.leaves(space), jax.tree.leaves(obs), strict=True))
        batch = jnp.shape(pairs[0][1])[: jnp.ndim(pairs[0][1]) - len(pairs[0][0].shape)]
        if all(jnp.shape(x) == (*batch, *part.shape) for part, x in pairs):
            return batch
    raise ValueError(
        f"obs has shape {jax.tree.map(jnp.shape, obs)}; pass one observation of shape "
        f"{jax.tree.map(lambda part: part.shape, space)}, or a batch of them."
    )


def over_batch(
    function: Callable[..., jax.Array], space: ObservationSpace, obs: Any, *beside: Any
) -> jax.Array:
    """A function of one observation, mapped over any leading axes of `obs` and of the rest."""
    for _ in batch_shape(space, obs):
        function = jax.vmap(function)
    return function(obs, *beside)


class Features(NamedTuple):
    """Of one observation: what the actor sees, what the critic sees, and any action mask."""

    actor: Any
    critic: Any
    mask: jax.Array | None


class View:
    """A group is one entry's name, which gives that entry, or several, which give a dict."""

    def __init__(self, cfg: Config, spec: EnvSpec) -> None:
        self._space = space = spec.observation_space
        self._scales_pixels = cfg.scale_pixels and not cfg.normalize_obs
        self._groups = _groups(cfg, spec)
        if not isinstance(space, Mapping):
            if self._groups:
                raise ValueError(
                    f"obs_groups is {self._groups}, and the observation is one {space}; "
                    "leave it out, or have the environment give a dict."
                )
            return
        for role in self._groups:
            for name in self.entries(role):
                if name not in space:
                    raise ValueError(
                        f"obs_groups[{role!r}] has {name!r}, which the observation does not. "
                        f"{checks.suggest(name, space)}"
                    )
        if MASK in space:
            self._actions = (spec.origin or spec).action_space
            _check_mask(space, self._actions, spec.action_space)

    def __call__(self, moments: Any, obs: Any) -> Features:
        x = network_input(self._space, moments, obs)
        if self._scales_pixels:
            x = jax.tree.map(lambda part, x: x / 255 if _is_pixels(part) else x, self._space, x)
        if not self._groups:
            return Features(x, x, None)
        actor, critic = (_select(x, self._groups[role]) for role in ("actor", "critic"))
        if MASK not in obs:
            return Features(actor, critic, None)
        masks = [jnp.asarray(x, bool) for x in _masks_in_order(self._actions, obs[MASK])]
        return Features(actor, critic, jnp.concatenate(masks, -1))

    @property
    def has_mask(self) -> bool:
        return isinstance(self._space, Mapping) and MASK in self._space

    def entries(self, role: str) -> tuple[str, ...]:
        return _entries(self._groups.get(role, ()))

    def encoded(self, seen: Features, encoding: Any) -> Features:
        """An encoder sees the actor's group. What only the critic may see goes around it."""
        privileged = [name for name in self.entries("critic") if name not in self.entries("actor")]
        if not privileged:
            return Features(encoding, encoding, seen.mask)
        group = self._groups["critic"]
        given = {group: seen.critic} if isinstance(group, str) else seen.critic
        if "encoder" in privileged:
            raise ValueError(
                "The critic gets the encoder's output as 'encoder'; rename that entry."
            )
        critic = _select(given | {"encoder": encoding}, [*privileged, "encoder"])
        return Features(encoding, critic, seen.mask)


def acting_entries(cfg: Config, spec: EnvSpec) -> tuple[str, ...]:
    """Those of a dict observation that the actor sees. The spec may be a whole team's."""
    return _entries(_groups(cfg, spec).get("actor", ()))


def _groups(cfg: Config, spec: EnvSpec) -> dict[str, Any]:
    groups = {**spec.obs_groups, **cfg.obs_groups}
    if not isinstance(space := spec.observation_space, Mapping):
        return groups
    seen = tuple(name for name in space if name != MASK)
    return {"actor": seen, "critic": seen} | groups


def _entries(group: Any) -> tuple[str, ...]:
    return (group,) if isinstance(group, str) else group


def _is_pixels(part: Space) -> bool:
    return isinstance(part, Box) and part.dtype == jnp.uint8


def _select(x: Mapping[str, Any], group: Any) -> Any:
    """In JAX's order, so that a module sees the same one inside a `vmap` and outside."""
    return x[group] if isinstance(group, str) else {name: x[name] for name in sorted(group)}


def _masks_in_order(actions: Any, mask: Any) -> list[Any]:
    """A mask is one vector, or has an entry for each choice, as Gymnasium's `sample` takes it."""
    if not isinstance(mask, Mapping):
        return [mask]
    if isinstance(actions, Space):
        parts = dict.fromkeys(map(str, range(len(mask))), actions)
    else:
        parts = entries(actions if isinstance(actions, tuple) else dict(sorted(actions.items())))
    return [x for name in parts if name in mask for x in _masks_in_order(parts[name], mask[name])]


def _has_unsorted_choices(actions: Any) -> bool:
    if isinstance(actions, Space):
        return False
    parts = {k: x for k, x in entries(actions).items() if not isinstance(x, Box)}
    is_unsorted = isinstance(actions, Mapping) and list(parts) != sorted(parts)
    return is_unsorted or any(map(_has_unsorted_choices, parts.values()))


def _check_mask(space: Mapping[str, Any], actions: Any, standard: Any) -> None:
    if isinstance(standard, Box):
        raise ValueError(
            f"The observation has an {MASK!r}, and the actions are {actions}; "
            "masks are for discrete actions, so rename the entry."
        )
    sizes, masks = split_action(standard)[0], _masks_in_order(actions, space[MASK])
    shapes = [x.shape if isinstance(x, Box) else None for x in masks]
    if shapes not in ([(sum(sizes),)], [(size,) for size in sizes]):
        raise ValueError(
            f"The observation's {MASK!r} is {space[MASK]}, and the actions are {actions}; "
            f"declare it as purerl.Box(0, 1, ({sum(sizes)},), bool), or as one for each choice."
        )
    if len(masks) == 1 and _has_unsorted_choices(actions):
        raise ValueError(
            f"The observation's {MASK!r} is one vector, whose order is unclear for the actions "
            f"{actions}; give a dict with a mask for each, or declare them in sorted order."
        )
    if len(space) == 1:
        raise ValueError(f"The observation has only its {MASK!r}; add an entry for the networks.")
