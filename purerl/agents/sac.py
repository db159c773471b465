"""Soft Actor-Critic with a learned temperature (Haarnoja et al. 2018, arXiv:1812.05905)."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from purerl.agents.off_policy import OffPolicyAgent, OffPolicyConfig
from purerl.core import checks
from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.env import EnvSpec
from purerl.networks.q_networks import SoftQ
from purerl.networks.roles import Params
from purerl.ops.descent import Descent
from purerl.ops.replay import Transition


class SACConfig(OffPolicyConfig):
    """SAC, for bounded continuous actions. It adds two fields to `OffPolicyConfig`'s.

    Attributes:
        initial_temperature: The entropy's weight at the start. None is 1, or what a warm start
            has learned. It is learned at the rate of the role "temperature", which is the actor's
            unless given.
        target_entropy: On the scale where the bounds are -1 and 1. None is minus the number of
            entries in an action.
    """

    initial_temperature: Annotated[float | None, checks.optional(checks.positive)] = None
    target_entropy: Annotated[float | None, checks.optional(checks.finite)] = None

    _roles = "actor", "critic", "temperature"

    def build(self, spec: EnvSpec) -> Agent:
        return _SAC(self, SoftQ(self, spec), ("critic",)).as_agent()

    def _warm_started(self, state: TrainState, warm: TrainState) -> TrainState:
        state = super()._warm_started(state, warm)
        if self.initial_temperature is None:
            return state
        return state.replace(params=state.params | _temperature(self.initial_temperature))


class _SAC(OffPolicyAgent):
    cfg: SACConfig
    networks: SoftQ

    def make_descent(self) -> Descent:
        return Descent.from_config(self.cfg, self.networks.roles, temperature="actor")

    def init_params(self, key: jax.Array) -> Params:
        start = self.cfg.initial_temperature
        return self.networks.init(key) | _temperature(1.0 if start is None else start)

    def explore(
        self, state: TrainState, memory: None, features: Any, key: jax.Array
    ) -> tuple[None, jax.Array]:
        return memory, self._draw(state.params, features, key)[0]

    def exploration(self, state: TrainState) -> Metrics:
        return {"temperature": jnp.exp(state.params["temperature"]["log"])}

    def learn(
        self, state: TrainState, batch: Transition, key: jax.Array, step: jax.Array
    ) -> tuple[TrainState, jax.Array, Metrics]:
        cfg, online, target = self.cfg, state.params, state.params["target"]
        temperature = jnp.exp(online["temperature"]["log"])
        target_entropy = -self.networks.size if cfg.target_entropy is None else cfg.target_entropy

        def soft_value(next_obs: Any, key: jax.Array) -> jax.Array:
            action, log_prob = self._draw(online, self.features(state, online, next_obs), key)
            q = self.networks.q(target, self.features(state, target, next_obs), action).min()
            return q - temperature * log_prob

        def actor_loss(params: Params, features: Any, key: jax.Array) -> tuple[jax.Array, Metrics]:
            action, log_prob = self._draw(params, features, key)
            loss = temperature * log_prob - self.networks.q(params, features, action).min()
            surplus = stop_gradient(-log_prob - target_entropy)
            temperature_loss = params["temperature"]["log"] * surplus
            return loss + temperature_loss, {"policy_loss": loss, "entropy": -log_prob}

        next_keys, keys = jax.random.split(key, (2, cfg.batch_size))
        values = jax.vmap(soft_value)(batch.next_obs, next_keys)
        state, error, critic_metrics = self.fit_critic(state, batch, values)
        state, actor_metrics = self.fit_actor(state, batch, actor_loss, keys)
        return self.update_targets(state, critic_metrics), error, critic_metrics | actor_metrics

    def _draw(self, params: Params, features: Any, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """An action and its log-probability, both differentiable."""
        policy = self.networks.policy(params, features)
        raw_action = policy.sample(key)
        return policy.squash(raw_action), policy.log_prob(raw_action)


def _temperature(value: Any) -> Params:
    return {"temperature": {"log": jnp.log(jnp.float32(value))}}
