"""The devices as a grid: a row for each run that they hold at once, and a column for each shard.

Runs that are not sharded use only this process's devices.
"""

import copy
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from purerl.core.config import COUNTS_OF_STEPS, Config
from purerl.ops.shards import SHARDS
from purerl.training.parallel.processes import Processes

LANES = "purerl_lanes"


C = TypeVar("C", bound=Config)

# By name, so that they hold for users' algorithms too.
_DIVIDED = "num_envs", "batch_size", "discriminator_batch_size"


def mesh_for_lanes(cfg: Config, lanes: int) -> Mesh:
    """Several processes use every row, since each must have a part in the program."""
    rows = device_rows(cfg)
    return Mesh(rows if Processes.of(cfg).is_joint else rows[:lanes], (LANES, SHARDS))


def mesh_for_one_run(cfg: Config) -> Mesh:
    """The first row that has a device of this process."""
    row = next(row for row in device_rows(cfg) if set(row) & set(jax.local_devices()))
    return Mesh(row[None], (LANES, SHARDS))


def check_devices(cfg: Config) -> None:
    if cfg.num_devices > 1:
        device_rows(cfg)


def device_rows(cfg: Config) -> np.ndarray:
    shards, is_joint, own = cfg.num_devices, Processes.of(cfg).is_joint, jax.local_device_count()
    default = jax.config.values["jax_default_device"]
    devices = jax.devices() if is_joint else sorted(jax.local_devices(), key=lambda x: x != default)
    if shards > len(devices):
        virtual = f", or set JAX_NUM_CPU_DEVICES={shards} before JAX starts"
        raise ValueError(
            f"num_devices is {shards}, and JAX has {len(devices)}; "
            f"lower it{virtual if devices[0].platform == 'cpu' else ''}."
        )
    if is_joint and (len(devices) % shards or max(own, shards) % min(own, shards)):
        raise ValueError(
            f"num_devices is {shards}, and {jax.process_count()} processes have {own} each; use a "
            f"divisor of {own}, or a multiple of it that divides {len(devices)}."
        )
    return np.array(devices[: len(devices) // shards * shards]).reshape(-1, shards)


def share_of(cfg: C) -> C:
    if cfg.num_devices == 1:
        return cfg
    share = copy.copy(cfg)
    for name, size in _sizes(cfg, _DIVIDED + COUNTS_OF_STEPS).items():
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
