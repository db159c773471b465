"""Deep Q-learning (Mnih et al. 2015), double (arXiv:1509.06461) and duelling (arXiv:1511.06581)."""

from typing import Any

import jax
import jax.numpy as jnp

from purerl.parts import (
    Agent,
    Count,
    DiscreteQ,
    EnvSpec,
    EpsilonGreedyConfig,
    Flag,
    Fraction,
    Learner,
    Metrics,
    OffPolicyConfig,
    Rollout,
    TrainState,
    Transition,
    epsilon_at,
    epsilon_greedy,
    fit_replay,
    follow_targets,
    has_policy,
    off_policy_agent,
    when,
    with_replay,
)


class DQNConfig(OffPolicyConfig, EpsilonGreedyConfig):
    """DQN, for discrete actions. It adds three fields to those of its bases.

    Attributes:
        double: The online network picks the next action, and the target network values it.
        dueling: The built-in critic learns a state's value and its actions' advantages apart.
        target_period: The gradient steps from one move of the target network to the next.
    """

    total_timesteps: Count = 200_000
    num_envs: Count = 8
    tau: Fraction = 0.02
    n_step: Count = 3

    double: Flag = True
    dueling: Flag = True
    target_period: Count = 1

    roles = ("critic",)

    def build(self, spec: EnvSpec) -> Agent:
        networks = DiscreteQ(self, spec, dueling=self.dueling)
        learner = Learner(networks)

        def init(key: jax.Array) -> TrainState:
            return with_replay(learner, learner.init(key), targets=["critic"])

        def explore(online: DiscreteQ, features: Any, key: jax.Array, state: TrainState) -> Any:
            epsilon = epsilon_at(self, state.iteration)
            return epsilon_greedy(key, online.q_values(features), epsilon, features.mask)

        def learn(
            state: TrainState, batch: Transition, key: jax.Array, step: jax.Array
        ) -> tuple[TrainState, Metrics]:
            online, target = networks.bind(state), networks.bind(state, target=True)

            def bellman_target(row: Transition) -> jax.Array:
                chooser = online if self.double else target
                action = chooser.greedy(chooser.features(row.next_obs))
                next_q = target.lowest(target.features(row.next_obs), action)
                return networks.head.target(row.reward, row.discount, next_q)

            targets = jax.vmap(bellman_target)(batch)
            state, metrics = learner.descend(
                state, ["critic", "encoder"], DiscreteQ.critic_loss, batch, targets, key=key
            )
            # The target stands still where the step was skipped.
            tau = self.tau * metrics["update_count"]
            if self.target_period == 1:
                return follow_targets(state, tau), metrics
            is_due = step % self.target_period == 0
            return when(is_due, lambda state: (follow_targets(state, tau), {}), state)[0], metrics

        def update(
            state: TrainState, rollout: Rollout, key: jax.Array
        ) -> tuple[TrainState, Metrics]:
            epsilon = jnp.where(has_policy(self, state), epsilon_at(self, state.iteration), 1)
            state, metrics = fit_replay(learner, state, learn, rollout, key)
            return state, metrics | {"epsilon": epsilon}

        return off_policy_agent(networks, init=init, explore=explore, update=update)
