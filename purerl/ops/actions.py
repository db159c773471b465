"""Between a policy's scale, where a bounded action spans [-1, 1], and the environment's units."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.spaces import Box


def to_env_units(space: Box, action: jax.Array) -> jax.Array:
    """Map -1, 0 and 1 to low, middle and high, and clip. Unbounded entries keep their scale."""
    middle, radius = _middle_and_radius(space)
    return jnp.clip(middle + radius * action, space.low, space.high).astype(space.dtype)


def from_env_units(space: Box, action: Any) -> jax.Array:
    """The inverse, for an action within the bounds. An entry with no room maps to 0."""
    middle, radius = _middle_and_radius(space)
    return (action - middle) / np.where(radius > 0, radius, 1)


def _middle_and_radius(space: Box) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.where(space.bounded, space.low, -1), np.where(space.bounded, space.high, 1)
    return (high + low) / 2, (high - low) / 2
