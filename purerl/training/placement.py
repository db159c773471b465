"""Where the runs of several seeds go: a thread a core on a CPU, one vmapped program elsewhere."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.agent import Metrics
from purerl.core.config import Config
from purerl.envs.checked import CheckedEnv
from purerl.training.loop import RunState, advance_run, init_run
from purerl.training.stacking import stack

# A call costs about a millisecond, so it runs several log points: at most this many.
MAX_LOGS_A_CALL = 128

_TURNS = 6

# Each thread has a core of its own, so splitting a kernel over threads only adds waiting.
_ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


class OnThreads:
    """One compiled run, called from several threads. `vmap` would keep small work on one core."""

    def __init__(self, env: CheckedEnv, cfg: Config, keys: list[jax.Array]) -> None:
        cores = _usable_cores()
        self._runs = [init_run(env, cfg, key, None) for key in keys]
        program = _advance_on_one_core if len(keys) >= cores else _advance_one
        # Compiled here, or each thread would set about it.
        self._advance = partial(program.lower(env, cfg, self._runs[0], 1).compile(), cfg)
        self._pool = ThreadPoolExecutor(cores)

    def advance(self, logs: int) -> Metrics:
        """Run that many log points. The metrics are `[seed, log point]`."""

        x64 = jax.enable_x64.value  # As a context, it holds in this thread alone.

        def advance_one(index: int, logs: int, earlier: list[Future[Metrics]]) -> Metrics:
            for piece in earlier:
                piece.result()
            with jax.enable_x64(x64):
                self._runs[index], metrics = self._advance(self._runs[index], logs)
            return _first(logs, metrics)

        # The seeds take short turns, so that no core waits long for the last of them.
        pieces: list[list[Future[Metrics]]] = [[] for _ in self._runs]
        for turn in np.array_split(range(logs), min(logs, _TURNS)):
            for index, own in enumerate(pieces):
                own.append(self._pool.submit(advance_one, index, len(turn), own[-1:]))
        by_seed = [join([piece.result() for piece in own]) for own in pieces]
        return jax.tree.map(lambda *logs: np.stack(logs), *by_seed)

    def runs(self) -> RunState:
        """A copy, since advancing overwrites the runs in place."""
        return stack(self._runs)

    def finish(self) -> RunState:
        """The runs themselves, which cannot advance after this."""
        return stack(self._runs, consume=True)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class Vmapped:
    """All seeds in one program, which is what fills an accelerator."""

    def __init__(self, env: CheckedEnv, cfg: Config, keys: list[jax.Array]) -> None:
        self._runs = _init_all(env, cfg, stack(keys))
        self._advance = partial(_advance_all.lower(env, cfg, self._runs, 1).compile(), cfg)

    def advance(self, logs: int) -> Metrics:
        self._runs, metrics = self._advance(self._runs, logs)
        return _first(logs, metrics)

    def runs(self) -> RunState:
        return jax.device_put(self._runs, may_alias=False)

    def finish(self) -> RunState:
        return self._runs

    def close(self) -> None:
        pass


def place(env: CheckedEnv, cfg: Config, keys: list[jax.Array]) -> OnThreads | Vmapped:
    return (OnThreads if jax.default_backend() == "cpu" else Vmapped)(env, cfg, keys)


def join(parts: list[Metrics]) -> Metrics:
    """Successive log points, which are the last axis."""
    return jax.tree.map(lambda *logs: np.concatenate(logs, axis=-1), *parts)


def _advance(env: CheckedEnv, cfg: Config, run: RunState, logs: Any) -> tuple[RunState, Metrics]:
    """`logs` is traced, so that one program serves any number. Later entries are zero."""

    def advance(index: jax.Array, loop: tuple[RunState, Metrics]) -> tuple[RunState, Metrics]:
        run, metrics = advance_run(env, cfg, loop[0])
        return run, jax.tree.map(lambda log, x: log.at[index].set(x), loop[1], metrics)

    shapes = advance_run.eval_shape(env, cfg, run)[1]
    empty = {name: jnp.zeros(MAX_LOGS_A_CALL, x.dtype) for name, x in shapes.items()}
    return jax.lax.fori_loop(0, logs, advance, (run, empty))


_advance_one = jax.jit(_advance, static_argnums=0, donate_argnums=2)
_advance_on_one_core = jax.jit(
    _advance, static_argnums=0, donate_argnums=2, compiler_options=_ONE_CORE
)


@partial(jax.jit, static_argnums=0)
def _init_all(env: CheckedEnv, cfg: Config, keys: jax.Array) -> RunState:
    return jax.vmap(lambda key: init_run(env, cfg, key, None))(keys)


@partial(jax.jit, static_argnums=0, donate_argnums=2)
def _advance_all(
    env: CheckedEnv, cfg: Config, runs: RunState, logs: Any
) -> tuple[RunState, Metrics]:
    return jax.vmap(lambda run: _advance(env, cfg, run, logs))(runs)


def _first(logs: int, metrics: Metrics) -> Metrics:
    return jax.tree.map(lambda values: np.asarray(values)[..., :logs], metrics)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
