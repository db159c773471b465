"""Where runs go: a thread a core on a CPU, one vmapped program on devices, or a simulator.

Each run, or lane, has a config, and these differ only in leaves.
"""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import jax
import numpy as np

from purerl.core import machine
from purerl.core.agent import Metrics, TrainState
from purerl.core.config import Config
from purerl.core.machine import usable_cores
from purerl.envs.contract import CheckedEnv
from purerl.envs.hosts.contract import CheckedHost
from purerl.fast.compiling import cpu_options
from purerl.fast.packing import size_in_bytes
from purerl.training.host_loop import HostRun, start_on_host
from purerl.training.loop import Paused, advance_until, start_seed
from purerl.training.parallel.devices import device_rows
from purerl.training.parallel.stacking import join_logs, stack, stack_metrics, unstack
from purerl.training.parallel.vmapped import Vmapped
from purerl.training.programs import Program, program

# Seeds that share a core take this many turns, so that no core waits long for the last of them.
_TURNS = 6


class Placement(Protocol):
    """Holds the runs, and takes them to the iterations that the driver names.

    Attributes:
        seconds_moving: What the last `advance` spent on bringing runs to their devices.
    """

    seconds_moving: float

    def start(self, seeds: np.ndarray, warm: list[TrainState | None]) -> None: ...

    def restore(self, paused: Paused) -> None: ...

    def compile(self) -> None: ...

    def advance(self, start: int, stop: int) -> Metrics:
        """From one iteration to another. The metrics are `[lane, log point]`."""

    def copy(self, select: Callable[[Paused], Any]) -> Any:
        """A part of the runs, with a lane axis. Advancing overwrites the runs themselves."""

    def finish(self) -> Paused:
        """All of the runs, which will not advance again."""

    def close(self) -> None: ...


def place(env: Any, cfgs: list[Config]) -> Placement:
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


class OnThreads:
    """One compiled run, called from several threads. `vmap` would keep small work on one core."""

    seconds_moving = 0.0

    def __init__(self, env: CheckedEnv | None, cfgs: list[Config]) -> None:
        self._env, self._cfgs = env, cfgs
        self._pool = ThreadPoolExecutor(1)  # Until the program says how many fit.
        self._compiling: Future[jax.stages.Compiled] | None = None

    def start(self, seeds: np.ndarray, warm: list[TrainState | None]) -> None:
        lanes = list(zip(self._cfgs, seeds, warm, strict=True))
        start = _for_cpu(start_seed, self._cfgs[0].quick_compile)
        # The loop compiles on another core meanwhile.
        lowered = self._lower(start.eval_shape(self._env, *lanes[0]))
        self._compiling = self._pool.submit(lowered.compile)
        self._runs = [start(self._env, *lane) for lane in lanes]

    def restore(self, paused: Paused) -> None:
        self._runs = unstack(paused)

    def compile(self) -> None:
        """Here, or each thread would set about it."""
        begun = self._compiling
        self._advance = begun.result() if begun else self._lower(self._runs[0]).compile()
        if len(self._runs) > 1:  # Asking a program for its size takes tenths of a second.
            self._pool.shutdown()
            self._pool = ThreadPoolExecutor(min(usable_cores(), self._fitting_at_once()))

    def advance(self, start: int, stop: int) -> Metrics:
        x64 = jax.enable_x64.value  # As a context, it holds in this thread alone.

        def take_turn(index: int, stop: np.int32, earlier: list[Future[Metrics]]) -> Metrics:
            for turn in earlier:
                turn.result()
            with jax.enable_x64(x64):
                cfg, paused = self._cfgs[index], self._runs[index]
                self._runs[index], logs = self._advance(cfg, paused, stop)
            return logs.on_host()

        count = _TURNS if len(self._runs) > usable_cores() else 1
        turns: list[list[Future[Metrics]]] = [[] for _ in self._runs]
        for end in np.unique(np.linspace(start, stop, count + 1).round().astype(np.int32))[1:]:
            for index, own in enumerate(turns):
                own.append(self._pool.submit(take_turn, index, end, own[-1:]))
        by_seed = [join_logs([turn.result() for turn in own]) for own in turns]
        return jax.tree.map(lambda *logs: np.stack(logs), *by_seed)

    def copy(self, select: Callable[[Paused], Any]) -> Any:
        return stack([select(paused) for paused in self._runs])

    def finish(self) -> Paused:
        return stack(self._runs, consume=True)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _lower(self, paused: Paused) -> jax.stages.Lowered:
        fills_cores = len(self._cfgs) >= usable_cores()
        advance = _for_cpu(advance_until, self._cfgs[0].quick_compile, fills_cores)
        return advance.lower(self._env, self._cfgs[0], paused, np.int32(0))

    def _fitting_at_once(self) -> int:
        free = machine.usable_device_memory() - size_in_bytes(self._runs)
        return max(free // max(machine.working_bytes(self._advance), 1), 1)


@functools.cache
def _for_cpu(function: Callable[..., Any], quick: bool, one_core: bool = False) -> Program:
    options = cpu_options(quick=quick, one_core=one_core)
    donated = (2,) if function is advance_until else ()
    return program(static_argnums=0, donate_argnums=donated, compiler_options=options)(function)


class OnHost:
    """One run, since a simulator outside JAX holds the episodes of only one."""

    seconds_moving = 0.0

    def __init__(self, host: CheckedHost, cfgs: list[Config]) -> None:
        self._host, (self._cfg,) = host, cfgs
        self._held = contextlib.ExitStack()

    def start(self, seeds: np.ndarray, warm: list[TrainState | None]) -> None:
        key = jax.random.key(seeds[0])
        self._hold(start_on_host(self._host, self._cfg, key, warm[0]))

    def restore(self, paused: Paused) -> None:
        self._hold(unstack(paused)[0])

    def compile(self) -> None:
        self._run.compile()

    def advance(self, start: int, stop: int) -> Metrics:
        try:
            self._run.advance(stop)
        except BaseException as error:
            if self._run.is_lost():
                raise
            raise CutShort(error, self._run.iteration, self._take_logs()) from None
        return self._take_logs()

    def copy(self, select: Callable[[Paused], Any]) -> Any:
        return stack([select(self._run.paused)])

    def finish(self) -> Paused:
        return stack([self._run.paused], consume=True)

    def close(self) -> None:
        self._held.close()

    def _hold(self, paused: Paused) -> None:
        self._run = HostRun(self._cfg, paused)
        self._run.hold()
        self._held.callback(self._run.release)

    def _take_logs(self) -> Any:
        logs, self._run.logs = self._run.logs, []
        return {name: x[None] for name, x in stack_metrics(logs).items()} if logs else {}


class CutShort(Exception):
    """Its arguments: an error that left the run whole, the iteration reached, and the metrics."""
