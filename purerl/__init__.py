"""Functional reinforcement learning in JAX: a whole experiment as one compiled program."""

from purerl.agents.ddpg import DDPGConfig, TD3Config
from purerl.agents.dqn import DQNConfig
from purerl.agents.ppo import PPOConfig
from purerl.agents.pqn import PQNConfig
from purerl.agents.sac import SACConfig
from purerl.core.agent import Agent, TrainState
from purerl.core.config import Config
from purerl.core.env import Env, EnvSpec, TimeStep, Wrapper
from purerl.core.rollout import Rollout
from purerl.core.schedules import CosineSchedule, LinearSchedule
from purerl.core.spaces import Box, Discrete, MultiDiscrete
from purerl.core.steps import chain, replay, unroll
from purerl.envs.batch import EnvBatch
from purerl.envs.registry import make_env
from purerl.training.agents import make_agent
from purerl.training.collection import rollout
from purerl.training.evaluation import Evaluation, evaluate
from purerl.training.loop import RunState, TrainResult, make_train
from purerl.training.policy import make_policy
from purerl.training.seeds import train_seeds

__all__ = [
    "Agent",
    "Box",
    "Config",
    "CosineSchedule",
    "DDPGConfig",
    "DQNConfig",
    "Discrete",
    "Env",
    "EnvBatch",
    "EnvSpec",
    "Evaluation",
    "LinearSchedule",
    "MultiDiscrete",
    "PPOConfig",
    "PQNConfig",
    "Rollout",
    "RunState",
    "SACConfig",
    "TD3Config",
    "TimeStep",
    "TrainResult",
    "TrainState",
    "Wrapper",
    "chain",
    "evaluate",
    "make_agent",
    "make_env",
    "make_policy",
    "make_train",
    "replay",
    "rollout",
    "train_seeds",
    "unroll",
]
