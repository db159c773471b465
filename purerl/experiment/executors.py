"""Training a sweep's points elsewhere: a task for each, whose result comes back to be saved."""

import contextlib
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import jax

from purerl.core.config import Config
from purerl.experiment.compilation_cache import compilation_cache
from purerl.experiment.grids import Point
from purerl.experiment.points import many_envs, steps_in, to_the_end
from purerl.experiment.snapshots import Snapshot
from purerl.training.pacing import PacedSeeds
from purerl.training.progress import Progress
from purerl.training.seeds import takes_turns

_SECONDS_A_LOOK = 0.2


def check_executor(executor: Any) -> None:
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise TypeError(
            f"executor is {executor!r}; pass an object with submit(function, *args), "
            "such as purerl.RayExecutor(address)."
        )
    if (pool := getattr(executor, "_mp_context", None)) and pool.get_start_method() == "fork":
        raise ValueError(
            "executor forks its workers, in which JAX hangs; "
            "give it mp_context=multiprocessing.get_context('spawn')."
        )


def train_elsewhere(
    executor: Any, groups: list[list[Point]], seeds: list[int], shown: bool
) -> Iterator[tuple[Point, list[Snapshot]]]:
    """The points as they finish. Those that fail are reported last, so that they cost no other."""
    total, done = sum(steps_in(point.cfg) for group in groups for point in group), 0
    waiting: deque[tuple[Point, Any]] = deque()
    failures: dict[str, Exception] = {}
    with contextlib.closing(Progress(total, shown)) as progress, _cancelled_at_exit(waiting):
        for group in groups:
            options = seeds, many_envs(group), jax.enable_x64.value
            for point in group:
                waiting.append((point, executor.submit(_train_point, point.cfg, *options)))
        if waiting:
            progress.compiling()
            progress.begin(0)
        for point, future in _as_finished(waiting):
            try:
                snapshots = future.result()
            except Exception as error:
                failures[point.label] = error
                continue
            yield point, snapshots
            done += steps_in(point.cfg)
            progress.show(done, snapshots[0].history.metrics["episode_return"][:, -1])
    for label, cause in failures.items():
        raise ChildProcessError(
            f"{len(failures)} of the points failed. With a directory the others are saved, and the "
            f"same sweep goes on from there. At {label}: {type(cause).__name__}: {cause}"
        ) from cause


def _train_point(cfg: Config, seeds: list[int], trace_options: bool, x64: bool) -> list[Snapshot]:
    """One snapshot, or one for each seed where they take turns."""
    snapshots = []
    with jax.enable_x64(x64), compilation_cache():
        for turn in [[seed] for seed in seeds] if takes_turns(cfg, seeds) else [seeds]:
            with PacedSeeds([cfg], turn, None, False, trace_options=trace_options) as paced:
                paced.start()
                snapshots.append(to_the_end(paced, cfg).lanes(slice(None)))
    return snapshots


def _as_finished(waiting: deque[tuple[Point, Any]]) -> Iterator[tuple[Point, Any]]:
    """Takes each out of the queue. Executors have no common way to wait for the first of many."""
    while waiting:
        before = len(waiting)
        for _ in range(before):
            if not hasattr(future := waiting[0][1], "done") or future.done():
                yield waiting.popleft()
            else:
                waiting.rotate(-1)
        if len(waiting) == before:
            time.sleep(_SECONDS_A_LOOK)


@contextlib.contextmanager
def _cancelled_at_exit(waiting: deque[tuple[Point, Any]]) -> Iterator[None]:
    try:
        yield
    finally:
        for _, future in waiting:
            with contextlib.suppress(Exception):  # Not every future can be.
                future.cancel()
