"""Training a sweep's points: in this process, or as an executor's tasks."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from purerl.core.config import Config
from purerl.core.frozen import Static
from purerl.experiment.compilation_cache import compilation_cache
from purerl.experiment.runs.run import DeferredSignals
from purerl.experiment.runs.snapshots import Best, Snapshot
from purerl.experiment.sweeps.grids import Point
from purerl.training.driver import Driver
from purerl.training.parallel.placement import lanes_to_fill
from purerl.training.reporting import Progress
from purerl.training.seeds import takes_turns

Save = Callable[[Point, Snapshot], None]

# Saving takes a moment for each point, so short batches are saved only as they finish.
_SECONDS_WORTH_SAVING, _SECONDS_A_SAVE = 30.0, 600.0


_SECONDS_A_LOOK = 0.2


def train_here(
    groups: list[list[Point]], seeds: list[int], shown: bool, save: Save | None
) -> Iterator[tuple[Point, Snapshot]]:
    """The points as they finish. `save` gets those that are still training, now and then."""
    total, done = sum(steps_in(point.cfg) for group in groups for point in group), 0
    with contextlib.closing(Progress(total, shown)) as progress:
        for group in filter(None, groups):
            progress.compiling()
            is_traced = many_envs(group)
            for batch in _batches(group, len(seeds)):
                cfgs = [point.cfg for point in batch]
                with Driver(cfgs, seeds, None, False, trace_options=is_traced) as driver:
                    driver.start()
                    driver.compile()
                    if batch[0] is group[0]:
                        progress.begin(done)

                    def show(driver: Driver, done: int = done, points: int = len(batch)) -> None:
                        returns = driver.latest().get("episode_return")
                        progress.show(done + points * driver.steps, returns)

                    keep = None if save is None else partial(_save_each, save, batch)
                    whole = to_the_end(driver, cfgs[0], show, keep)
                    done += len(batch) * driver.steps
                yield from _by_point(batch, whole)


def to_the_end(
    driver: Driver,
    cfg: Config,
    show: Callable[[Driver], None] = lambda driver: None,
    save: Callable[[Snapshot], None] | None = None,
) -> Snapshot:
    """Of runs that have been started. With `save`, SIGINT and SIGTERM wait for it."""
    best, saved_at = Best.start(driver), time.monotonic()
    with DeferredSignals() if save else contextlib.nullcontext() as signals:
        while not driver.finished:
            if driver.advance(cfg.num_iterations, pause_at_log=True):
                best = best.updated(driver)
            show(driver)
            is_stopped = bool(signals and signals.received)
            due = _SECONDS_WORTH_SAVING if is_stopped else _SECONDS_A_SAVE
            if save and time.monotonic() - saved_at >= due:
                save(Snapshot(driver.placed.copy(lambda x: x), best, driver.history()))
                saved_at = time.monotonic()
            if is_stopped:
                break
    return Snapshot(driver.placed.finish(), best, driver.history())


def _by_point(batch: list[Point], whole: Snapshot) -> Iterator[tuple[Point, Snapshot]]:
    seeds = len(whole.best.score) // len(batch)
    for index, point in enumerate(batch):
        yield point, whole.lanes(slice(index * seeds, (index + 1) * seeds))


def _save_each(save: Save, batch: list[Point], whole: Snapshot) -> None:
    for point, snapshot in _by_point(batch, whole):
        save(point, snapshot)


def many_envs(group: list[Point]) -> bool:
    return len({Static(point.cfg.env_options) for point in group}) > 1


def steps_in(cfg: Config) -> int:
    return cfg.num_iterations * cfg.num_envs * cfg.num_steps


def _batches(points: list[Point], seeds: int) -> list[list[Point]]:
    """No more at once than fills the machine, so that an interruption loses little."""
    lanes = lanes_to_fill(points[0].cfg)
    size = len(points) if lanes is None else -(-lanes // seeds)
    parts = np.array_split(np.arange(len(points)), max(len(points) // size, 1))
    return [[points[index] for index in part] for part in parts]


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
            with Driver([cfg], turn, None, False, trace_options=trace_options) as driver:
                driver.start()
                snapshots.append(to_the_end(driver, cfg).lanes(slice(None)))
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
