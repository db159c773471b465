"""Action masks: True allows an action. Actions are the last axis, and None allows them all."""

import jax
import jax.numpy as jnp


def forbid(scores: jax.Array, mask: jax.Array | None) -> jax.Array:
    """Minus infinity for the forbidden. A mask that forbids all, as a final one may, is ignored."""
    if mask is None:
        return scores
    return jnp.where(mask | ~mask.any(-1, keepdims=True), scores, -jnp.inf)


def random_allowed(key: jax.Array, mask: jax.Array) -> jax.Array:
    draws = jax.random.uniform(key, mask.shape, jnp.float32)
    return forbid(draws, mask).argmax(-1).astype(jnp.int32)
