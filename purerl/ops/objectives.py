"""What agents regress on and descend: returns, advantages, loss terms and Polyak averages.

Time is the first axis. Loss terms go element by element, and callers take the mean.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp

from purerl.fast.loops import accumulate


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
    return accumulate(delta, decay, jnp.zeros_like(delta[0]), reverse=True)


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
    return accumulate(term, discount * trace, next_value[-1], reverse=True)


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
    sums = accumulate(reward, decay, so_far, reverse=False)
    return jnp.where(ended[-1], 0.0, sums[-1] * kept[-1]), sums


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


def polyak(target: Any, online: Any, tau: chex.Numeric) -> Any:
    """`tau * online + (1 - tau) * target`, in a form that leaves an equal pair exactly equal."""

    def move(old: jax.Array, new: jax.Array) -> jax.Array:
        if not jnp.issubdtype(old.dtype, jnp.floating):  # Such as a layer's count of its steps.
            return new
        return (old + tau * (new - old)).astype(old.dtype)

    return jax.tree.map(move, target, online)
