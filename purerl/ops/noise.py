"""Exploration."""

import chex
import jax
import jax.numpy as jnp

from purerl.ops.masks import random_allowed


def correlated_noise(previous: jax.Array, draw: jax.Array, correlation: chex.Numeric) -> jax.Array:
    """A step of an Ornstein-Uhlenbeck process of deviation 1, from a standard normal `draw`.

    `correlation` is 1 - theta, and 0 gives white noise.
    """
    return correlation * previous + jnp.sqrt(1 - jnp.square(correlation)) * draw


def epsilon_greedy(
    key: jax.Array, q_values: jax.Array, epsilon: chex.Numeric, mask: jax.Array | None = None
) -> jax.Array:
    """Any allowed action with chance `epsilon`, and otherwise the best. They are the last axis."""
    *batch, actions = q_values.shape
    coin_key, action_key = jax.random.split(key)
    explores = jax.random.uniform(coin_key, batch, jnp.float32) < epsilon
    if mask is None:
        random = jax.random.randint(action_key, batch, 0, actions, jnp.int32)
    else:
        random = random_allowed(action_key, mask)
    return jnp.where(explores, random, q_values.argmax(-1).astype(jnp.int32))
