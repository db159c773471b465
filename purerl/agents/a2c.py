"""Advantage actor-critic: the synchronous form of A3C (Mnih et al. 2016, arXiv:1602.01783)."""

import jax
import jax.numpy as jnp

from purerl.agents.ppo import policy_gradient
from purerl.parts import (
    ActorCritic,
    Agent,
    Coefficient,
    Count,
    EnvSpec,
    Flag,
    Learner,
    Metrics,
    OnPolicyConfig,
    Prediction,
    Sample,
)


class A2CConfig(OnPolicyConfig):
    """A2C, for discrete and continuous actions. It adds two fields to `OnPolicyConfig`'s.

    Attributes:
        policy_coef: The weight of the policy gradient.
        spectral_norm: Divide the weights of the built-in critic's last layer by their length.
    """

    num_steps: Count = 16
    num_epochs: Count = 1
    num_minibatches: Count = 1
    entropy_coef: Coefficient = 0.01

    policy_coef: Coefficient = 1.0
    spectral_norm: Flag = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.desired_kl is not None and self.num_epochs * self.num_minibatches == 1:
            raise ValueError(
                f"desired_kl is {self.desired_kl}, and the KL is measured before a step, so with "
                "one step it is always 0; leave it out, or raise num_minibatches."
            )

    def loss(self, new: Prediction, sample: Sample) -> tuple[jax.Array, Metrics]:
        """The loss of one transition, and metrics. Both are averaged over minibatches."""
        policy_loss = -new.log_prob * sample.advantage
        value_loss = jnp.square(new.value - sample.target)
        loss = self.policy_coef * policy_loss + self.value_coef * value_loss
        logged = {"policy_loss": policy_loss, "value_loss": value_loss}
        return loss - self.entropy_coef * new.entropy, logged

    def build(self, spec: EnvSpec) -> Agent:
        networks = ActorCritic(self, spec, spectral_norm=self.spectral_norm)
        return policy_gradient(Learner(networks), self.loss)
