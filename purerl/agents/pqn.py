"""Parallelised Q-learning, with no replay and no target (Gallici et al. 2024, arXiv:2407.04811)."""

from typing import Any

import jax
import jax.numpy as jnp

from purerl.agents.epsilon import EpsilonGreedyConfig
from purerl.agents.minibatches import MinibatchConfig, fit_minibatches
from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.config import Activation, Count, Fraction, Limit
from purerl.core.env import EnvSpec
from purerl.core.rollout import Rollout, Row
from purerl.networks import inputs
from purerl.networks.q_networks import DiscreteQ
from purerl.ops.descent import Descent
from purerl.ops.finite import valid_transitions, zero_nonfinite
from purerl.ops.noise import epsilon_greedy
from purerl.ops.returns import lambda_returns


class PQNConfig(MinibatchConfig, EpsilonGreedyConfig):
    """PQN, for discrete actions. It adds one field to those of its bases.

    Attributes:
        q_lambda: From one-step targets at 0 to whole returns at 1.
    """

    num_envs: Count = 32
    num_steps: Count = 32
    max_grad_norm: Limit = 10.0
    activation: Activation = "relu"

    q_lambda: Fraction = 0.9

    _roles = ("critic",)

    def build(self, spec: EnvSpec) -> Agent:
        agent = _PQN(self, spec)
        return Agent(
            init=agent.init, act=agent.act, update=agent.update, value=agent.networks.value
        )


class _PQN:
    def __init__(self, cfg: PQNConfig, spec: EnvSpec) -> None:
        self.cfg, self.spec = cfg, spec
        self.networks = DiscreteQ(cfg, spec, layer_norm=True)
        self.descent = Descent.from_config(cfg, self.networks.roles)

    def init(self, key: jax.Array) -> TrainState:
        params = self.networks.init(key)
        normalizers = inputs.obs_normalizers(self.spec.observation_space, self.cfg.normalize_obs)
        return TrainState(self.spec, params, self.descent.init(params), normalizers)

    def act(
        self, state: TrainState, memory: None, row: Row, key: jax.Array, *, greedy: bool = False
    ) -> tuple[None, Row]:
        features = jax.vmap(lambda obs: self._features(state, obs))(row["obs"])
        q_values = jax.vmap(lambda x: self.networks.q_values(state.params, x))(features)
        epsilon = 0.0 if greedy else self.cfg._epsilon(state.iteration)
        return memory, {"action": epsilon_greedy(key, q_values, epsilon, features.mask)}

    def update(
        self, state: TrainState, rollout: Rollout, key: jax.Array
    ) -> tuple[TrainState, Metrics]:
        cfg = self.cfg
        valid, nonfinite_count = valid_transitions(rollout)
        rollout = zero_nonfinite(rollout)
        if cfg.normalize_obs:
            state = inputs.having_seen(state, rollout.obs, valid)

        next_q = jax.vmap(jax.vmap(lambda obs: self._q_values(state, obs)))(rollout.next_obs)
        target = lambda_returns(
            reward=jnp.where(valid, rollout.reward, 0.0),
            next_value=next_q.max(-1),
            terminated=rollout.terminated,
            truncated=rollout.truncated | ~jnp.roll(valid, -1, 0),  # No return crosses a bad row.
            discount=cfg.gamma ** rollout.extras.get("duration", 1),
            trace=cfg.q_lambda,
        )
        samples = rollout.obs, rollout.action, target
        state, metrics = fit_minibatches(cfg, self.descent, self._terms, state, samples, valid, key)
        metrics["value_loss"] = metrics.pop("loss")
        return state, metrics | {
            "epsilon": cfg._epsilon(state.iteration),
            "learning_rate": self.descent.rates["critic"],
            "nonfinite_count": nonfinite_count,
        }

    def _terms(self, state: TrainState, sample: tuple[Any, jax.Array, jax.Array]) -> Metrics:
        obs, action, target = sample
        q = self.networks.q(state.params, self._features(state, obs), action)
        return {"loss": jnp.square(q - target), "q_value": q, "q_target": target}

    def _q_values(self, state: TrainState, obs: Any) -> jax.Array:
        return self.networks.q_values(state.params, self._features(state, obs))

    def _features(self, state: TrainState, obs: Any) -> Any:
        return self.networks.features(state.params, state.normalizers.get("obs"), obs)
