"""The public parts that algorithms are made of. PPO, SAC and DQN import nothing else."""

from purerl.core.agent import Agent, Metrics, TrainState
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
    Positive,
    Sizes,
)
from purerl.core.env import EnvSpec
from purerl.core.families import (
    EpsilonGreedyConfig,
    MinibatchConfig,
    OffPolicyConfig,
    OnPolicyConfig,
    PolicyConfig,
)
from purerl.core.rollout import Rollout, Row
from purerl.learning.exploration import (
    correlated_noise,
    epsilon_at,
    epsilon_greedy,
    has_policy,
    off_policy_agent,
)
from purerl.learning.learner import Learner
from purerl.learning.off_policy import fit_replay, follow_targets, when, with_replay
from purerl.learning.pacing import Pace
from purerl.learning.preprocessing import (
    explained_variance,
    from_critic,
    reward_scale,
    screen,
    standardize,
    track_obs,
    track_rewards,
    track_targets,
    with_return_normalizers,
)
from purerl.learning.symmetry import with_symmetry
from purerl.learning.teams import team_share, team_sum
from purerl.networks.actor_critic import Actor, ActorCritic, Prediction, Sample
from purerl.networks.critic_heads import CategoricalHead, QuantileHead, ScalarHead
from purerl.networks.distributions import Categorical, Gaussian, Squashed
from purerl.networks.mlp import MLP
from purerl.networks.network import Network, batch_mean
from purerl.networks.observations import Features
from purerl.networks.q_networks import ContinuousQ, DiscreteQ, QNetworks
from purerl.networks.roles import Networks
from purerl.ops.actions import from_env_units, to_env_units
from purerl.ops.moments import Moments
from purerl.ops.objectives import (
    approximate_kl,
    clipped_surrogate,
    generalized_advantages,
    lambda_returns,
    polyak,
    value_error,
)
from purerl.ops.replay import Priorities, Replay, Transition

__all__ = [
    "MLP",
    "Activation",
    "Actor",
    "ActorCritic",
    "Agent",
    "Categorical",
    "CategoricalHead",
    "Coefficient",
    "Config",
    "ContinuousQ",
    "Count",
    "DiscreteQ",
    "EnvSpec",
    "EpsilonGreedyConfig",
    "Features",
    "Flag",
    "Fraction",
    "Gaussian",
    "Learner",
    "Limit",
    "Metrics",
    "MinibatchConfig",
    "Moments",
    "Network",
    "Networks",
    "OffPolicyConfig",
    "OnPolicyConfig",
    "OptionalCount",
    "OptionalNumber",
    "OptionalPositive",
    "Pace",
    "PolicyConfig",
    "Positive",
    "Prediction",
    "Priorities",
    "QNetworks",
    "QuantileHead",
    "Replay",
    "Rollout",
    "Row",
    "Sample",
    "ScalarHead",
    "Sizes",
    "Squashed",
    "TrainState",
    "Transition",
    "approximate_kl",
    "batch_mean",
    "clipped_surrogate",
    "correlated_noise",
    "epsilon_at",
    "epsilon_greedy",
    "explained_variance",
    "fit_replay",
    "follow_targets",
    "from_critic",
    "from_env_units",
    "generalized_advantages",
    "has_policy",
    "lambda_returns",
    "off_policy_agent",
    "polyak",
    "reward_scale",
    "screen",
    "standardize",
    "team_share",
    "team_sum",
    "to_env_units",
    "track_obs",
    "track_rewards",
    "track_targets",
    "value_error",
    "when",
    "with_replay",
    "with_return_normalizers",
    "with_symmetry",
]
