"""A sweep: every point of a grid, on every seed."""

import contextlib
import math
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.core import checks
from purerl.core.config import Config
from purerl.core.files import PathLike, as_path
from purerl.core.machine import kept_where_it_fits
from purerl.envs.hosts.live import check_runs_in_turn, each_from_the_start, is_host
from purerl.experiment.compilation_cache import compilation_cache
from purerl.experiment.configs.files import config_as_yaml
from purerl.experiment.configs.of_policies import check_nothing_unsaved
from purerl.experiment.runs import folders
from purerl.experiment.runs.checkpoints import Checkpoints
from purerl.experiment.runs.folders import claimed
from purerl.experiment.runs.logs import EventFiles, unknown_metric, write_metrics
from purerl.experiment.runs.recorder import Resume, Start, checked_resume
from purerl.experiment.runs.run import distinct_seeds, run_from
from purerl.experiment.runs.snapshots import Snapshot
from purerl.experiment.runs.trackers import Tracker, checked_trackers
from purerl.experiment.sweeps.executors import Save, check_executor, train_elsewhere, train_here
from purerl.experiment.sweeps.grids import Point, grid_points, method_points, sharing_a_program
from purerl.experiment.sweeps.ranking import print_ranking, rank
from purerl.experiment.sweeps.sweep_folder import SweepFolder
from purerl.fast.packing import size_in_bytes
from purerl.training.driver import Driver, score_names
from purerl.training.loop import TrainResult
from purerl.training.memory_checks import check_replay_fits, check_room
from purerl.training.parallel.devices import check_devices
from purerl.training.parallel.processes import Processes
from purerl.training.scheduled_agent import check_config
from purerl.training.seeds import side_by_side, takes_turns, train_seeds


def sweep(
    cfg: Config | Mapping[str, Config],
    grid: Mapping[str, Any],
    seeds: Any = 1,
    *,
    directory: PathLike | None = None,
    executor: Any = None,
    metric: str | None = None,
    direction: str = "max",
    resume: Resume = True,
    progress: bool = True,
    track: str | Sequence[str] | None = None,
) -> list[tuple[Config, TrainResult]]:
    """Train each combination of `grid`, print the ranking, and return the points in grid order.

    Args:
        cfg: One config, or several by label, each of which gets the whole grid.
        grid: Lists of values by field, for at most 10,000 points. A name with dots, such as
            "env_options.gravity", is an entry within a field. Points that differ only in leaves
            share one compilation.
        directory: Gets a run folder for each point. Those that are there are not trained again.
        executor: Trains each point as a task. It is anything with `submit(function, *args)`,
            whose return value has `result()`, such as a `RayExecutor`.
        metric: Points rank by its mean over seeds at the last log point, and each `env` apart.
            None is `episode_return`, or the environment's own `score` if it has one.
        direction: "max" or "min", whichever is better.
        resume: As in `run`, for the points that `directory` already holds.
        progress: Show how far it has come.
        track: As in `run`. It needs a `directory`, and gets each point as it finishes.
    """
    cfgs: list[Any] = list(cfg.values()) if isinstance(cfg, Mapping) and cfg else [cfg]
    for each in cfgs:
        check_config(each)
        seeds = distinct_seeds(each, seeds)
    progress, trackers = checks.flag("progress", progress), checked_trackers(track)
    if trackers and directory is None:
        raise ValueError(f"track is {track!r}, and the sweep has no directory; give it one.")
    if direction not in ("max", "min"):
        raise ValueError(f"direction is {direction!r}. {checks.suggest(direction, ['max', 'min'])}")
    check_executor(executor)
    resume = checked_resume(resume)
    folder = None if directory is None else as_path("directory", directory)
    if isinstance(cfg, Mapping):
        points = method_points(cfg, grid)
    else:
        points = grid_points(cfg, grid) if folder is None else _points_in(folder, cfg, grid)
    for point in points:
        check_nothing_unsaved(point.cfg)
    groups = sharing_a_program(points)
    if any(Processes.of(group[0].cfg).is_joint for group in groups):
        raise ValueError(
            f"num_devices is above 1 in a sweep of {jax.process_count()} processes; "
            "call it in one, without jax.distributed, and with an executor."
        )
    if metric is None:
        scores = {score_names(group[0].cfg)[0] for group in groups}
        metric = scores.pop() if len(scores) == 1 else "episode_return"
    size = _check_groups(groups, seeds, metric)
    check_room(size, {"the grid's size": len(points), "the number of seeds": len(seeds)}, None)
    for group in groups if executor is None else ():
        check_devices(group[0].cfg)
        if folder is None:  # A folder keeps what was trained, and a new process goes on from there.
            check_runs_in_turn(group[0].cfg.env, len(points) * len(seeds))

    lock = claimed(folder, folders.SWEEP) if folder else contextlib.nullcontext()
    with compilation_cache(), lock, each_from_the_start(point.cfg.env for point in points):
        held = SweepFolder(folder, points, seeds, resume, trackers) if folder else None
        starts = held.starts if held else {}
        found = {
            label: kept_where_it_fits(run_from(start, progress=progress), size)
            for label, start in starts.items()
            if (start.folder / folders.RUN).exists()
        }
        for point in points if executor is None else ():
            if is_host(point.cfg.env) and point.label not in found:
                found[point.label] = (
                    run_from(starts[point.label], progress=progress)
                    if held
                    else train_seeds(point.cfg, seeds, progress=progress)
                )
        groups = [[point for point in group if point.label not in found] for group in groups]

        def save_unfinished(point: Point, part: Snapshot) -> None:
            _save_point(starts[point.label]._replace(trackers=()), [part])

        save = save_unfinished if held else None
        with contextlib.closing(_trained(groups, seeds, executor, progress, save)) as trained:
            for point, snapshots in trained:
                if held:
                    _save_point(starts[point.label], snapshots)
                turns = [snapshot.result(size) for snapshot in snapshots]
                found[point.label] = side_by_side(turns) if len(turns) > 1 else turns[0]
        results = [found[point.label] for point in points]
        ranking = rank(points, results, metric, direction)
        best_yaml = config_as_yaml(best.cfg) if (best := ranking.best()[0]) else None
        print_ranking(ranking, best_yaml)
        if held:
            held.write_ranking(ranking, best_yaml)
    return [(point.cfg, result) for point, result in zip(points, results, strict=True)]


def _points_in(folder: Path, cfg: Config, grid: Mapping[str, Any]) -> list[Point]:
    """A sweep that began under other defaults keeps them, also in its new points."""
    runs = (manifest.parent for manifest in sorted(folder.glob(f"*/{folders.RUN}")))
    earlier = next(filter(None, (folders.earlier_defaults(run, cfg) for run in runs)), {})
    points = grid_points(cfg.replace(**earlier), grid)
    owns = (folders.earlier_defaults(folder / point.folder_name, point.cfg) for point in points)
    pairs = zip(points, owns, strict=True)
    return [point._replace(cfg=point.cfg.replace(**own)) if own else point for point, own in pairs]


def _check_groups(groups: list[list[Point]], seeds: list[int], metric: str) -> int:
    """That each logs the metric, and that all their replays fit. Returns the results' bytes."""
    states = []
    for group in groups:
        paused, names = Driver([group[0].cfg], seeds, None, False).shapes()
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


def _trained(
    groups: list[list[Point]], seeds: list[int], executor: Any, shown: bool, save: Save | None
) -> Generator[tuple[Point, list[Snapshot]], None, None]:
    if executor is not None:
        yield from train_elsewhere(executor, groups, seeds, shown)
        return
    for point, snapshot in train_here(groups, seeds, shown, save):
        yield point, [snapshot]


def _save_point(start: Start, snapshots: list[Snapshot]) -> None:
    folder, seeds = start.folder, start.seeds
    with claimed(folder, folders.RUN):
        manifest = start.write_manifest(is_warm=False)
        if takes_turns(start.cfg, seeds):
            for seed, snapshot in zip(seeds, snapshots, strict=True):
                _save_point(start.of_seed(seed), [snapshot])
            return
        (snapshot,) = snapshots
        write_metrics(folder, seeds, snapshot.history)
        EventFiles(folder, seeds, 0).append(snapshot.history)
        Checkpoints(folder, manifest).save(snapshot)
        for tracker in (Tracker(name, folder, manifest) for name in start.trackers):
            tracker.log(snapshot.history)
            tracker.finish()
