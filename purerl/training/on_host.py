"""A run on a simulator outside JAX, behind the same calls as the other placements."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from purerl.core.agent import Metrics, TrainState
from purerl.core.config import Config
from purerl.envs.checked_host import CheckedHost
from purerl.training.host_loop import HostRun, start_on_host
from purerl.training.loop import Paused
from purerl.training.stacking import stack, stack_metrics, unstack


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
