"""Training a sweep's points in this process."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from purerl.core.config import Config
from purerl.core.static import Static
from purerl.experiment.grids import Point
from purerl.experiment.snapshots import Best, Snapshot
from purerl.training.pacing import PacedSeeds
from purerl.training.placement import lanes_to_fill
from purerl.training.progress import Progress


def train_here(
    groups: list[list[Point]], seeds: list[int], shown: bool
) -> Iterator[tuple[Point, Snapshot]]:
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

                    whole = to_the_end(paced, cfgs[0], show)
                    done += len(batch) * paced.steps
                for index, point in enumerate(batch):
                    yield point, whole.lanes(slice(index * len(seeds), (index + 1) * len(seeds)))


def to_the_end(
    paced: PacedSeeds, cfg: Config, show: Callable[[PacedSeeds], None] = lambda paced: None
) -> Snapshot:
    """Of runs that have been started."""
    best = Best.start(paced)
    while not paced.finished:
        if paced.advance(cfg.num_iterations, pause_at_log=True):
            best = best.updated(paced)
        show(paced)
    return Snapshot(paced.placed.finish(), best, paced.history())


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
