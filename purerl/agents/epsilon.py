"""The exploration schedule that DQN and PQN share."""

from typing import Any

import jax
import jax.numpy as jnp

from purerl.core.config import Config, Fraction


class EpsilonGreedyConfig(Config):
    """Epsilon, the chance of a random action, falls in a straight line and then stays.

    Attributes:
        epsilon_start: At the start of the run.
        epsilon_end: Once it has fallen.
        exploration_fraction: The share of the run over which it falls.
    """

    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.05
    exploration_fraction: Fraction = 0.2

    def _epsilon(self, iteration: Any) -> jax.Array:
        progress, span = jnp.float32(iteration) / self.num_iterations, self.exploration_fraction
        left = jnp.where(progress < span, 1 - progress / span, 0.0)
        return self.epsilon_end + left * (self.epsilon_start - self.epsilon_end)
