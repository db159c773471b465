"""Adversarial Motion Priors (Peng et al. 2021, arXiv:2104.02180)."""

import math
from typing import Annotated, Any

import jax
import jax.numpy as jnp

from purerl.agents.imitation.discriminator import Discriminator, ImitationConfig, as_it_stood
from purerl.agents.imitation.learned_reward import with_learned_reward
from purerl.core import checks
from purerl.fast.adam import sum_of_squares
from purerl.parts import ActorCritic, Agent, Coefficient, EnvSpec, Flag, Limit, Rollout, TrainState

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

    def judge(self, policy_logit: jax.Array, expert_logit: jax.Array) -> jax.Array:
        """The discriminator's loss on one row from each side."""
        if self.adversarial_loss == "least_squares":
            return (jnp.square(policy_logit + 1) + jnp.square(expert_logit - 1)) / 4
        return (jax.nn.softplus(policy_logit) + jax.nn.softplus(-expert_logit)) / 2

    def reward(self, logit: jax.Array) -> jax.Array:
        """For one simulator step of the policy."""
        if self.adversarial_loss == "least_squares":
            return jnp.maximum(1 - jnp.square(logit - 1) / 4, 0)
        return jnp.minimum(jax.nn.softplus(logit), _MAX_SURPRISE)

    def build(self, spec: EnvSpec) -> Agent:
        networks = ActorCritic(
            self, spec, deviation=self.fixed_deviation, squash_mean=self.squash_mean
        )
        discriminator = self._discriminator(spec)

        def fit_and_reward(
            state: TrainState, rollout: Rollout, seen: jax.Array, valid: jax.Array, key: jax.Array
        ) -> Any:
            """The rewards are those of the discriminator as it stood during the rollout."""
            fitted, metrics = discriminator.fit(state, rollout, seen, valid, key)
            rewards = discriminator.rewards(as_it_stood(state, fitted), seen, valid, self.reward)
            return fitted, rewards, metrics

        return with_learned_reward(networks, discriminator, fit_and_reward)

    def _discriminator(self, spec: EnvSpec) -> Discriminator:
        def penalty(weights: Any) -> jax.Array:
            kernels = [x for x in jax.tree.leaves(weights) if x.ndim > 1]
            last = sum_of_squares([x for x in kernels if x.shape[-1] == 1])
            return self.logit_penalty_coef * last + self.weight_penalty_coef * sum_of_squares(
                kernels
            )

        return Discriminator(
            self, spec, self.judge, expert_side=1, penalty=penalty, buffer_size=self.buffer_size
        )
