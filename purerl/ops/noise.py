"""Exploration."""

import chex
import jax
import jax.numpy as jnp


def correlated_noise(previous: jax.Array, draw: jax.Array, correlation: chex.Numeric) -> jax.Array:
    """A step of an Ornstein-Uhlenbeck process of deviation 1, from a standard normal `draw`.

    `correlation` is 1 - theta, and 0 gives white noise.
    """
    return correlation * previous + jnp.sqrt(1 - jnp.square(correlation)) * draw


def epsilon_greedy(key: jax.Array, q_values: jax.Array, epsilon: chex.Numeric) -> jax.Array:
    """Any action with probability `epsilon`, and otherwise the best. Actions are the last axis."""
    *batch, actions = q_values.shape
    coin_key, action_key = jax.random.split(key)
    explores = jax.random.uniform(coin_key, batch, jnp.float32) < epsilon
    random = jax.random.randint(action_key, batch, 0, actions, jnp.int32)
    return jnp.where(explores, random, q_values.argmax(-1).astype(jnp.int32))
