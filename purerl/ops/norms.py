"""The size of a tree of arrays."""

from typing import Any

import jax
import jax.numpy as jnp


def sum_of_squares(tree: Any) -> Any:
    # The barrier keeps a matrix flat. XLA would sum it in padded tiles, which is slow.
    flat = [
        jax.lax.optimization_barrier(x.ravel()) if x.ndim > 1 else x for x in jax.tree.leaves(tree)
    ]
    return sum(jnp.vdot(x, x) for x in flat)
