"""Generative adversarial imitation learning (Ho and Ermon 2016, arXiv:1606.03476), with PPO."""

from typing import Annotated

import jax

from purerl.agents.imitation import ImitationConfig
from purerl.core import checks


class GAILConfig(ImitationConfig):
    """GAIL. It adds one field to those of imitation. The logit is high for the policy's rows.

    Attributes:
        imitation_reward: "positive" is softplus(-logit), which also pays for staying alive.
            "logit" is -logit, which is 0 where the two sides look alike. None is "positive", and
            an episode that terminates goes on earning its last reward, so that it is not put off.
    """

    imitation_reward: Annotated[str | None, checks.optional(checks.one_of("positive", "logit"))] = (
        None
    )

    def judge(self, policy_logit: jax.Array, expert_logit: jax.Array) -> jax.Array:
        return (jax.nn.softplus(-policy_logit) + jax.nn.softplus(expert_logit)) / 2

    def reward(self, logit: jax.Array) -> jax.Array:
        return -logit if self.imitation_reward == "logit" else jax.nn.softplus(-logit)

    def _repeats_last_reward(self) -> bool:
        return self.imitation_reward is None
