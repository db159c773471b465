"""Proximal Policy Optimization (Schulman et al. 2017, arXiv:1707.06347)."""

from typing import Annotated

import jax
import jax.numpy as jnp

from purerl.agents.on_policy import OnPolicyConfig
from purerl.agents.samples import Prediction, Sample
from purerl.core import checks
from purerl.core.agent import Metrics
from purerl.core.config import Limit
from purerl.ops.losses import clipped_surrogate, value_error


class PPOConfig(OnPolicyConfig):
    """PPO, for discrete and continuous actions. It adds two fields to `OnPolicyConfig`'s.

    Attributes:
        clip_ratio: How far from 1 the probability ratio may go and still gain.
        clip_value: How far the critic's output may move in an iteration and still gain, in its
            own units. None is off.
    """

    clip_ratio: Annotated[float, checks.positive] = 0.2
    clip_value: Limit = None

    def loss(self, new: Prediction, sample: Sample) -> tuple[jax.Array, Metrics]:
        ratio = jnp.exp(new.log_prob - sample.old.log_prob)
        policy_loss = clipped_surrogate(ratio, sample.advantage, self.clip_ratio)
        value_loss = value_error(new.value, sample.old.value, sample.target, self.clip_value)
        loss = policy_loss + self.value_coef * value_loss - self.entropy_coef * new.entropy
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "clip_fraction": jnp.abs(ratio - 1) > self.clip_ratio,
        }
