"""Checks that environments share, in JAX and outside it."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core.rollout import STANDARD_FIELDS
from purerl.core.spaces import Box, ObservationSpace, Space

_RESERVED_EXTRAS = (*STANDARD_FIELDS, "first", "duration", "raw_action", "actor_output")


def declared_spaces(env: Any) -> tuple[ObservationSpace, Space]:
    name = type(env).__name__
    return (
        _observation_space(f"{name}.observation_space", getattr(env, "observation_space", None)),
        _action_space(f"{name}.action_space", getattr(env, "action_space", None)),
    )


def check_extra_names(where: str, names: Iterable[str]) -> None:
    for name in names:
        if name in _RESERVED_EXTRAS:
            raise ValueError(
                f"{where} gives extras[{name!r}], a name that rollouts use; rename it."
            )


def checked_action(space: Space, num_envs: int, action: Any) -> jax.Array:
    if (action := jnp.asarray(action)).shape != (num_envs, *space.shape):
        raise ValueError(
            f"The policy gives actions of shape {action.shape[1:]} in a batch of shape "
            f"{action.shape[:1]}; give shape {space.shape}, as {space} asks, for each of "
            f"{num_envs} environments."
        )
    return action.astype(space.dtype)


def describe(value: Any) -> str:
    if hasattr(value, "shape"):
        return f"an array of shape {tuple(value.shape)}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if isinstance(value, Mapping):
        return f"a dict of {sorted(value)}"
    return "None" if value is None else f"a {type(value).__name__}"


def _observation_space(name: str, space: Any) -> Any:
    if isinstance(space, Mapping) and space:
        return {key: _observation_space(f"{name}[{key!r}]", space[key]) for key in space}
    return _space(name, space)


def _action_space(name: str, space: Any) -> Space:
    if isinstance(space, Box) and not jnp.issubdtype(space.dtype, jnp.floating):
        raise ValueError(f"{name} is {space}; for integer actions, use purerl.Discrete.")
    return _space(name, space)


def _space(name: str, space: Any) -> Space:
    if not isinstance(space, Space):
        raise ValueError(
            f"{name} is {'missing' if space is None else repr(space)}; "
            "set it to a purerl.Box or a purerl.Discrete."
        )
    return space
