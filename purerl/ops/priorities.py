"""Proportional prioritised sampling (Schaul et al. 2016, arXiv:1511.05952), on a sum tree."""

from itertools import pairwise
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

# Each level costs a few kernels, so the tree is wide and shallow.
_CHILDREN = 16

# A row with no error can still be drawn.
_LEAST_ERROR = 1e-6


class Priorities(struct.PyTreeNode):
    """A priority for each row, zero where there is no row yet.

    Attributes:
        levels: The priorities, then their sums by family, and so on up to a single family.
        highest: The highest priority so far, which new rows get.
    """

    levels: tuple[jax.Array, ...]
    highest: jax.Array

    @classmethod
    def empty(cls, size: int) -> Self:
        levels: list[jax.Array] = []
        while not levels or size > 1:
            size = -(-size // _CHILDREN)
            levels.append(jnp.zeros((size, _CHILDREN), jnp.float32))
        return cls(tuple(levels), jnp.ones((), jnp.float32))

    def add(self, indices: jax.Array) -> Self:
        return self._set(indices, self.highest)

    def update(self, indices: jax.Array, error: jax.Array, exponent: jax.Array) -> Self:
        priority = (jnp.abs(error) + _LEAST_ERROR) ** exponent
        highest = jnp.maximum(self.highest, priority.max())
        return self._set(indices, priority).replace(highest=highest)

    def draw(self, key: jax.Array, count: int, exponent: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Indices, with replacement, and their importance weights, the largest of which is 1."""
        indices = jnp.zeros(count, jnp.int32)
        # A draw for each level: one number would run out of float32's digits on the way down.
        draws = jax.random.uniform(key, (len(self.levels), count, 1), jnp.float32)
        for level, draw in zip(reversed(self.levels), draws, strict=True):
            family = level[indices]
            # However the sums round, an empty child is never chosen.
            ends = jnp.where(family > 0, family.cumsum(1), -1.0)
            child = jax.lax.argmax(ends >= draw * ends.max(1, keepdims=True), 1, jnp.int32)
            indices = indices * _CHILDREN + child
        priority = self.levels[0][divmod(indices, _CHILDREN)]
        return indices, (priority.min() / priority) ** exponent

    def _set(self, indices: jax.Array, priority: jax.Array) -> Self:
        levels = list(self.levels)
        levels[0] = levels[0].at[divmod(indices, _CHILDREN)].set(priority)
        for below, above in pairwise(range(len(levels))):
            indices = indices // _CHILDREN
            # Summed afresh, since adding differences would let rounding errors build up.
            sums = levels[below][indices].sum(1)
            levels[above] = levels[above].at[divmod(indices, _CHILDREN)].set(sums)
        return self.replace(levels=tuple(levels))
