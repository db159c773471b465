"""Soft Actor-Critic with a learned temperature (Haarnoja et al. 2018, arXiv:1812.05905)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from purerl.parts import (
    Agent,
    ContinuousQ,
    Count,
    EnvSpec,
    Learner,
    Metrics,
    OffPolicyConfig,
    OptionalNumber,
    OptionalPositive,
    Rollout,
    TrainState,
    Transition,
    fit_replay,
    follow_targets,
    off_policy_agent,
    with_replay,
)


class SACConfig(OffPolicyConfig):
    """SAC, for bounded continuous actions. It adds two fields to `OffPolicyConfig`'s.

    Attributes:
        initial_temperature: The entropy's weight at the start. None is 1, or what a warm start
            has learned. It is learned at the rate of the role "temperature", which is the actor's
            unless given.
        target_entropy: On the scale where the bounds are -1 and 1. None is minus the number of
            entries in an action.
    """

    num_critics: Count = 2

    initial_temperature: OptionalPositive = None
    target_entropy: OptionalNumber = None

    roles = "actor", "critic", "temperature"

    def build(self, spec: EnvSpec) -> Agent:
        networks = ContinuousQ(self, spec, stochastic=True)
        learner = Learner(networks, temperature="actor")
        target_entropy = -networks.size if self.target_entropy is None else self.target_entropy
        start = 1.0 if self.initial_temperature is None else self.initial_temperature
        first_temperature = {"log": jnp.log(jnp.float32(start))}

        def init(key: jax.Array) -> TrainState:
            state = learner.init(key, temperature=first_temperature)
            return with_replay(learner, state, targets=["critic"])

        def explore(online: ContinuousQ, features: Any, key: jax.Array, _: TrainState) -> jax.Array:
            return online.draw(features, key)[0]

        def learn(
            state: TrainState, batch: Transition, key: jax.Array, step: jax.Array
        ) -> tuple[TrainState, Metrics]:
            online, target = networks.bind(state), networks.bind(state, target=True)
            temperature = jnp.exp(state.params["temperature"]["log"])
            next_keys, keys = jax.random.split(key, (2, self.batch_size))

            def soft_target(row: Transition, key: jax.Array) -> jax.Array:
                action, log_prob = online.draw(online.features(row.next_obs), key)
                next_q = target.lowest(target.features(row.next_obs), action)
                return networks.head.target(
                    row.reward, row.discount, next_q, -temperature * log_prob
                )

            def actor_loss(new: ContinuousQ, row: Transition, key: jax.Array) -> Any:
                features = new.features(row.obs)
                action, log_prob = new.draw(features, key)
                loss = temperature * log_prob - new.head.mean(new.lowest(features, action))
                surplus = stop_gradient(-log_prob - target_entropy)
                temperature_loss = new.params["temperature"]["log"] * surplus
                return loss + temperature_loss, {"policy_loss": loss, "entropy": -log_prob}

            targets = jax.vmap(soft_target)(batch, next_keys)
            state, of_critic = learner.descend(
                state, ["critic", "encoder"], ContinuousQ.critic_loss, batch, targets, key=key
            )
            state, of_actor = learner.descend(
                state, ["actor", "temperature"], actor_loss, batch, keys, key=key
            )
            # The targets stand still where the critics' step was skipped.
            return follow_targets(state, self.tau * of_critic["update_count"]), of_critic | of_actor

        def update(
            state: TrainState, rollout: Rollout, key: jax.Array
        ) -> tuple[TrainState, Metrics]:
            temperature = jnp.exp(state.params["temperature"]["log"])
            state, metrics = fit_replay(learner, state, learn, rollout, key)
            return state, metrics | {"temperature": temperature}

        def warm_start(state: TrainState) -> TrainState:
            if self.initial_temperature is None:
                return state
            return state.replace(params=state.params | {"temperature": first_temperature})

        agent = off_policy_agent(networks, init=init, explore=explore, update=update)
        return agent.replace(warm_start=warm_start)
