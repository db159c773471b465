"""Adversarial Motion Priors (Peng et al. 2021, arXiv:2104.02180)."""

import math
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp

from purerl.agents.imitation import ImitationConfig
from purerl.core import checks
from purerl.core.config import Coefficient, Flag, Limit
from purerl.networks.actor_critic import GaussianForm
from purerl.ops.norms import sum_of_squares

_MAX_SURPRISE = -math.log(1e-4)


class AMPConfig(ImitationConfig):
    """AMP. It adds six fields to those of imitation. The logit is high for the clips' rows.

    Attributes:
        adversarial_loss: "cross_entropy" as in Isaac Gym, or the paper's "least_squares". The
            style reward follows it.
        logit_penalty_coef: The weight of the squared weights of the discriminator's last layer.
        weight_penalty_coef: The weight of all its squared weights, without the biases.
        buffer_size: The past rows of the policy that it also learns from. 0 is none.
        fixed_deviation: The policy's, for continuous actions. None learns it.
        squash_mean: End the built-in actor with a tanh.
    """

    imitation_reward_coef: Coefficient = 2.0
    gradient_penalty_coef: Annotated[float | None, checks.optional(checks.non_negative)] = 5.0
    action_noise: Annotated[float | None, checks.optional(checks.non_negative)] = 0.0

    adversarial_loss: Annotated[str, checks.one_of("cross_entropy", "least_squares")] = (
        "cross_entropy"
    )
    logit_penalty_coef: Coefficient = 0.05
    weight_penalty_coef: Coefficient = 1e-4
    buffer_size: Annotated[int, checks.whole(0)] = 100_000
    fixed_deviation: Limit = None
    squash_mean: Flag = False

    _expert_side: ClassVar[int] = 1
    _rewards_before_fitting: ClassVar[bool] = True

    def judge(self, policy_logit: jax.Array, expert_logit: jax.Array) -> jax.Array:
        if self.adversarial_loss == "least_squares":
            return (jnp.square(policy_logit + 1) + jnp.square(expert_logit - 1)) / 4
        return (jax.nn.softplus(policy_logit) + jax.nn.softplus(-expert_logit)) / 2

    def reward(self, logit: jax.Array) -> jax.Array:
        if self.adversarial_loss == "least_squares":
            return jnp.maximum(1 - jnp.square(logit - 1) / 4, 0)
        return jnp.minimum(jax.nn.softplus(logit), _MAX_SURPRISE)

    def _penalty(self, params: Any) -> jax.Array:
        kernels = [x for x in jax.tree.leaves(params) if x.ndim > 1]
        last = sum_of_squares([x for x in kernels if x.shape[-1] == 1])
        own = self.logit_penalty_coef * last + self.weight_penalty_coef * sum_of_squares(kernels)
        return super()._penalty(params) + own

    def _replay_size(self) -> int:
        return self.buffer_size

    def _gaussian_form(self) -> GaussianForm:
        return GaussianForm(self.fixed_deviation, self.squash_mean)
