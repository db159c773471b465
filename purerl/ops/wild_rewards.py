"""Keeping one wild reward, such as a simulator's glitch, from outweighing all the others.

A reward is wild if no other in the run has come within a factor of 1,000 of its size. So a large
reward that belongs to the task is cut only the first time that it is paid.
"""

from typing import Any

import jax
import jax.numpy as jnp

WILD_FACTOR, KEPT_FACTOR = 1_000, 10


def tamed(largest: jax.Array, reward: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The sizes of the two largest rewards so far, and the rewards to learn from."""
    sizes = jnp.where(jnp.isfinite(reward), jnp.abs(reward), 0.0)
    known = jnp.concatenate([largest, sizes.ravel()])
    first = known.max()
    is_first = known == first
    second = jnp.where(is_first.sum() > 1, first, jnp.where(is_first, 0.0, known).max())
    cut = jnp.where(is_wild(sizes, second), jnp.sign(reward) * KEPT_FACTOR * second, reward)
    return jnp.stack([first, second]), cut


def is_wild(size: Any, second_largest: Any) -> Any:
    return (second_largest > 0) & (size > WILD_FACTOR * second_largest)
