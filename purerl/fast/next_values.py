"""The values of a rollout's next observations, most of which are the next row's observations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core.rollout import Rollout

Critic = Callable[[Any, Any], jax.Array]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def next_values(critic: Critic, params: Any, rollout: Rollout, value: jax.Array) -> jax.Array:
    """`critic(params, rollout.next_obs)`, given `value = critic(params, rollout.obs)`.

    The entries of terminated rows are arbitrary. It is for a CPU: its loop has no known length.
    """
    length = len(value)
    differs = jnp.zeros_like(rollout.terminated[1:])
    for obs, next_obs in zip(*map(jax.tree.leaves, (rollout.obs, rollout.next_obs)), strict=True):
        differs |= (next_obs[:-1] != obs[1:]).any(range(2, obs.ndim))
    needed = (differs & ~rollout.terminated[:-1]).any(1)

    def evaluate(loop: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        time, values = loop
        next_obs = jax.tree.map(lambda x: x[time.astype(jnp.uint32)], rollout.next_obs)
        times = jnp.arange(length - 1, dtype=jnp.int32)
        earlier = jnp.where(needed & (times < time), times, -1).max(initial=-1)
        return earlier, jax.lax.dynamic_update_index_in_dim(
            values, critic(params, next_obs), time, 0
        )

    start = jnp.int32(length - 1), jnp.roll(value, -1, 0)
    return jax.lax.while_loop(lambda loop: loop[0] >= 0, evaluate, start)[1]


@next_values.defjvp
def _plain_when_differentiated(critic: Critic, primals: tuple, tangents: tuple) -> Any:
    return jax.jvp(lambda params, rollout, _: critic(params, rollout.next_obs), primals, tangents)
