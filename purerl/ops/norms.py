"""The size of a tree of arrays, and its square root."""

from typing import Any

import jax
import jax.numpy as jnp

from purerl.core.debugging import uses_tricks


def sum_of_squares(tree: Any) -> Any:
    if not uses_tricks():
        return sum(jnp.square(x).sum() for x in jax.tree.leaves(tree))
    # The barrier keeps a matrix flat. XLA would sum it in padded tiles, which is slow.
    flat = [
        jax.lax.optimization_barrier(x.ravel()) if x.ndim > 1 else x for x in jax.tree.leaves(tree)
    ]
    return sum(jnp.vdot(x, x) for x in flat)


@jax.custom_jvp
def root(x: jax.Array) -> jax.Array:
    """`sqrt`, with a slope of 0 at 0. A meta-gradient meets that wherever a gradient is zero."""
    return jnp.sqrt(x)


root.defjvps(lambda dx, y, x: dx * jnp.where(y > 0, 0.5 / jnp.where(y > 0, y, 1), 0))
