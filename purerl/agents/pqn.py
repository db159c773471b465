"""Parallelised Q-learning, with no replay and no target (Gallici et al. 2024, arXiv:2407.04811).

On a team's shared reward it is PQN-VDN: the team's Q is the sum of its agents' (arXiv:1706.05296).
Each agent has a target for its share of the reward, and these sum to the team's target.
"""

from typing import Any

import jax
import jax.numpy as jnp

from purerl.parts import (
    Activation,
    Agent,
    Count,
    DiscreteQ,
    EnvSpec,
    EpsilonGreedyConfig,
    Fraction,
    Learner,
    Limit,
    Metrics,
    MinibatchConfig,
    Rollout,
    Row,
    TrainState,
    epsilon_at,
    epsilon_greedy,
    lambda_returns,
    screen,
    team_share,
    team_sum,
    track_obs,
)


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

    roles = ("critic",)

    def build(self, spec: EnvSpec) -> Agent:
        networks = DiscreteQ(self, spec, layer_norm=True)
        learner = Learner(networks)

        def act(
            state: TrainState, memory: Any, row: Row, key: jax.Array, *, greedy: bool = False
        ) -> tuple[Any, Row]:
            def look(online: DiscreteQ, features: Any) -> Row:
                return {"q_values": online.q_values(features), "mask": features.mask}

            memory, fields = networks.for_each_env(look, state, memory, row)
            q_values, mask = fields.pop("q_values"), fields.pop("mask")
            epsilon = 0.0 if greedy else epsilon_at(self, state.iteration)
            return memory, fields | {"action": epsilon_greedy(key, q_values, epsilon, mask)}

        def loss(new: DiscreteQ, features: Any, sample: Any) -> tuple[jax.Array, Metrics]:
            action, target = sample
            q = new.q(features, action)
            error = team_sum(self, spec, q - target)
            return jnp.square(error).sum(), {"q_value": q.mean(), "q_target": target}

        def update(
            state: TrainState, rollout: Rollout, key: jax.Array
        ) -> tuple[TrainState, Metrics]:
            rollout, valid, logged = screen(rollout)
            state = track_obs(state, rollout.obs, valid)

            def next_value(row: Row) -> jax.Array:
                online = networks.as_it_acted(state, row)
                online.features(row["obs"])  # For any memory.
                return online.q_values(online.features(row["next_obs"])).max()

            target = lambda_returns(
                reward=team_share(spec, rollout.reward),
                next_value=jax.vmap(jax.vmap(next_value))(rollout.fields()),
                terminated=rollout.terminated,
                truncated=rollout.truncated | ~jnp.roll(valid, -1, 0),  # None crosses a bad row.
                discount=self.gamma ** rollout.extras.get("duration", 1),
                trace=self.q_lambda,
            )
            samples = rollout.action, target
            state, metrics = learner.fit_epochs(state, loss, rollout, valid, samples, key)
            metrics["value_loss"] = metrics.pop("loss")
            logged["epsilon"] = epsilon_at(self, state.iteration)
            return state, metrics | logged | {"learning_rate": learner.learning_rate}

        return Agent(
            init=learner.init,
            act=act,
            update=update,
            value=networks.value,
            init_memory=networks.init_memory,
        )
