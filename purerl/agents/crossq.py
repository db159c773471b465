"""CrossQ: SAC with batch normalisation and no targets (Bhatt et al. 2024, arXiv:1902.05605)."""

from typing import Any

import jax

from purerl.agents.sac import CRITIC, SoftConfig, soft_actor_critic
from purerl.parts import Agent, ContinuousQ, Count, EnvSpec, Flag, Learner, TrainState, Transition


class CrossQConfig(SoftConfig):
    """CrossQ, for bounded continuous actions. It has `SoftConfig`'s fields, and ignores `tau`."""

    normalize_obs: Flag = False
    architecture: str = "batch_renorm"
    adam_beta1: float | None = 0.5
    policy_delay: Count = 3

    def build(self, spec: EnvSpec) -> Agent:
        def loss(new: ContinuousQ, row: Transition, action: jax.Array, bonus: jax.Array) -> Any:
            # As one batch, or the statistics would not fit the next step's actions.
            outputs, next_outputs = new.outputs_now_and_next(row, action)
            target = new.head.target(row.reward, row.discount, new.lowest_of(next_outputs), bonus)
            halved = row.replace(weight=row.weight / 2)
            return new.critic_loss(halved, jax.lax.stop_gradient(target), outputs)

        def fit_critics(
            learner: Learner, state: TrainState, batch: Any, ahead: Any, key: Any
        ) -> Any:
            return learner.descend(state, CRITIC, loss, batch, *ahead, key=key)

        return soft_actor_critic(ContinuousQ(self, spec, stochastic=True), fit_critics, targets=())
