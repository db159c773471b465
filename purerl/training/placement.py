"""Where several runs go: a thread a core on a CPU, and one vmapped program on devices.

Each run, or lane, has a config, and these differ only in leaves.
"""

from typing import Any

import jax

from purerl.core.config import Config
from purerl.core.machine import usable_cores
from purerl.envs.checked_host import CheckedHost
from purerl.training.devices import device_rows
from purerl.training.on_host import OnHost
from purerl.training.on_threads import OnThreads
from purerl.training.vmapped import Vmapped


def place(env: Any, cfgs: list[Config]) -> OnThreads | Vmapped | OnHost:
    if isinstance(env, CheckedHost):
        return OnHost(env, cfgs)
    return (OnThreads if _is_on_one_cpu(cfgs[0]) else Vmapped)(env, cfgs)


def lanes_to_fill(cfg: Config) -> int | None:
    """How many runs keep this machine busy. None is as many as there are."""
    if jax.default_backend() != "cpu":
        return None
    return usable_cores() if _is_on_one_cpu(cfg) else len(device_rows(cfg))


def _is_on_one_cpu(cfg: Config) -> bool:
    return jax.default_backend() == "cpu" and jax.local_device_count() == cfg.num_devices == 1
