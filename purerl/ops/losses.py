"""Loss terms, element by element. Callers take the mean."""

import chex
import jax
import jax.numpy as jnp


def clipped_surrogate(
    ratio: jax.Array, advantage: jax.Array, clip_ratio: chex.Numeric
) -> jax.Array:
    """PPO's policy loss (Schulman et al. 2017, arXiv:1707.06347, equation 7, negated)."""
    return -_minimum(ratio * advantage, _clip(ratio, 1.0, clip_ratio) * advantage)


def value_error(
    value: jax.Array, old_value: jax.Array, target: jax.Array, clip: chex.Numeric | None
) -> jax.Array:
    """The squared error. With `clip`, moving further than that from `old_value` earns nothing."""
    error = jnp.square(value - target)
    if clip is None:
        return error
    return -_minimum(-error, -jnp.square(_clip(value, old_value, clip) - target))


def approximate_kl(log_ratio: jax.Array) -> jax.Array:
    """An unbiased, non-negative estimate of KL(old, new), from log(new / old) at old's samples."""
    return jnp.exp(log_ratio) - 1 - log_ratio


# JAX's own versions share the gradient at ties, by a division that takes a kernel of its own.


def _minimum(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.where(y < x, y, x)


def _clip(x: jax.Array, centre: chex.Numeric, radius: chex.Numeric) -> jax.Array:
    return jnp.where(
        x > centre + radius, centre + radius, jnp.where(x < centre - radius, centre - radius, x)
    )
