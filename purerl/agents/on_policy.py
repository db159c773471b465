"""The config that the on-policy algorithms share."""

from typing import Annotated

import jax

from purerl.agents.minibatches import MinibatchConfig
from purerl.agents.policy_gradient import PolicyGradientAgent
from purerl.agents.recurrent import RecurrentAgent
from purerl.agents.samples import Prediction, Sample
from purerl.core import checks
from purerl.core.agent import Agent, Metrics
from purerl.core.config import Coefficient, Count, Flag, Fraction, Limit
from purerl.core.env import EnvSpec
from purerl.networks.actor_critic import ActorCritic, GaussianForm
from purerl.networks.mlp import MLP
from purerl.networks.recurrent import CELLS
from purerl.networks.roles import hidden_layers


class OnPolicyConfig(MinibatchConfig):
    """The fields of the on-policy algorithms, which differ only in their `loss`.

    Attributes:
        gae_lambda: From one-step advantages at 0 to whole returns at 1.
        entropy_coef: The weight of the policy's entropy.
        value_coef: The weight of the critic's plain squared error.
        normalize_advantages: Standardise the advantages of each rollout.
        normalize_value: Have the critic learn standardised returns.
        normalize_reward: Divide rewards by the spread of their discounted sums.
        desired_kl: Adapt the learning rate to keep each iteration's KL near this. None is off.
        recurrent: "gru" or "lstm" puts such a layer before the actor and the critic. None is off.
        memory_size: The width of that layer.
        critic_hidden_sizes: The built-in critic's hidden layers. None is `hidden_sizes`.
        critic_epochs: Passes for the critic alone, which leave `num_epochs` to the actor. None
            trains them together.
        initialization: Of the built-in actor and critic: "orthogonal", or PyTorch's "uniform".
    """

    gae_lambda: Fraction = 0.95
    entropy_coef: Coefficient = 0.0
    value_coef: Coefficient = 0.5
    normalize_advantages: Flag = True
    normalize_value: Flag = True
    normalize_reward: Flag = False
    desired_kl: Limit = None
    recurrent: Annotated[str | None, checks.optional(checks.one_of(*CELLS))] = None
    memory_size: Count = 64
    critic_hidden_sizes: Annotated[
        tuple[int, ...] | None, checks.optional(checks.sequence_of(checks.count, "(64, 64)"))
    ] = None
    critic_epochs: Annotated[int | None, checks.optional(checks.count)] = None
    initialization: Annotated[str, checks.one_of("orthogonal", "uniform")] = "orthogonal"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.normalize_advantages and self.num_envs * self.num_steps == 1:
            raise ValueError(
                "num_envs * num_steps is 1, and a lone advantage normalises to 0; "
                "raise either, or set normalize_advantages=False."
            )

    def loss(self, new: Prediction, sample: Sample) -> tuple[jax.Array, Metrics]:
        """The loss of one transition, and scalars to log. Both are averaged over minibatches."""
        raise NotImplementedError(f"Give {type(self).__name__} a loss, or use purerl.PPOConfig.")

    def build(self, spec: EnvSpec) -> Agent:
        return self._agent(spec).as_agent()

    def _agent(self, spec: EnvSpec) -> PolicyGradientAgent:
        cell = None if self.recurrent is None else (self.recurrent, self.memory_size)
        networks = ActorCritic(self, spec, self._built_in_critic(), cell, self._gaussian_form())
        if self.critic_epochs and ("encoder" in networks.roles or networks.recurrent_roles):
            raise ValueError(
                f"critic_epochs is {self.critic_epochs}, which trains the critic apart; "
                "use no encoder and no memory, or leave it out."
            )
        return (RecurrentAgent if networks.recurrent_roles else PolicyGradientAgent)(self, networks)

    def _gaussian_form(self) -> GaussianForm:
        return GaussianForm()

    def _built_in_critic(self) -> MLP:
        sizes, activation = hidden_layers(self)
        sizes = sizes if self.critic_hidden_sizes is None else self.critic_hidden_sizes
        return MLP(sizes, activation, 1, initialization=self.initialization)
