"""How agents that learn action values explore: a random warm-up, epsilon-greedy, and noise."""

from collections.abc import Callable
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp

from purerl.core.agent import Agent, TrainState
from purerl.core.families import EpsilonGreedyConfig, OffPolicyConfig
from purerl.core.rollout import Row
from purerl.core.spaces import Box
from purerl.learning.off_policy import is_learning, replay_reward_scale
from purerl.networks.observations import Features
from purerl.networks.q_networks import DiscreteQ, QNetworks
from purerl.ops.actions import random_allowed, to_env_units


def off_policy_agent(
    networks: QNetworks,
    *,
    init: Callable[..., TrainState],
    explore: Callable[..., Any],
    update: Callable[..., Any],
    greedy: Callable[..., jax.Array] | None = None,
    first_noise: Any = None,
    restarts_noise: bool = False,
) -> Agent:
    """An `Agent` that acts at random in the warm-up, then by `explore`, or greedily if asked.

    Args:
        networks: They give the agent's values and any memory.
        init: The agent's.
        explore: `(networks, features, key, state) -> action`, for one environment. A continuous
            action is from -1 to 1, and is clipped to that.
        update: The agent's.
        greedy: `(networks, features) -> action`, for evaluation. By default, the networks' own.
        first_noise: The start of noise that is carried from step to step. `explore` then takes the
            noise last, and returns `action, noise`.
        restarts_noise: Each episode begins with `first_noise` again.
    """
    cfg: Any = networks.cfg
    space: Any = networks.spec.action_space
    best = greedy or type(networks).greedy
    if best is DiscreteQ.greedy and "actor" in networks.roles and greedy is None:
        raise ValueError(
            "The networks have an actor, and evaluation would go by the critic; say how to act, as "
            "in greedy=lambda bound, features: bound.call('actor', features.actor).argmax()."
        )

    def checked_update(state: TrainState, rollout: Any, key: jax.Array) -> Any:
        result = update(state, rollout, key)
        if "encoder" in networks.roles and networks.trained and "encoder" not in networks.trained:
            raise ValueError(
                "No gradient step trains the encoder; list 'encoder' among the roles of one. To "
                "keep it as it is, also give it a learning rate of 0."
            )
        return result

    def in_env_units(action: jax.Array) -> jax.Array:
        return to_env_units(space, action) if isinstance(space, Box) else action

    def act(
        state: TrainState, memory: Any, row: Row, key: jax.Array, *, greedy: bool = False
    ) -> tuple[Any, Row]:
        def choose(bound: QNetworks, features: Features, key: jax.Array, noise: Any) -> Row:
            if greedy:
                return {"action": in_env_units(best(bound, features)), "noise": noise}
            explore_key, random_key = jax.random.split(key)
            if noise is None:
                action, next_noise = explore(bound, features, explore_key, state), None
            else:
                action, next_noise = explore(bound, features, explore_key, state, noise)
            mask = features.mask
            random = space.sample(random_key) if mask is None else random_allowed(random_key, mask)
            return jax.tree.map(
                lambda learned, random: jnp.where(has_policy(cfg, state), learned, random),
                {"action": in_env_units(action), "noise": next_noise},
                {"action": random, "noise": noise},
            )

        own, noise = memory if networks.recurrent_roles else (None, memory)
        if restarts_noise:
            noise = jax.vmap(restarted)(row["first"], noise)
        keys = jax.random.split(key, len(jax.tree.leaves(row["obs"])[0]))
        own, fields = networks.for_each_env(choose, state, own, row, keys, noise)
        noise = fields.pop("noise")
        return (own, noise) if networks.recurrent_roles else noise, fields

    def restarted(first: jax.Array, noise: Any) -> Any:
        return jax.tree.map(partial(jnp.where, first), first_noise, noise)

    def value(state: TrainState, obs: Any, action: Any = None) -> jax.Array:
        return networks.value(state, obs, action) * replay_reward_scale(cfg, state)

    def init_memory(num_envs: int) -> Any:
        noise = jax.tree.map(lambda x: jnp.repeat(x[None], num_envs, 0), first_noise)
        return (networks.init_memory(num_envs), noise) if networks.recurrent_roles else noise

    return Agent(init=init, act=act, update=checked_update, value=value, init_memory=init_memory)


def has_policy(cfg: OffPolicyConfig, state: TrainState) -> jax.Array:
    """Whether it acts by what it has learned: after the warm-up, or after a warm start."""
    return is_learning(cfg, state) | state.extras.get("is_warm", False)


def epsilon_at(cfg: EpsilonGreedyConfig, iteration: Any) -> jax.Array:
    """The chance of a random action."""
    progress, span = jnp.float32(iteration) / cfg.num_iterations, cfg.exploration_fraction
    left = jnp.where(progress < span, 1 - progress / span, 0.0)
    return cfg.epsilon_end + left * (cfg.epsilon_start - cfg.epsilon_end)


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


def correlated_noise(previous: jax.Array, draw: jax.Array, correlation: chex.Numeric) -> jax.Array:
    """A step of an Ornstein-Uhlenbeck process of deviation 1, from a standard normal `draw`.

    `correlation` is 1 - theta, and 0 gives white noise.
    """
    return correlation * previous + jnp.sqrt(1 - jnp.square(correlation)) * draw
