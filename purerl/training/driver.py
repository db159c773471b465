"""The one driver of `train_seeds`, `run` and `sweep`, wherever their runs are placed.

It advances them from the host, in slices short enough for a display and for Ctrl-C.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from purerl.core import checks
from purerl.core.agent import Metrics, TrainState
from purerl.core.config import Config
from purerl.core.schedules import OPTIONS
from purerl.envs.hosts.contract import CheckedHost
from purerl.envs.hosts.live import is_host
from purerl.envs.registry import env_of, jax_env_of
from purerl.fast.packing import size_in_bytes
from purerl.fast.switch import is_eager, uses_tricks
from purerl.ops.metrics import with_blanks_as_nan
from purerl.training.host_loop import report_shapes, start_on_host
from purerl.training.loop import MAX_LOGS_A_CALL, Paused, RunState, log_points, report, start_run
from purerl.training.memory_checks import check_replay_fits, check_room, largest_settings
from purerl.training.parallel.placement import CutShort, place
from purerl.training.parallel.processes import Processes
from purerl.training.parallel.sharding import with_shard_axis
from purerl.training.parallel.stacking import join_logs
from purerl.training.reporting import Alarms, Progress, check_largest_rewards
from purerl.training.scheduled_agent import fresh_state
from purerl.training.train import train_for_any_machine

Callback = Callable[[RunState, Metrics], Any]

_SECONDS_A_SLICE = 1.5


class History(NamedTuple):
    """Log points: the exact steps of each, and the metrics as `[lane, log point]`."""

    steps: np.ndarray
    metrics: dict[str, Any]

    def with_metrics(self, names: Iterable[str]) -> "History":
        """NaN for those that it lacks."""
        nothing = np.full_like(self.metrics["timesteps"], np.nan)
        return History(self.steps, {name: self.metrics.get(name, nothing) for name in names})


class Driver:
    """A lane for each seed of each config, in that order.

    The configs differ only in leaves, and in those of `env_options` only with `trace_options`.
    Making one checks everything and compiles nothing. Use it in a `with`.

    Attributes:
        processes: The processes that share the runs.
        iteration: How far every lane has come.
        stopped: Whether the callback has asked to stop.
        score, eval_score: See `score_names`.
        failure: What a simulator outside JAX raised. The run is whole, and goes no further.
    """

    def __init__(
        self,
        cfgs: list[Config],
        seeds: list[int],
        callback: Any,
        progress: bool,
        *,
        trace_options: bool = False,
    ) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback is {callback!r}; pass a function of (run_state, metrics).")
        if is_eager() and not uses_tricks():
            raise ValueError(
                "train_seeds, run and sweep always compile, and purerl.debugging() has turned that "
                "off; call make_train(cfg)(key), or use purerl.debugging(jit=True)."
            )
        cfgs = [cfg._pinned() for cfg in cfgs]
        self._cfg = cfg = cfgs[0]
        self._cfgs, self._seeds = [cfg for cfg in cfgs for _ in seeds], seeds * len(cfgs)
        self.processes = Processes.of(cfg)
        self.processes.check_same(
            vars(cfg) | {"seeds": seeds, "callback is None": callback is None}
        )
        self.processes.together(lambda: train_for_any_machine(cfg))
        self._env = env_of(cfg)
        self.check_memory(copied=callback is not None)
        self.score, self.eval_score = score_names(cfg)

        self._callback, self._log_points = callback, log_points(cfg)
        self._trace_options = trace_options
        self._steps = cfg.num_envs * cfg.num_steps
        is_shown = checks.flag("progress", progress) and self.processes.is_leader
        self._progress = Progress(cfg.num_iterations * self._steps, is_shown)
        self._history: list[History] = []
        self._slice, self._compiled, self._alarms = 1, False, Alarms()
        self.iteration, self.stopped = 0, False
        self.failure: BaseException | None = None

    def __enter__(self) -> Self:
        self.placed = place(None if self._trace_options else self._env, self._cfgs)
        return self

    def __exit__(self, error_type: Any, *_: object) -> None:
        self._progress.close()
        self.placed.close()
        if self.failure is not None and error_type is None:
            raise self.failure

    @property
    def steps(self) -> int:
        return self.iteration * self._steps

    @property
    def finished(self) -> bool:
        return self.stopped or bool(self.failure) or self.iteration >= self._cfg.num_iterations

    def check_memory(self, *, copied: bool) -> None:
        fresh = fresh_state.eval_shape(self._env.spec, self._cfg)
        devices = 1 if isinstance(self._env, CheckedHost) else None  # Those cannot form groups.
        runs, logs = len(self._seeds), min(self._cfg.num_logs, self._cfg.num_iterations)

        def check() -> None:
            check_replay_fits(fresh, runs, copied=copied, devices=devices)
            paused, metrics = self.shapes()
            each = (1 + copied) * size_in_bytes(paused) + logs * size_in_bytes(metrics)
            seeds = {"the number of seeds": runs} if runs > 1 else {}
            check_room(runs * each, seeds | largest_settings(self._cfg), devices)

        self.processes.together(check)

    def shapes(self) -> tuple[Paused, Metrics]:
        """Of one lane, and of its metrics at a log point."""
        key = jax.eval_shape(jax.random.key, 0)
        if isinstance(self._env, CheckedHost):
            paused = start_on_host.eval_shape(self._env, self._cfg, key, None)
            return paused, report_shapes(self._cfg, paused)
        paused = start_run.eval_shape(self._env, self._cfg, key, None)
        metrics = report.eval_shape(self._env, self._cfg, *paused)[1]
        return with_shard_axis(paused, self._cfg.num_devices), metrics

    def start(self, warm: Sequence[TrainState | None] = ()) -> None:
        self._progress.compiling()
        self.placed.start(np.array(self._seeds, np.uint32), list(warm) or [None] * len(self._seeds))

    def restore(self, paused: Paused, history: History) -> None:
        self.iteration = int(paused.run.state.iteration[0])
        self._history = [history] if len(history.steps) else []
        self.placed.restore(paused)

    def compile(self) -> None:
        if not self._compiled:
            self._progress.compiling()
            self.placed.compile()
            self._compiled = True
            self._progress.begin(self.steps)

    def advance(self, limit: int, *, pause_at_log: bool) -> History | None:
        """One slice, to iteration `limit` at most. Returns its log points, if it reached any."""
        self.compile()
        start = self.iteration
        ahead = self._log_points[self._log_points.searchsorted(start, "right") :]
        ahead = ahead[: 1 if pause_at_log else MAX_LOGS_A_CALL]
        stop = min(start + self._slice, limit, int(ahead[-1]))

        began = time.perf_counter()
        try:
            metrics = self.placed.advance(start, stop)
        except CutShort as cut:
            self.failure, stop, metrics = cut.args
        seconds = max(_SECONDS_A_SLICE, 10 * self.placed.seconds_moving)
        fitting = (stop - start) * seconds / (time.perf_counter() - began)
        # It grows by steps, since a warm-up is much quicker than what follows.
        self._slice = self.processes.highest(int(np.clip(fitting, 1, min(16 * self._slice, 2**30))))
        self.iteration = stop

        logs = History(ahead[ahead <= stop] * self._steps, with_blanks_as_nan(metrics))
        if len(logs.steps):
            self._alarms.check(logs.metrics)
            logs = self._record(logs)
        if stop >= self._cfg.num_iterations:
            check_largest_rewards(np.asarray(self.placed.copy(lambda x: x.run.largest_rewards)))
        self._progress.show(self.steps, self.latest().get("episode_return"))
        return logs if len(logs.steps) else None

    def call_back(self) -> None:
        """Call it after a slice that paused at a log point."""
        if self._callback is not None and self.failure is None:
            run_state = self.placed.copy(lambda paused: paused.run)
            stops = self.processes.together(
                lambda: _stops(self._callback(run_state, self.latest()))
            )
            self.stopped = bool(self.processes.highest(stops))

    def latest(self) -> Metrics:
        return {name: x[:, -1] for logs in self._history[-1:] for name, x in logs.metrics.items()}

    def changed_task(self) -> np.ndarray:
        """For each lane, whether a curriculum has moved between the last two log points."""
        has_levels = getattr(self._env, "level_dtype", None) is not None
        names = [x for x in self.latest() if x.startswith(OPTIONS)] + ["env/level"] * has_levels
        moves = []
        if names and self._history:
            metrics = join_logs(self._history[-2:]).metrics
            moves = [np.diff(metrics[name][:, -2:]).any(1) for name in names]
        return np.any([np.zeros(len(self._seeds), bool), *moves], axis=0)

    def history(self) -> History:
        if self._history:
            return join_logs(self._history)
        nothing = np.zeros((len(self._seeds), 0), np.float32)
        return History(np.zeros(0, np.int64), dict.fromkeys(self.shapes()[1], nothing))

    def _record(self, logs: History) -> History:
        """A simulator's own metrics come and go, and every part of the history has them all."""
        known = self.latest().keys() or logs.metrics.keys()
        if not logs.metrics.keys() <= known:
            known = (self.latest() | logs.metrics).keys()
            self._history = [self.history().with_metrics(known)]
        self._history.append(logs.with_metrics(known))
        return self._history[-1]


def score_names(cfg: Config) -> tuple[str, str | None]:
    """The metrics by which policies compare: in training, and in any evaluation."""
    own = None if is_host(cfg.env) else jax_env_of(cfg).score
    training = "episode_return" if own is None else f"env/final/{own}"
    return training, f"eval_{own or 'return'}" if cfg.eval_episodes else None


def _stops(answer: Any) -> bool:
    """Only True does: a callback may end in a call that returns anything, as a logger's does."""
    if not (isinstance(answer, bool) or (checks.is_array(answer) and answer.dtype == bool)):
        return False
    if np.size(answer) != 1:
        raise ValueError(
            f"callback returns flags of shape {np.shape(answer)}; return one, as from .all()."
        )
    return bool(answer)
