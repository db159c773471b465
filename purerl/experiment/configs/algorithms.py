"""The names by which files and the command line know the algorithms."""

import re
from typing import Any

from purerl.agents.a2c import A2CConfig
from purerl.agents.amp import AMPConfig
from purerl.agents.bc import BCConfig
from purerl.agents.crossq import CrossQConfig
from purerl.agents.ddpg import DDPGConfig, TD3Config
from purerl.agents.distill import DistillConfig
from purerl.agents.dqn import DQNConfig
from purerl.agents.fasttd3 import FastTD3Config
from purerl.agents.flashsac import FlashSACConfig
from purerl.agents.gail import GAILConfig
from purerl.agents.ppo import PPOConfig
from purerl.agents.pqn import PQNConfig
from purerl.agents.sac import SACConfig
from purerl.agents.tqc import TQCConfig
from purerl.core import checks
from purerl.core.config import Config

ALGORITHMS: dict[str, type[Config]] = {}


def register_algorithm(name: str, config_class: type[Config]) -> None:
    """Give a config class a name, which the command line, config files and `load` then know.

    Each of its fields gets a flag. Registering a name of your own again replaces it.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
        raise ValueError(f"name is {name!r}; use letters, digits and hyphens, such as 'my-sac'.")
    if not (isinstance(config_class, type) and issubclass(config_class, Config)):
        raise TypeError(f"config_class is {config_class!r}; pass a subclass of purerl.Config.")
    if (taken := ALGORITHMS.get(name := _spelt(name))) and is_built_in(taken):
        raise ValueError(f"name is {name!r}, which is a built-in algorithm; use another.")
    ALGORITHMS[name] = config_class


def find_algorithm(name: Any) -> type[Config]:
    """By "ppo", "PPO" or "PPOConfig"."""
    spelt = _spelt(name)
    if (found := ALGORITHMS.get(spelt) or ALGORITHMS.get(spelt.removesuffix("config"))) is None:
        raise ValueError(
            f"algorithm is {name!r}. {checks.suggest(name, ALGORITHMS)} If it is your own, import "
            "the module that registers it, or pass --import MODULE."
        )
    return found


def algorithm_name(cfg: Config) -> str | None:
    """None for a class that has not been registered."""
    return next((name for name, known in ALGORITHMS.items() if type(cfg) is known), None)


def is_built_in(config_class: type[Config]) -> bool:
    return config_class.__module__.startswith("purerl.")


def _spelt(name: Any) -> str:
    return str(name).strip().lower().replace("_", "-")


register_algorithm("a2c", A2CConfig)
register_algorithm("amp", AMPConfig)
register_algorithm("bc", BCConfig)
register_algorithm("crossq", CrossQConfig)
register_algorithm("ddpg", DDPGConfig)
register_algorithm("distill", DistillConfig)
register_algorithm("dqn", DQNConfig)
register_algorithm("fasttd3", FastTD3Config)
register_algorithm("flashsac", FlashSACConfig)
register_algorithm("gail", GAILConfig)
register_algorithm("ppo", PPOConfig)
register_algorithm("pqn", PQNConfig)
register_algorithm("sac", SACConfig)
register_algorithm("td3", TD3Config)
register_algorithm("tqc", TQCConfig)
