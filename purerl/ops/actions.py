"""Actions between a policy's scale of -1 to 1 and the environment's units, and action masks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.spaces import Box


def to_env_units(space: Box, action: jax.Array) -> jax.Array:
    """Map -1, 0 and 1 to low, middle and high, and clip. Unbounded entries keep their scale."""
    return jnp.clip(unclipped_env_units(space, action), space.low, space.high).astype(space.dtype)


def unclipped_env_units(space: Box, action: jax.Array) -> jax.Array:
    middle, radius = _middle_and_radius(space)
    return middle + radius * action


def from_env_units(space: Box, action: Any) -> jax.Array:
    """The inverse, for an action within the bounds. An entry with no room maps to 0."""
    middle, radius = _middle_and_radius(space)
    return (action - middle) / np.where(radius > 0, radius, 1)


def _middle_and_radius(space: Box) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.where(space.bounded, space.low, -1), np.where(space.bounded, space.high, 1)
    return (high + low) / 2, (high - low) / 2


def forbid(scores: jax.Array, mask: jax.Array | None) -> jax.Array:
    """Minus infinity on the last axis, where `mask` is False.

    A mask that forbids all, as a final one may, is ignored, and so is None.
    """
    if mask is None:
        return scores
    return jnp.where(mask | ~mask.any(-1, keepdims=True), scores, -jnp.inf)


def random_allowed(key: jax.Array, mask: jax.Array) -> jax.Array:
    draws = jax.random.uniform(key, mask.shape, jnp.float32)
    return forbid(draws, mask).argmax(-1).astype(jnp.int32)
