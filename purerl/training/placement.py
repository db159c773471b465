"""Where several runs go: a thread a core on a CPU, and one vmapped program on devices.

Each run, or lane, has a config, and these differ only in leaves.
"""

from typing import Any

import jax

from purerl.core.config import Config
from purerl.core.machine import usable_cores
from purerl.envs.checked_host import CheckedHost
from purerl.training import processes
from purerl.training.devices import row_count
from purerl.training.on_host import OnHost
from purerl.training.on_threads import OnThreads
from purerl.training.vmapped import Vmapped


def place(env: Any, cfgs: list[Config]) -> OnThreads | Vmapped | OnHost:
    if isinstance(env, CheckedHost):
        if processes.are_several():
            raise ValueError(
                f"env is {cfgs[0].env!r}, a simulator outside JAX, which trains in one process; "
                "leave out jax.distributed, and give each process a run of its own."
            )
        return OnHost(env, cfgs)
    is_one_cpu = jax.default_backend() == "cpu" and jax.device_count() == cfgs[0].num_devices == 1
    return (OnThreads if is_one_cpu else Vmapped)(env, cfgs)


def lanes_to_fill(cfg: Config) -> int | None:
    """How many runs keep this machine busy. None is as many as there are."""
    if jax.default_backend() != "cpu":
        return None
    return usable_cores() if jax.device_count() == 1 else row_count(cfg.num_devices)
