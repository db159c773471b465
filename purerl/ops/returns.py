"""Advantages and returns. Time is the first axis."""

from typing import Any

import chex
import jax
import jax.numpy as jnp


def generalized_advantages(
    reward: jax.Array,
    value: jax.Array,
    next_value: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
    discount: chex.Numeric,
    gae_lambda: chex.Numeric,
) -> jax.Array:
    """Generalised advantage estimation (Schulman et al. 2016, arXiv:1506.02438).

        delta[t] = reward[t] + discount[t] (1 - terminated[t]) next_value[t] - value[t]
        advantage[t] = delta[t] + discount[t] gae_lambda (1 - ended[t]) advantage[t + 1]

    `next_value[t]` is the value of the observation after action t, before any reset. A truncated
    episode therefore bootstraps from its own end, and takes nothing from the next one.
    """
    chex.assert_equal_shape([reward, value, next_value, terminated, truncated])
    delta = reward + jnp.where(terminated, 0.0, discount * next_value) - value
    decay = jnp.where(terminated | truncated, 0.0, discount * gae_lambda)
    return _accumulate(delta, decay, jnp.zeros_like(delta[0]), reverse=True)


def lambda_returns(
    reward: jax.Array,
    next_value: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
    discount: chex.Numeric,
    trace: chex.Numeric,
) -> jax.Array:
    """Lambda returns. With the best next action's value, they are Peng's Q(lambda).

        return[t] = reward[t] + discount[t] ((1 - trace) next_value[t] + trace return[t + 1])

    The last row, and one that is truncated, takes `next_value` alone.
    """
    chex.assert_equal_shape([reward, next_value, terminated, truncated])
    discount = jnp.where(terminated, 0.0, discount)
    trace = jnp.where(truncated, 0.0, trace)
    term = reward + discount * (1 - trace) * next_value
    return _accumulate(term, discount * trace, next_value[-1], reverse=True)


def discounted_count(steps: jax.Array, gamma: Any) -> jax.Array:
    """The discounted sum of that many ones."""
    return jnp.where(gamma < 1, (1 - gamma**steps) / jnp.maximum(1 - gamma, 1e-9), steps)


def discounted_sum(rewards: jax.Array, discount: chex.Numeric) -> jax.Array:
    """Over the last axis, which holds the simulator steps of one action."""
    return (rewards * discount ** jnp.arange(rewards.shape[-1], dtype=jnp.float32)).sum(-1)


def running_returns(
    so_far: jax.Array, reward: jax.Array, ended: jax.Array, discount: chex.Numeric
) -> tuple[jax.Array, jax.Array]:
    """The discounted sum of each episode's past rewards, whose spread sets the reward's scale.

    Returns what to pass as `so_far` with the next rollout, and the sums.
    """
    kept = jnp.where(ended, 0.0, discount)
    decay = jnp.concatenate([jnp.ones_like(kept[:1]), kept[:-1]])
    sums = _accumulate(reward, decay, so_far, reverse=False)
    return sums[-1] * kept[-1], sums


def _accumulate(term: jax.Array, decay: jax.Array, start: jax.Array, reverse: bool) -> jax.Array:
    def add(total: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total = row[0] + row[1] * total
        return total, total

    return jax.lax.scan(add, start, (term, decay.astype(term.dtype)), reverse=reverse)[1]
