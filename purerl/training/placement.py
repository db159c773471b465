"""Where several runs go: a thread a core on a CPU, and one vmapped program elsewhere.

Each run, or lane, has a config, and these differ only in leaves. `env` is None where their
`env_options` differ, and is then built inside the program.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.agent import Metrics, TrainState
from purerl.core.config import Config
from purerl.core.machine import usable_cores
from purerl.envs.checked import CheckedEnv
from purerl.envs.checked_host import CheckedHost
from purerl.envs.registry import checked_env
from purerl.ops.lanes import same_in_every_lane
from purerl.training.host_loop import HostRun, start_on_host
from purerl.training.loop import (
    Paused,
    empty_tally,
    init_run,
    iterate_until,
    next_log_point,
    report,
)
from purerl.training.stacking import join_logs, stack, stack_metrics, unstack

# A call costs about a millisecond, so it may pass several log points: at most this many.
MAX_LOGS_A_CALL = 128

# Seeds that share a core take this many turns, so that no core waits long for the last of them.
_TURNS = 6

# Each thread has a core of its own, so splitting a kernel over threads only adds waiting.
ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


class OnThreads:
    """One compiled run, called from several threads. `vmap` would keep small work on one core."""

    def __init__(self, env: CheckedEnv | None, cfgs: list[Config]) -> None:
        self._env, self._cfgs = env, cfgs
        self._pool = ThreadPoolExecutor(usable_cores())

    def start(self, keys: list[jax.Array], warm: list[TrainState | None]) -> None:
        lanes = zip(self._cfgs, keys, warm, strict=True)
        self._runs = [start_run(self._env, *lane) for lane in lanes]

    def restore(self, paused: Paused) -> None:
        self._runs = unstack(paused)

    def compile(self) -> None:
        """Here, or each thread would set about it."""
        program = _advance_on_one_core if len(self._runs) >= usable_cores() else _advance_one
        lowered = program.lower(self._env, self._cfgs[0], self._runs[0], np.int32(0))
        self._advance = lowered.compile()

    def advance(self, start: int, stop: int) -> Metrics:
        """From one iteration to another. The metrics are `[lane, log point]`."""
        x64 = jax.enable_x64.value  # As a context, it holds in this thread alone.

        def take_turn(index: int, stop: np.int32, earlier: list[Future[Metrics]]) -> Metrics:
            for turn in earlier:
                turn.result()
            with jax.enable_x64(x64):
                cfg, paused = self._cfgs[index], self._runs[index]
                self._runs[index], logs, count = self._advance(cfg, paused, stop)
            return _first(count, logs)

        count = _TURNS if len(self._runs) > usable_cores() else 1
        turns: list[list[Future[Metrics]]] = [[] for _ in self._runs]
        for end in np.unique(np.linspace(start, stop, count + 1).round().astype(np.int32))[1:]:
            for index, own in enumerate(turns):
                own.append(self._pool.submit(take_turn, index, end, own[-1:]))
        by_seed = [join_logs([turn.result() for turn in own]) for own in turns]
        return jax.tree.map(lambda *logs: np.stack(logs), *by_seed)

    def copy(self, select: Callable[[Paused], Any]) -> Any:
        """A part of the runs, with a lane axis. Advancing overwrites the runs themselves."""
        return stack([select(paused) for paused in self._runs])

    def finish(self) -> Paused:
        """All of the runs, which will not advance again."""
        return stack(self._runs, consume=True)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class Vmapped:
    """All seeds in one program, which is what fills an accelerator."""

    def __init__(self, env: CheckedEnv | None, cfgs: list[Config]) -> None:
        self._env, self._cfg = env, cfgs[0]
        if any(cfg is not cfgs[0] for cfg in cfgs):
            self._cfg = jax.tree.map(lambda *leaves: np.stack(leaves), *cfgs)

    def start(self, keys: list[jax.Array], warm: list[TrainState | None]) -> None:
        self._runs = _start_all(self._env, self._cfg, stack(keys), stack(warm))

    def restore(self, paused: Paused) -> None:
        self._runs = jax.device_put(paused, may_alias=False)

    def compile(self) -> None:
        compiled = _advance_all.lower(self._env, self._cfg, self._runs, np.int32(0)).compile()
        self._advance = partial(compiled, self._cfg)

    def advance(self, start: int, stop: int) -> Metrics:
        self._runs, logs, count = self._advance(self._runs, np.int32(stop))
        return _first(np.asarray(count)[0], logs)

    def copy(self, select: Callable[[Paused], Any]) -> Any:
        return jax.device_put(select(self._runs), may_alias=False)

    def finish(self) -> Paused:
        return self._runs

    def close(self) -> None:
        pass


class OnHost:
    """One run, since a simulator outside JAX holds the episodes of only one."""

    def __init__(self, host: CheckedHost, cfgs: list[Config]) -> None:
        self._host, (self._cfg,) = host, cfgs

    def start(self, keys: list[jax.Array], warm: list[TrainState | None]) -> None:
        self._run = HostRun(self._cfg, start_on_host(self._host, self._cfg, keys[0], warm[0]))

    def restore(self, paused: Paused) -> None:
        self._run = HostRun(self._cfg, unstack(paused)[0])

    def compile(self) -> None:
        self._run.compile()

    def advance(self, start: int, stop: int) -> Metrics:
        try:
            self._run.advance(stop)
        except BaseException as error:
            if any(x.is_deleted() for x in jax.tree.leaves(self._run.paused)):
                raise  # The update itself failed, after it had taken the run.
            raise CutShort(error, self._run.iteration, self._take_logs()) from None
        return self._take_logs()

    def copy(self, select: Callable[[Paused], Any]) -> Any:
        return stack([select(self._run.paused)])

    def finish(self) -> Paused:
        return stack([self._run.paused], consume=True)

    def close(self) -> None:
        pass

    def _take_logs(self) -> Any:
        logs, self._run.logs = self._run.logs, []
        return {name: x[None] for name, x in stack_metrics(logs).items()} if logs else {}


class CutShort(Exception):
    """Its arguments: an error that left the run whole, the iteration reached, and the metrics."""


def place(env: Any, cfgs: list[Config]) -> OnThreads | Vmapped | OnHost:
    if isinstance(env, CheckedHost):
        return OnHost(env, cfgs)
    return (OnThreads if jax.default_backend() == "cpu" else Vmapped)(env, cfgs)


def lanes_to_fill() -> int | None:
    """How many runs keep this machine busy. None is as many as there are."""
    return usable_cores() if jax.default_backend() == "cpu" else None


@partial(jax.jit, static_argnums=0)
def start_run(
    env: CheckedEnv | None, cfg: Config, key: jax.Array, warm: TrainState | None
) -> Paused:
    env = env or checked_env(cfg.env, cfg.env_options)
    run = init_run(env, cfg, key, warm)
    return Paused(run, empty_tally(env, cfg, run))


def _advance(
    shared_env: CheckedEnv | None, cfg: Config, paused: Paused, stop: jax.Array
) -> tuple[Paused, Metrics, jax.Array]:
    """`stop` is traced, so that where a run pauses changes neither its program nor its numbers.

    It also returns the logs of the points that it reached, and how many those are.
    """
    env = shared_env or checked_env(cfg.env, cfg.env_options)
    run, tally = paused
    clock = same_in_every_lane(run.state.iteration)
    run = run.replace(state=run.state.replace(iteration=clock))
    nothing = jax.tree.map(jnp.zeros_like, report.eval_shape(env, cfg, run, tally)[1])

    def leg(loop: tuple[Paused, Metrics, jax.Array]) -> tuple[Paused, Metrics, jax.Array]:
        (run, tally), logs, count = loop
        point = next_log_point(cfg, run.state.iteration)
        run, tally = iterate_until(env, cfg, run, tally, jnp.minimum(point, stop))
        reached = point <= stop
        episodes, metrics = jax.lax.cond(
            reached, lambda: report(env, cfg, run, tally), lambda: (run.episodes, nothing)
        )
        tally = jax.tree.map(lambda x: jnp.where(reached, 0, x), tally)
        logs = {name: log.at[count].set(metrics[name]) for name, log in logs.items()}
        return Paused(run.replace(episodes=episodes), tally), logs, count + reached

    logs = {name: jnp.zeros(MAX_LOGS_A_CALL, x.dtype) for name, x in nothing.items()}
    start = Paused(run, tally), logs, jnp.int32(0)
    return jax.lax.while_loop(lambda loop: loop[0].run.state.iteration < stop, leg, start)


_advance_one = jax.jit(_advance, static_argnums=0, donate_argnums=2)
_advance_on_one_core = jax.jit(
    _advance, static_argnums=0, donate_argnums=2, compiler_options=ONE_CORE
)


@partial(jax.jit, static_argnums=0)
def _start_all(env: CheckedEnv | None, cfg: Config, keys: jax.Array, warm: Any) -> Paused:
    return jax.vmap(partial(start_run, env), (_lane_axis(cfg), 0, 0))(cfg, keys, warm)


@partial(jax.jit, static_argnums=0, donate_argnums=2)
def _advance_all(env: CheckedEnv | None, cfg: Config, runs: Paused, stop: jax.Array) -> Any:
    return jax.vmap(partial(_advance, env), (_lane_axis(cfg), 0, None))(cfg, runs, stop)


def _lane_axis(cfg: Config) -> int | None:
    return 0 if np.ndim(cfg.gamma) else None


def _first(count: Any, logs: Metrics) -> Metrics:
    return jax.tree.map(lambda values: np.asarray(values)[..., : int(count)], logs)
