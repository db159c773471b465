"""Target networks."""

from typing import Any

import chex
import jax
import jax.numpy as jnp


def polyak(target: Any, online: Any, tau: chex.Numeric) -> Any:
    """`tau * online + (1 - tau) * target`, in a form that leaves an equal pair exactly equal."""

    def move(old: jax.Array, new: jax.Array) -> jax.Array:
        if not jnp.issubdtype(old.dtype, jnp.floating):  # Such as a layer's count of its steps.
            return new
        return (old + tau * (new - old)).astype(old.dtype)

    return jax.tree.map(move, target, online)
