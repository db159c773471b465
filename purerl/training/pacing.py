"""Advancing several seeds from the host, in slices short enough for a display and for Ctrl-C."""

import time
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np

from purerl.core import checks
from purerl.core.agent import Metrics, TrainState
from purerl.core.config import Config
from purerl.envs.registry import checked_env
from purerl.training.agents import fresh_state
from purerl.training.loop import RunState, TrainResult, log_points, make_train
from purerl.training.memory import check_replay_fits
from purerl.training.placement import MAX_LOGS_A_CALL, Paused, place, start_run
from purerl.training.progress import Progress
from purerl.training.stacking import join_logs

Callback = Callable[[RunState, Metrics], bool | None]

_SECONDS_A_SLICE = 1.5


class PacedSeeds:
    """Making one checks everything and compiles nothing. Use it in a `with`, which shows progress.

    Attributes:
        iteration: How far every seed has come.
        stopped: Whether the callback has asked to stop.
    """

    def __init__(self, cfg: Config, seeds: list[int], callback: Any, progress: bool) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback is {callback!r}; pass a function of (run_state, metrics).")
        make_train(cfg)
        self._cfg, self._env = cfg, checked_env(cfg.env, cfg.env_options)
        check_replay_fits(fresh_state.eval_shape(self._env.spec, cfg), len(seeds))
        self._seeds, self._callback, self._shown = (
            seeds,
            callback,
            checks.flag("progress", progress),
        )
        self._steps, self._log_points = cfg.num_envs * cfg.num_steps, log_points(cfg)
        self._history: list[Metrics] = []
        self._slice, self._compiled = 1, False
        self.iteration, self.stopped = 0, False

    def __enter__(self) -> Self:
        self.placed = place(self._env, self._cfg)
        self._progress = Progress(self._cfg.num_iterations * self._steps, self._shown)
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.close()
        self.placed.close()

    def shapes(self) -> Paused:
        """Of one seed."""
        return start_run.eval_shape(self._env, self._cfg, jax.eval_shape(jax.random.key, 0), None)

    def start(self, warm: list[TrainState | None]) -> None:
        self.placed.start([jax.random.key(np.uint32(seed)) for seed in self._seeds], warm)

    def restore(self, paused: Paused, history: Metrics) -> None:
        self.iteration = int(paused.run.state.iteration[0])
        self._history = [history] if history else []
        self.placed.restore(paused)

    @property
    def finished(self) -> bool:
        return self.stopped or self.iteration >= self._cfg.num_iterations

    def advance(self, limit: int) -> tuple[np.ndarray, Metrics]:
        """One slice, to iteration `limit` at most. Returns the log points in it, and their logs."""
        if not self._compiled:
            self.placed.compile()
            self._compiled = True
            self._progress.begin(self.iteration * self._steps)
        start = self.iteration
        ahead = self._log_points[self._log_points.searchsorted(start, "right") :]
        ahead = ahead[: 1 if self._callback else MAX_LOGS_A_CALL]
        stop = min(start + self._slice, limit, int(ahead[-1]))

        began = time.perf_counter()
        logs = self.placed.advance(start, stop)
        fitting = (stop - start) * _SECONDS_A_SLICE / (time.perf_counter() - began)
        # It grows by steps, since a warm-up is much quicker than what follows.
        self._slice, self.iteration = int(np.clip(fitting, 1, 16 * self._slice)), stop

        if len(reached := ahead[ahead <= stop]):
            self._history.append(logs)
        self._progress.show(stop * self._steps, self.latest().get("episode_return"))
        return reached, logs

    def call_back(self) -> None:
        """Call it after a slice that reached a log point."""
        if self._callback is not None:
            self.stopped = bool(self._callback(self.placed.copy().run, self.latest()))

    def latest(self) -> Metrics:
        return {name: x[:, -1] for logs in self._history[-1:] for name, x in logs.items()}

    def history(self) -> Metrics:
        return join_logs(self._history) if self._history else {}

    def result(self) -> TrainResult:
        return TrainResult(self.placed.finish().run.state, jax.device_put(self.history()))
