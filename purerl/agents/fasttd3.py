"""FastTD3: TD3 for many environments and large batches (Seo et al. 2025, arXiv:2505.22642)."""

from typing import Any

import jax
import jax.numpy as jnp

from purerl.agents.ddpg import TD3Config, deterministic_policy_gradient
from purerl.parts import (
    Agent,
    Coefficient,
    ContinuousQ,
    Count,
    EnvSpec,
    Flag,
    Fraction,
    OptionalNumber,
)


class FastTD3Config(TD3Config):
    """FastTD3, for bounded continuous actions. It adds one field to `TD3Config`'s.

    Attributes:
        min_exploration_noise: Each episode draws its noise's deviation, from this up to
            `exploration_noise`.
    """

    num_envs: Count = 16
    batch_size: Count = 256
    gradient_steps: Count = 2
    tau: Fraction = 0.1
    weight_decay: float | None = 0.1
    normalize_reward: Flag = True
    critic_head: str = "categorical"
    num_atoms: int = 101
    min_value: OptionalNumber = -10.0
    max_value: OptionalNumber = 10.0
    exploration_noise: Coefficient = 0.4
    target_noise: Coefficient = 0.001

    min_exploration_noise: Coefficient = 0.001

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self.min_exploration_noise, self.exploration_noise
        if isinstance(low, float) and isinstance(high, float) and low > high > 0:
            raise ValueError(
                f"min_exploration_noise is {low}, and exploration_noise is {high}; "
                "make the first no larger than the second."
            )

    def build(self, spec: EnvSpec) -> Agent:
        networks = ContinuousQ(self, spec, output_gain=0.1)

        def explore(online: ContinuousQ, features: Any, key: Any, _: Any, carried: Any) -> Any:
            (share, noise), (share_key, noise_key) = carried, jax.random.split(key)
            share = jnp.where(share < 0, jax.random.uniform(share_key, (), jnp.float32), share)
            # A schedule may take the highest below the lowest.
            low = jnp.minimum(self.min_exploration_noise, self.exploration_noise)
            deviation = low + share * (self.exploration_noise - low)
            noise = self.next_noise(noise, noise_key)
            return online.greedy(features) + deviation * noise, (share, noise)

        return deterministic_policy_gradient(
            networks,
            self.smooth,
            self.policy_delay,
            value=ContinuousQ.lowest_q,
            has_target_actor=False,
            explore=explore,
            first_noise=(jnp.float32(-1), jnp.zeros(networks.shape, jnp.float32)),
            restarts_noise=True,
        )
