"""Loss terms, element by element. Callers take the mean."""

import chex
import jax
import jax.numpy as jnp


def clipped_surrogate(
    ratio: jax.Array, advantage: jax.Array, clip_ratio: chex.Numeric
) -> jax.Array:
    """PPO's policy loss (Schulman et al. 2017, arXiv:1707.06347, equation 7, negated)."""
    clipped = jnp.clip(ratio, 1 - clip_ratio, 1 + clip_ratio)
    return -jnp.minimum(ratio * advantage, clipped * advantage)


def value_error(
    value: jax.Array, old_value: jax.Array, target: jax.Array, clip: chex.Numeric | None
) -> jax.Array:
    """The squared error. With `clip`, moving further than that from `old_value` earns nothing."""
    error = jnp.square(value - target)
    if clip is None:
        return error
    clipped = old_value + jnp.clip(value - old_value, -clip, clip)
    return jnp.maximum(error, jnp.square(clipped - target))


def approximate_kl(log_ratio: jax.Array) -> jax.Array:
    """An unbiased, non-negative estimate of KL(old, new), from log(new / old) at old's samples."""
    return jnp.exp(log_ratio) - 1 - log_ratio
