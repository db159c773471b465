"""The names by which files and the command line know the algorithms."""

from typing import Any

from purerl.agents.a2c import A2CConfig
from purerl.agents.amp import AMPConfig
from purerl.agents.bc import BCConfig
from purerl.agents.ddpg import DDPGConfig, TD3Config
from purerl.agents.dqn import DQNConfig
from purerl.agents.gail import GAILConfig
from purerl.agents.ppo import PPOConfig
from purerl.agents.pqn import PQNConfig
from purerl.agents.sac import SACConfig
from purerl.core import checks
from purerl.core.config import Config

ALGORITHMS: dict[str, type[Config]] = {
    "a2c": A2CConfig,
    "amp": AMPConfig,
    "bc": BCConfig,
    "ddpg": DDPGConfig,
    "dqn": DQNConfig,
    "gail": GAILConfig,
    "ppo": PPOConfig,
    "pqn": PQNConfig,
    "sac": SACConfig,
    "td3": TD3Config,
}


def find_algorithm(name: Any) -> type[Config]:
    """By "ppo", "PPO" or "PPOConfig"."""
    found = ALGORITHMS.get(str(name).strip().lower().removesuffix("config"))
    if found is None:
        raise ValueError(f"algorithm is {name!r}. {checks.suggest(name, ALGORITHMS)}")
    return found


def algorithm_name(cfg: Config) -> str | None:
    """None for a user's own class."""
    return next((name for name, known in ALGORITHMS.items() if type(cfg) is known), None)
