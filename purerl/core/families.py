"""The fields that families of algorithms share. None of these classes is an algorithm."""

import warnings
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np

from purerl.core import checks
from purerl.core.config import (
    Activation,
    Coefficient,
    Config,
    Count,
    Flag,
    Fraction,
    Limit,
    OptionalCount,
    OptionalNumber,
    OptionalPositive,
)

_below_1 = checks.number("a number from 0 to under 1", lambda x: (x >= 0) & (x < 1))
OptionalFraction = Annotated[float | None, checks.optional(_below_1)]
OptionalSizes = Annotated[
    tuple[int, ...] | None, checks.optional(checks.sequence_of(checks.count, "(64, 64)"))
]


class MinibatchConfig(Config):
    """The fields of the algorithms that learn from each rollout and then drop it.

    Attributes:
        num_epochs: Passes over each rollout.
        num_minibatches: Gradient steps in each pass. It must divide `num_envs * num_steps`.
    """

    num_epochs: Count = 4
    num_minibatches: Count = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        minibatch_size(self.num_envs * self.num_steps, self.num_minibatches)


def minibatch_size(rows: int, num_minibatches: int) -> int:
    if rows % num_minibatches:
        fitting = [n for n in range(1, min(rows, 2 * num_minibatches) + 1) if rows % n == 0]
        raise ValueError(
            f"num_minibatches is {num_minibatches}, which does not divide the {rows} rows of "
            f"num_envs * num_steps; use one of {fitting[-4:]}."
        )
    return rows // num_minibatches


class PolicyConfig(MinibatchConfig):
    """The fields of a Gaussian policy, on a scale where the bounds of actions are -1 and 1.

    Attributes:
        initial_deviation: The first standard deviation of continuous actions, also after a warm
            start. None is 1, or the warm start's own.
        deviation_form: What is learned: its "log", the "plain" deviation as in rsl_rl, or an output
            of the actor for each "state" as in Brax.
        squash_actions: Pass each draw through a tanh, where it would be clipped.
    """

    initial_deviation: OptionalPositive = None
    deviation_form: Annotated[str, checks.one_of("log", "plain", "state")] = "log"
    squash_actions: Flag = False


def _mirror(name: str, value: Any) -> Any:
    if not isinstance(value, Mapping) or set(value) != {"obs", "action"}:
        raise ValueError(
            f"{name} is {value!r}; give the maps 'obs' and 'action', such as "
            "{'obs': {'signs': -1}, 'action': {'order': [1, 0]}}."
        )
    return checks.mapping_of(checks.concrete, "")(name, value)


class OnPolicyConfig(PolicyConfig):
    """The fields of the on-policy actor-critic algorithms.

    Attributes:
        gae_lambda: From one-step advantages at 0 to whole returns at 1.
        entropy_coef: The weight of the policy's entropy.
        value_coef: The weight of the critic's plain squared error.
        normalize_advantages: Standardise the advantages of each rollout.
        normalize_value: Have the critic learn standardised returns.
        normalize_reward: Divide rewards by the spread of their discounted sums.
        desired_kl: Adapt the learning rate to keep each iteration's KL near this. None is off.
        adapt_rate_by: "iteration", or "minibatch" for rsl_rl's rule.
        critic_warmup: The first steps of the run, in which only the critic learns.
        critic_hidden_sizes: The built-in critic's hidden layers. None is `hidden_sizes`.
        critic_epochs: Passes for the critic alone, which leave `num_epochs` to the actor. None
            trains them together.
        initialization: Of the built-in actor and critic: "orthogonal", or PyTorch's "uniform".
        mirror: A symmetry of the task: the maps "obs" and "action", each a function or a dict of
            "order" and "signs". None is off.
        mirror_augment: Also learn from the mirror image of each transition.
        mirror_loss_coef: The weight of the squared difference between mirrored actions.
        check_mirror: Before training, refuse maps that the environment's steps contradict.
    """

    gae_lambda: Fraction = 0.95
    entropy_coef: Coefficient = 0.0
    value_coef: Coefficient = 0.5
    normalize_advantages: Flag = True
    normalize_value: Flag = True
    normalize_reward: Flag = False
    desired_kl: Limit = None
    adapt_rate_by: Annotated[str, checks.one_of("iteration", "minibatch")] = "iteration"
    critic_warmup: Annotated[int, checks.whole(0)] = 0
    critic_hidden_sizes: OptionalSizes = None
    critic_epochs: OptionalCount = None
    initialization: Annotated[str, checks.one_of("orthogonal", "uniform")] = "orthogonal"
    mirror: Annotated[Mapping[str, Any] | None, checks.optional(_mirror)] = None
    mirror_augment: Flag = True
    mirror_loss_coef: Coefficient = 0.0
    check_mirror: Flag = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.critic_epochs and self.adapt_rate_by == "minibatch":
            raise ValueError("critic_epochs is set, and adapt_rate_by is 'minibatch'; keep one.")
        if self.critic_warmup >= self.total_timesteps:
            warnings.warn(
                f"critic_warmup is {self.critic_warmup:,}, so in this run of "
                f"{self.total_timesteps:,} steps the actor will not learn; lower it.",
                stacklevel=3,
            )
        coef = self.mirror_loss_coef
        if self.mirror is None and not checks.is_traced(coef) and np.any(coef):
            raise ValueError(f"mirror_loss_coef is {coef}, and mirror is None; give its maps.")
        if self.normalize_advantages and self.num_envs * self.num_steps == 1:
            raise ValueError(
                "num_envs * num_steps is 1, and a lone advantage normalises to 0; "
                "raise either, or set normalize_advantages=False."
            )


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


class OffPolicyConfig(Config):
    """The fields of the algorithms that learn from replay.

    Attributes:
        buffer_size: The transitions that the replay holds, rounded up to whole iterations.
        batch_size: Transitions in a gradient step, drawn with replacement.
        learning_starts: Transitions before the first gradient step, rounded up to whole
            iterations. Their actions are uniformly random, except after a warm start.
        gradient_steps: In each iteration.
        tau: How far the target networks move towards the online ones at each of their updates.
        n_step: The rewards that a target sums before it bootstraps.
        prioritized: Draw transitions by the size of their last error, and not uniformly.
        priority_exponent: The power of the error in a priority: the paper's alpha.
        importance_exponent: How fully weights undo the uneven draws: the paper's beta.
        critic_head: What a critic gives: a "scalar" value, or a "categorical" or "quantile"
            distribution of returns.
        num_atoms: The outputs of such a distribution.
        min_value: The lowest return of a categorical head.
        max_value: Its highest.
        history_length: The latest observations over which a recurrent encoder is run again for
            each transition, from the memory that was stored with the first of them.
        normalize_reward: Divide rewards by the spread of their discounted sums, or by more if the
            largest of those would not fit a categorical head.
        architecture: Of the built-in networks: "mlp", "batch_renorm" as in CrossQ, or "simba" or
            "flash", which have a residual block for each of the equal hidden sizes.
        critic_hidden_sizes: The built-in critic's hidden layers. None is `hidden_sizes`.
        critic_layer_norm: Normalise each hidden layer of an "mlp" critic.
        critic_dropout: The rate of dropout in each of those. None is off.
        adam_beta1: The momentum of the networks' default optimiser. None is 0.9.
        weight_decay: Makes that optimiser AdamW. None is off.
    """

    total_timesteps: Count = 100_000
    num_envs: Count = 1
    num_steps: Count = 1
    max_grad_norm: Limit = None
    activation: Activation = "relu"

    buffer_size: Count = 100_000
    batch_size: Count = 128
    learning_starts: Annotated[int, checks.whole(0)] = 1_000
    gradient_steps: Count = 1
    tau: Fraction = 0.005
    n_step: Count = 1
    prioritized: Flag = False
    priority_exponent: Fraction = 0.6
    importance_exponent: Coefficient = 0.4
    critic_head: Annotated[str, checks.one_of("scalar", "categorical", "quantile")] = "scalar"
    num_atoms: Annotated[int, checks.whole(2)] = 51
    min_value: OptionalNumber = None
    max_value: OptionalNumber = None
    history_length: Count = 8
    normalize_reward: Flag = False
    architecture: Annotated[str, checks.one_of("mlp", "simba", "batch_renorm", "flash")] = "mlp"
    critic_hidden_sizes: OptionalSizes = None
    critic_layer_norm: Flag = False
    critic_dropout: OptionalFraction = None
    adam_beta1: OptionalFraction = None
    weight_decay: Annotated[float | None, checks.optional(checks.non_negative)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.buffer_size < self.num_envs * self.num_steps:
            raise ValueError(
                f"buffer_size is {self.buffer_size:,}, which cannot hold one iteration; raise it "
                f"to at least num_envs * num_steps, which is {self.num_envs * self.num_steps:,}."
            )
        if self.critic_head == "categorical":
            _check_range(self.min_value, self.max_value)
        self._check_architecture()
        if self._iterations_in(self.learning_starts) >= self.num_iterations:
            warnings.warn(
                f"learning_starts is {self.learning_starts:,}, so this run of "
                f"{self.total_timesteps:,} steps will not learn; "
                "lower it, or raise total_timesteps.",
                stacklevel=3,
            )

    def _check_architecture(self) -> None:
        kind = self.architecture
        if kind != "mlp" and (self.critic_layer_norm or self.critic_dropout is not None):
            raise ValueError(
                f"architecture is {kind!r}; leave out critic_layer_norm and critic_dropout, which "
                "are for 'mlp'."
            )
        for name in ("hidden_sizes", "critic_hidden_sizes") if kind in ("simba", "flash") else ():
            if (sizes := getattr(self, name)) is not None and len(set(sizes)) != 1:
                raise ValueError(
                    f"{name} is {sizes}, and architecture is {kind!r}; give one width once for "
                    "each residual block, such as (256, 256)."
                )


def _check_range(low: Any, high: Any) -> None:
    if low is None or high is None or not (checks.is_traced((low, high)) or np.all(low < high)):
        raise ValueError(
            f"critic_head is 'categorical', min_value is {low} and max_value is {high}; set them "
            "to the lowest and the highest discounted return of the task."
        )
