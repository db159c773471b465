"""One shard's share of a config, whose sizes are those of the whole run."""

import copy
from typing import TypeVar

from purerl.core.config import Config

C = TypeVar("C", bound=Config)

# By name, so that they hold for users' algorithms too.
_DIVIDED = "num_envs", "batch_size", "discriminator_batch_size"
# These are rounded up to whole iterations anyway, and come to as many as before.
_ROUNDED = "total_timesteps", "buffer_size", "learning_starts"


def share_of(cfg: C) -> C:
    if cfg.num_devices == 1:
        return cfg
    share = copy.copy(cfg)
    for name, size in _sizes(cfg, _DIVIDED + _ROUNDED).items():
        vars(share)[name] = -(-size // cfg.num_devices)
    return share


def check_shares(cfg: Config) -> None:
    for name, size in _sizes(cfg, _DIVIDED).items():
        if rest := size % cfg.num_devices:
            raise ValueError(
                f"{name} is {size:,}, which num_devices={cfg.num_devices} does not divide; "
                f"use a multiple, such as {size - rest + cfg.num_devices:,}."
            )


def _sizes(cfg: Config, names: tuple[str, ...]) -> dict[str, int]:
    return {name: vars(cfg)[name] for name in names if isinstance(vars(cfg).get(name), int)}
