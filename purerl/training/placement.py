"""Where the runs of several seeds go: a thread a core on a CPU, one vmapped program elsewhere."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

from purerl.core.agent import Metrics
from purerl.core.config import Config
from purerl.envs.checked import CheckedEnv
from purerl.ops.keys import is_key
from purerl.training.loop import RunState, advance_run, init_run


class OnThreads:
    """One compiled run, called from several threads. `vmap` would keep small work on one core."""

    def __init__(self, env: CheckedEnv, cfg: Config, keys: list[jax.Array]) -> None:
        self._runs = [init_run(env, cfg, key, None) for key in keys]
        # Compiled here, or each thread would set about it.
        self._advance = partial(advance_run.lower(env, cfg, self._runs[0]).compile(), cfg)
        self._pool = ThreadPoolExecutor(_usable_cores())

    def advance(self) -> Metrics:
        def advance_one(index: int) -> Metrics:
            self._runs[index], metrics = self._advance(self._runs[index])
            return {name: np.asarray(value) for name, value in metrics.items()}

        return stack(list(self._pool.map(advance_one, range(len(self._runs)))))

    def runs(self) -> RunState:
        return jax.device_put(stack(self._runs))

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class Vmapped:
    """All seeds in one program, which is what fills an accelerator."""

    def __init__(self, env: CheckedEnv, cfg: Config, keys: list[jax.Array]) -> None:
        self._advance = partial(_advance_all, env, cfg)
        self._runs = _init_all(env, cfg, stack(keys))

    def advance(self) -> Metrics:
        self._runs, metrics = self._advance(self._runs)
        return jax.device_get(metrics)

    def runs(self) -> RunState:
        return self._runs

    def close(self) -> None:
        pass


def place(env: CheckedEnv, cfg: Config, keys: list[jax.Array]) -> OnThreads | Vmapped:
    return (OnThreads if jax.default_backend() == "cpu" else Vmapped)(env, cfg, keys)


def stack(trees: list[Any], axis: int = 0) -> Any:
    """On the host, where it compiles nothing."""

    def stack_leaves(*leaves: Any) -> Any:
        if not is_key(leaves[0]):
            return np.stack(leaves, axis)
        data = np.stack([jax.random.key_data(key) for key in leaves], axis)
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaves[0]))

    return jax.tree.map(stack_leaves, *trees)


@partial(jax.jit, static_argnums=0)
def _init_all(env: CheckedEnv, cfg: Config, keys: jax.Array) -> RunState:
    return jax.vmap(lambda key: init_run(env, cfg, key, None))(keys)


@partial(jax.jit, static_argnums=0)
def _advance_all(env: CheckedEnv, cfg: Config, runs: RunState) -> tuple[RunState, Metrics]:
    return jax.vmap(partial(advance_run, env, cfg))(runs)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
