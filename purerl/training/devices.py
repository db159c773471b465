"""The devices as a grid: a row for each run that they hold at once, and a column for each shard."""

import jax
import numpy as np
from jax.sharding import Mesh

from purerl.core.config import Config
from purerl.ops.shards import SHARDS
from purerl.training import processes

LANES = "purerl_lanes"


def mesh_for_lanes(shards: int, lanes: int) -> Mesh:
    """Several processes use every row, since each must have a part in the program."""
    rows = _rows(shards)
    return Mesh(rows if processes.are_several() else rows[:lanes], (LANES, SHARDS))


def mesh_for_one_run(shards: int) -> Mesh:
    """The first row that has a device of this process."""
    row = next(row for row in _rows(shards) if jax.local_devices()[0] in row)
    return Mesh(row[None], (LANES, SHARDS))


def row_count(shards: int) -> int:
    return len(_rows(shards))


def check_devices(cfg: Config) -> None:
    if cfg.num_devices > 1:
        _rows(cfg.num_devices)


def _rows(shards: int) -> np.ndarray:
    devices, own = jax.devices(), jax.local_device_count()
    if shards > len(devices):
        virtual = f", or set JAX_NUM_CPU_DEVICES={shards} before JAX starts"
        raise ValueError(
            f"num_devices is {shards}, and JAX has {len(devices)}; "
            f"lower it{virtual if devices[0].platform == 'cpu' else ''}."
        )
    if processes.are_several() and (len(devices) % shards or max(own, shards) % min(own, shards)):
        raise ValueError(
            f"num_devices is {shards}, and {jax.process_count()} processes have {own} each; use a "
            f"divisor of {own}, or a multiple of it that divides {len(devices)}."
        )
    return np.array(devices[: len(devices) // shards * shards]).reshape(-1, shards)
