"""Training a sweep's points in this process."""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from purerl.core.config import Config
from purerl.core.static import Static
from purerl.experiment.grids import Point
from purerl.experiment.signals import DeferredSignals
from purerl.experiment.snapshots import Best, Snapshot
from purerl.training.pacing import PacedSeeds
from purerl.training.placement import lanes_to_fill
from purerl.training.progress import Progress

Save = Callable[[Point, Snapshot], None]

# Saving takes a moment for each point, so short batches are saved only as they finish.
_SECONDS_WORTH_SAVING, _SECONDS_A_SAVE = 30.0, 600.0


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
                with PacedSeeds(cfgs, seeds, None, False, trace_options=is_traced) as paced:
                    paced.start()
                    paced.compile()
                    if batch[0] is group[0]:
                        progress.begin(done)

                    def show(paced: PacedSeeds, done: int = done, points: int = len(batch)) -> None:
                        returns = paced.latest().get("episode_return")
                        progress.show(done + points * paced.steps, returns)

                    keep = None if save is None else partial(_save_each, save, batch)
                    whole = to_the_end(paced, cfgs[0], show, keep)
                    done += len(batch) * paced.steps
                yield from _by_point(batch, whole)


def to_the_end(
    paced: PacedSeeds,
    cfg: Config,
    show: Callable[[PacedSeeds], None] = lambda paced: None,
    save: Callable[[Snapshot], None] | None = None,
) -> Snapshot:
    """Of runs that have been started. With `save`, SIGINT and SIGTERM wait for it."""
    best, saved_at = Best.start(paced), time.monotonic()
    with DeferredSignals() if save else contextlib.nullcontext() as signals:
        while not paced.finished:
            if paced.advance(cfg.num_iterations, pause_at_log=True):
                best = best.updated(paced)
            show(paced)
            is_stopped = bool(signals and signals.received)
            due = _SECONDS_WORTH_SAVING if is_stopped else _SECONDS_A_SAVE
            if save and time.monotonic() - saved_at >= due:
                save(Snapshot(paced.placed.copy(lambda x: x), best, paced.history()))
                saved_at = time.monotonic()
            if is_stopped:
                break
    return Snapshot(paced.placed.finish(), best, paced.history())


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
