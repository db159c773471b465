"""A sweep: every point of a grid, on every seed."""

import contextlib
import math
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.core import checks
from purerl.core.config import Config
from purerl.core.paths import PathLike, as_path
from purerl.envs.hosts import is_host
from purerl.experiment import disk, folders
from purerl.experiment.checkpoints import Checkpoints
from purerl.experiment.claims import claimed
from purerl.experiment.compilation_cache import compilation_cache
from purerl.experiment.executors import check_executor, train_elsewhere
from purerl.experiment.formats import FORMAT
from purerl.experiment.grids import Point, grid_points, sharing_a_program
from purerl.experiment.metrics_csv import unknown_metric, write_metrics
from purerl.experiment.points import train_here
from purerl.experiment.ranking import print_ranking, rank, write_ranking
from purerl.experiment.runs import distinct_seeds, run
from purerl.experiment.snapshots import Snapshot
from purerl.experiment.tensorboard_events import EventFiles
from purerl.ops.packing import size_in_bytes
from purerl.training.agents import check_config
from purerl.training.devices import check_devices
from purerl.training.loop import TrainResult
from purerl.training.memory import kept_where_it_fits
from purerl.training.pacing import PacedSeeds
from purerl.training.processes import Team
from purerl.training.replay_room import check_replay_fits
from purerl.training.seeds import side_by_side, takes_turns, train_seeds


def sweep(
    cfg: Config,
    grid: Mapping[str, Any],
    seeds: Any = 1,
    *,
    directory: PathLike | None = None,
    executor: Any = None,
    metric: str = "episode_return",
    direction: str = "max",
    progress: bool = True,
) -> list[tuple[Config, TrainResult]]:
    """Train each combination of `grid`, print the ranking, and return the points in grid order.

    Args:
        grid: Lists of values by field, for at most 10,000 points. A name with dots, such as
            "env_options.gravity", is an entry within a field. Points that differ only in leaves
            share one compilation.
        directory: Gets a run folder for each point. Those that are there are not trained again.
        executor: Trains each point as a task. It is anything with `submit(function, *args)`,
            whose return value has `result()`, such as a `RayExecutor`.
        metric: Points rank by its mean over seeds at the last log point.
        direction: "max" or "min", whichever is better.
        progress: Show how far it has come.
    """
    check_config(cfg)
    seeds, progress = distinct_seeds(cfg, seeds), checks.flag("progress", progress)
    if direction not in ("max", "min"):
        raise ValueError(f"direction is {direction!r}. {checks.suggest(direction, ['max', 'min'])}")
    check_executor(executor)
    folder = None if directory is None else as_path("directory", directory)
    points = grid_points(cfg, grid)
    groups = sharing_a_program(points)
    if any(Team.of(group[0].cfg).is_joint for group in groups):
        raise ValueError(
            f"num_devices is above 1 in a sweep of {jax.process_count()} processes; "
            "call it in one, without jax.distributed, and with an executor."
        )
    size = _check_groups(groups, seeds, metric)
    for group in groups if executor is None else ():
        check_devices(group[0].cfg)

    lock = claimed(folder, folders.SWEEP) if folder else contextlib.nullcontext()
    with compilation_cache(), lock:
        resumed = _resume_points(folder, points, seeds, progress) if folder else ()
        found = {label: kept_where_it_fits(result, size) for label, result in resumed}
        for point in points if executor is None else ():
            if is_host(point.cfg.env) and point.label not in found:
                found[point.label] = _train_alone(point, folder, seeds, progress)
        groups = [[point for point in group if point.label not in found] for group in groups]
        with contextlib.closing(_trained(groups, seeds, executor, progress)) as trained:
            for point, snapshots in trained:
                if folder:
                    _save_point(folder / point.folder_name, point.cfg, seeds, snapshots)
                turns = [snapshot.result(size) for snapshot in snapshots]
                found[point.label] = side_by_side(turns) if len(turns) > 1 else turns[0]
        results = [found[point.label] for point in points]
        standings = rank(points, results, metric, direction)
        print_ranking(standings, metric)
        if folder:
            write_ranking(folder, standings, metric)
    return [(point.cfg, result) for point, result in zip(points, results, strict=True)]


def _check_groups(groups: list[list[Point]], seeds: list[int], metric: str) -> int:
    """That each logs the metric, and that all their replays fit. Returns the results' bytes."""
    states = []
    for group in groups:
        paused, names = PacedSeeds([group[0].cfg], seeds, None, False).shapes()
        if metric not in names and not (
            is_host(group[0].cfg.env) and str(metric).startswith("env/")
        ):
            raise unknown_metric(metric, names)
        states.append(paused.run.state)
    sizes = np.array([size_in_bytes(state.extras) for state in states])
    runs = len(seeds) * sizes @ [len(group) for group in groups] / max(sizes.max(), 1)
    devices = 1 if any(is_host(group[0].cfg.env) for group in groups) else None
    check_replay_fits(states[sizes.argmax()], math.ceil(runs), devices=devices)
    return len(seeds) * sum(size_in_bytes(x) * len(y) for x, y in zip(states, groups, strict=True))


def _resume_points(
    folder: Path, points: list[Point], seeds: list[int], progress: bool
) -> Iterator[tuple[str, TrainResult]]:
    begun = [point for point in points if (folder / point.folder_name / folders.RUN).exists()]
    for point in begun:
        folders.check_same_run(folder / point.folder_name, point.cfg, seeds)
    disk.write_text(folder / folders.SWEEP, disk.as_json({"format": FORMAT}))
    for point in begun:
        own = folder / point.folder_name
        yield point.label, run(point.cfg, own, seeds, resume=True, progress=progress)


def _train_alone(point: Point, folder: Path | None, seeds: list[int], shown: bool) -> TrainResult:
    if folder is None:
        return train_seeds(point.cfg, seeds, progress=shown)
    return run(point.cfg, folder / point.folder_name, seeds, progress=shown)


def _trained(
    groups: list[list[Point]], seeds: list[int], executor: Any, shown: bool
) -> Generator[tuple[Point, list[Snapshot]], None, None]:
    if executor is not None:
        yield from train_elsewhere(executor, groups, seeds, shown)
        return
    for point, snapshot in train_here(groups, seeds, shown):
        yield point, [snapshot]


def _save_point(folder: Path, cfg: Config, seeds: list[int], snapshots: list[Snapshot]) -> None:
    with claimed(folder, folders.RUN):
        folders.write_manifest(folder, cfg, seeds, warm_start=False)
        if takes_turns(cfg, seeds):
            for seed, snapshot in zip(seeds, snapshots, strict=True):
                _save_point(folders.of_seed(folder, seed), cfg, [seed], [snapshot])
            return
        (snapshot,) = snapshots
        write_metrics(folder, seeds, snapshot.history)
        EventFiles(folder, seeds, 0).append(snapshot.history)
        Checkpoints(folder, cfg, seeds).save(snapshot)
