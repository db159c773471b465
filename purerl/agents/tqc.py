"""Truncated Quantile Critics (Kuznetsov et al. 2020, arXiv:2005.04269)."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp

from purerl.agents.sac import CRITIC, SoftConfig, soft_actor_critic
from purerl.core import checks
from purerl.parts import Agent, ContinuousQ, EnvSpec, Learner, TrainState, Transition


class TQCConfig(SoftConfig):
    """TQC, for bounded continuous actions. It adds one field to `SoftConfig`'s.

    Attributes:
        dropped_quantiles: For each critic, how many of the highest pooled quantiles a target drops.
    """

    critic_head: Annotated[str, checks.one_of("quantile")] = "quantile"
    num_atoms: int = 25

    dropped_quantiles: Annotated[int, checks.whole(0)] = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropped_quantiles >= self.num_atoms:
            raise ValueError(
                f"dropped_quantiles is {self.dropped_quantiles}, and num_atoms is "
                f"{self.num_atoms}; drop fewer than there are."
            )

    def build(self, spec: EnvSpec) -> Agent:
        networks = ContinuousQ(self, spec, stochastic=True)
        kept = self.num_critics * (self.num_atoms - self.dropped_quantiles)

        def loss(new: ContinuousQ, row: Transition, target: jax.Array) -> Any:
            return new.critic_loss(row.replace(weight=row.weight / self.num_atoms), target)

        def fit_critics(
            learner: Learner, state: TrainState, batch: Any, ahead: Any, key: Any
        ) -> Any:
            target = networks.bind(state, target=True)

            def truncated(row: Transition, action: jax.Array, bonus: jax.Array) -> jax.Array:
                pooled = jnp.sort(target.outputs(target.features(row.next_obs), action).ravel())
                return networks.head.target(row.reward, row.discount, pooled[:kept], bonus)

            targets = jax.vmap(truncated)(batch, *ahead)
            return learner.descend(state, CRITIC, loss, batch, targets, key=key)

        return soft_actor_critic(networks, fit_critics, ContinuousQ.mean_q)
