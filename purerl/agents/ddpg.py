"""DDPG (Lillicrap et al. 2015, arXiv:1509.02971) and TD3 (Fujimoto et al. 2018, arXiv:1802.09477).

TD3 is DDPG with twin critics, noise on the target's action, and a delayed actor.
"""

from typing import Any

import jax
import jax.numpy as jnp

from purerl.agents.off_policy import OffPolicyAgent, OffPolicyConfig
from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.config import Coefficient, Count, Fraction
from purerl.core.env import EnvSpec
from purerl.networks.q_networks import ContinuousQ
from purerl.networks.roles import Params
from purerl.ops.loops import when
from purerl.ops.noise import correlated_noise
from purerl.ops.replay import Transition


class DDPGConfig(OffPolicyConfig):
    """DDPG, for bounded continuous actions. It adds two fields to `OffPolicyConfig`'s.

    Attributes:
        exploration_noise: The noise's deviation, on the scale where the bounds are -1 and 1.
        noise_correlation: From one step to the next. 0 is white noise, and 1 - theta is
            Ornstein-Uhlenbeck.
    """

    exploration_noise: Coefficient = 0.2
    noise_correlation: Fraction = 0.85

    def build(self, spec: EnvSpec) -> Agent:
        return _DDPG(self, ContinuousQ(self, spec, twins=False), ("actor", "critic")).as_agent()


class TD3Config(DDPGConfig):
    """TD3, for bounded continuous actions. It adds three fields to `DDPGConfig`'s.

    Attributes:
        target_noise: The deviation of the noise on the target's action, on the same scale.
        target_noise_clip: The largest size of that noise.
        policy_delay: The critics' gradient steps for each update of the actor and the targets.
    """

    noise_correlation: Fraction = 0.0
    target_noise: Coefficient = 0.2
    target_noise_clip: Coefficient = 0.5
    policy_delay: Count = 2

    def build(self, spec: EnvSpec) -> Agent:
        return _TD3(self, ContinuousQ(self, spec, twins=True), ("actor", "critic")).as_agent()


class _DDPG(OffPolicyAgent):
    cfg: DDPGConfig
    networks: ContinuousQ

    def init_memory(self, num_envs: int) -> jax.Array:
        return jnp.zeros((num_envs, *self.networks.shape), jnp.float32)

    def explore(
        self, state: TrainState, memory: jax.Array, features: Any, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        draw = jax.random.normal(key, memory.shape, jnp.float32)
        # With no past, the noise starts at its full deviation, which a policy without memory needs.
        noise = correlated_noise(
            memory, draw, jnp.where(memory == 0, 0, self.cfg.noise_correlation)
        )
        action = self.networks.greedy(state.params, features) + self.cfg.exploration_noise * noise
        return noise, action

    def exploration(self, state: TrainState) -> Metrics:
        return {"exploration_noise": jnp.asarray(self.cfg.exploration_noise)}

    def learn(
        self, state: TrainState, batch: Transition, key: jax.Array, step: jax.Array
    ) -> tuple[TrainState, jax.Array, Metrics]:
        target = state.params["target"]

        def next_value(next_obs: Any, key: jax.Array) -> jax.Array:
            features = self.features(state, target, next_obs)
            action = self.smooth(self.networks.greedy(target, features), key)
            return self.networks.q(target, features, action).min()

        values = jax.vmap(next_value)(batch.next_obs, jax.random.split(key, self.cfg.batch_size))
        state, error, critic_metrics = self.fit_critic(state, batch, values)
        state, actor_metrics = self.improve(state, batch, step, critic_metrics)
        return state, error, critic_metrics | actor_metrics

    def smooth(self, action: jax.Array, key: jax.Array) -> jax.Array:
        return action

    def improve(
        self, state: TrainState, batch: Transition, step: jax.Array, critic_metrics: Metrics
    ) -> tuple[TrainState, Metrics]:
        def loss(params: Params, features: Any) -> tuple[jax.Array, Metrics]:
            action, overshoot = self.networks.bounded_action(params, features)
            loss = -self.networks.first_q(params, features, action)
            return loss + overshoot, {"policy_loss": loss}

        state, metrics = self.fit_actor(state, batch, loss)
        return self.update_targets(state, critic_metrics), metrics


class _TD3(_DDPG):
    cfg: TD3Config

    def smooth(self, action: jax.Array, key: jax.Array) -> jax.Array:
        noise = self.cfg.target_noise * jax.random.normal(key, action.shape, jnp.float32)
        limit = self.cfg.target_noise_clip
        return jnp.clip(action + jnp.clip(noise, -limit, limit), -1, 1)

    def improve(
        self, state: TrainState, batch: Transition, step: jax.Array, critic_metrics: Metrics
    ) -> tuple[TrainState, Metrics]:
        improve, is_due = super().improve, step % self.cfg.policy_delay == 0
        return when(is_due, lambda state: improve(state, batch, step, critic_metrics), state)
