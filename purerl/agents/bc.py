"""Behaviour cloning: the expert's actions, made likely by supervised learning."""

from typing import Any

import jax
import jax.numpy as jnp

from purerl.agents.imitation.features import DemonstrationsConfig, FeatureSource
from purerl.parts import (
    Actor,
    Agent,
    Count,
    EnvSpec,
    Learner,
    Metrics,
    Rollout,
    TrainState,
    track_obs,
)


class BCConfig(DemonstrationsConfig):
    """Behaviour cloning. It steps the environment only to report returns, and ignores `gamma`.

    Attributes:
        batch_size: Transitions in a gradient step.
        gradient_steps: In each iteration.
    """

    total_timesteps: Count = 102_400
    num_envs: Count = 8

    batch_size: Count = 256
    gradient_steps: Count = 32

    roles = ("actor",)
    _imitates_features = _learns_from_rewards = False

    def build(self, spec: EnvSpec) -> Agent:
        networks = Actor(self, spec)
        for role in (*networks.recurrent_roles, *self.networks.keys() & {"critic"}):
            raise ValueError(f"networks has {role!r}; cloning takes no critic and no memory.")
        if self.num_critics > 1:
            raise ValueError(
                f"num_critics is {self.num_critics}; cloning has none, so leave it out."
            )
        learner, shape = Learner(networks), (self.gradient_steps, self.batch_size)

        def loss(new: Actor, sample: Any) -> tuple[jax.Array, Metrics]:
            obs, action = sample
            return -new.log_prob(new.features(obs), action), {}

        def update(state: TrainState, _: Rollout, key: jax.Array) -> tuple[TrainState, Metrics]:
            source = FeatureSource(spec, self.demonstrations, use_own=False)
            obs, action = source.pairs_of_expert(key, shape)
            state = track_obs(state, obs, jnp.ones(shape, bool))
            state, metrics = learner.fit_batches(state, loss, (obs, action), key)
            metrics["policy_loss"] = metrics.pop("loss")
            return state, metrics | {"learning_rate": learner.learning_rate}

        def value(state: TrainState, obs: Any, action: Any = None) -> jax.Array:
            raise TypeError("Behaviour cloning learns no values; use purerl.evaluate.")

        return Agent(init=learner.init, act=networks.act, update=update, value=value)
