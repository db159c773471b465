"""Deep Q-learning (Mnih et al. 2015), double (arXiv:1509.06461) and duelling (arXiv:1511.06581)."""

from typing import Any

import jax
import jax.numpy as jnp

from purerl.agents.epsilon import EpsilonGreedyConfig
from purerl.agents.off_policy import OffPolicyAgent, OffPolicyConfig
from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.config import Count, Flag, Fraction
from purerl.core.env import EnvSpec
from purerl.networks.q_networks import DiscreteQ
from purerl.ops.noise import epsilon_greedy
from purerl.ops.replay import Transition


class DQNConfig(OffPolicyConfig, EpsilonGreedyConfig):
    """DQN, for discrete actions. It adds two fields to those of its bases.

    Attributes:
        double: The online network picks the next action, and the target network values it.
        dueling: The built-in critic learns a state's value and its actions' advantages apart.
    """

    total_timesteps: Count = 200_000
    num_envs: Count = 8
    tau: Fraction = 0.02
    n_step: Count = 3

    double: Flag = True
    dueling: Flag = True

    _roles = ("critic",)

    def build(self, spec: EnvSpec) -> Agent:
        return _DQN(self, DiscreteQ(self, spec, dueling=self.dueling), ("critic",)).as_agent()


class _DQN(OffPolicyAgent):
    cfg: DQNConfig
    networks: DiscreteQ

    def explore(
        self, state: TrainState, memory: None, features: Any, key: jax.Array
    ) -> tuple[None, jax.Array]:
        q_values = self.networks.q_values(state.params, features)
        epsilon = self.cfg._epsilon(state.iteration)
        return memory, epsilon_greedy(key, q_values, epsilon, features.mask)

    def exploration(self, state: TrainState) -> Metrics:
        return {"epsilon": jnp.where(self.has_policy(state), self.cfg._epsilon(state.iteration), 1)}

    def learn(
        self, state: TrainState, batch: Transition, key: jax.Array, step: jax.Array
    ) -> tuple[TrainState, jax.Array, Metrics]:
        online, target = state.params, state.params["target"]

        def next_value(next_obs: Any) -> jax.Array:
            features = self.features(state, target, next_obs)
            if not self.cfg.double:
                return self.networks.q_values(target, features).max()
            action = self.networks.greedy(online, self.features(state, online, next_obs))
            return self.networks.q(target, features, action)

        state, error, metrics = self.fit_critic(state, batch, jax.vmap(next_value)(batch.next_obs))
        return self.update_targets(state, metrics), error, metrics
