"""Ordering a sweep's points by a metric. Scores are compared only within one task."""

import math
from typing import NamedTuple

import jax
import numpy as np

from purerl.core.config import Config
from purerl.experiment.runs.logs import unknown_metric
from purerl.experiment.sweeps.grids import Point
from purerl.training.loop import TrainResult

_MOST = 0.5
_TOLERATED_ROWS = 0.01
_UPDATE_FACTORS = "num_epochs", "num_minibatches", "gradient_steps"


class Standing(NamedTuple):
    """A point's final metric by seed, and why it is not ranked, if it is not."""

    point: Point
    scores: np.ndarray
    fault: str


class Ranking(NamedTuple):
    """Each task has its best mean first and its faults last. Tasks with no score come last."""

    tasks: list[list[Standing]]
    metric: str
    direction: str

    def table(self) -> list[list[str]]:
        fields = self.tasks[0][0].point.values
        rows = [["rank", *fields, self.metric, "lowest_seed", "highest_seed", "status"]]
        for standings in self.tasks:
            for place, (point, scores, fault) in enumerate(standings, 1):
                with np.errstate(invalid="ignore"):
                    figures = [f"{x:.6g}" for x in (scores.mean(), scores.min(), scores.max())]
                rows.append([str(place), *point.values.values(), *figures, fault or "ok"])
        return rows

    def best(self) -> tuple[Point | None, str]:
        """The point to recommend, if there is one, and a line that says how it was chosen."""
        scored = [standings for standings in self.tasks if not standings[0].fault]
        if not scored:
            return None, "No point has a score."
        if len(self.tasks) == 1:
            return scored[0][0].point, "The best config:"
        apart = "Each env is ranked apart, since their scores do not compare."
        if len(scored) == 1:
            return scored[0][0].point, f"{apart} The best config, of the only one with a score:"
        if len(scored[0]) == 1:
            return None, f"{apart} Nothing else varies, so no config is best."
        return _by_mean_rank(scored), f"{apart} The best config, by its mean rank over them:"


def rank(points: list[Point], results: list[TrainResult], metric: str, direction: str) -> Ranking:
    tasks: dict[str, list[Standing]] = {}
    for point, result in zip(points, results, strict=True):
        if metric not in result.metrics:  # A simulator's own are not known ahead.
            raise unknown_metric(metric, result.metrics)
        scores = last_scores(np.asarray(result.metrics[metric], np.float64))
        fault = fault_of(point.cfg, result) or ("" if np.isfinite(scores).all() else "no score")
        tasks.setdefault(point.values.get("env", ""), []).append(Standing(point, scores, fault))
    sign = -1 if direction == "max" else 1
    for standings in tasks.values():
        standings.sort(key=lambda x: np.inf if x.fault else sign * x.scores.mean())
    return Ranking(sorted(tasks.values(), key=lambda x: bool(x[0].fault)), metric, direction)


def print_ranking(ranking: Ranking, best_yaml: str | None) -> None:
    rows = ranking.table()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(f"\n{ranking.best()[1]}\n{best_yaml or ''}", end="")


def _by_mean_rank(tasks: list[list[Standing]]) -> Point:
    """Of the settings that broke on the fewest tasks, on the first task where it did not."""
    totals: dict[tuple[str, ...], np.ndarray] = {}
    points: dict[tuple[str, ...], Point] = {}
    for standings in tasks:
        places: dict[float, list[int]] = {}  # Equal scores share their places.
        for place, (_, scores, fault) in enumerate(standings):
            places.setdefault(np.inf if fault else scores.mean(), []).append(place)
        for point, scores, fault in standings:
            shared = places[np.inf if fault else scores.mean()]
            setting = tuple(value for name, value in point.values.items() if name != "env")
            own = np.array([bool(fault), (shared[0] + shared[-1]) / 2])
            totals[setting] = totals.get(setting, 0) + own
            if not fault:
                points.setdefault(setting, point)
    return points[min(points, key=lambda setting: tuple(totals[setting]))]


def fault_of(cfg: Config, result: TrainResult) -> str:
    """Of any of its seeds. It is empty for a healthy run, also after a glitch that it survived."""
    metrics = {name: np.asarray(x, np.float64) for name, x in result.metrics.items()}
    learned = jax.tree.leaves((result.state.params, result.state.normalizers))
    if not all(np.isfinite(x).all() for x in learned):
        return "diverged"
    if not metrics["timesteps"].size:
        return "no score"
    if _has_bad_rows(cfg, metrics):
        return "not finite"
    return "diverged" if _skips_its_updates(cfg, metrics) else ""


def last_scores(logged: np.ndarray) -> np.ndarray:
    """By seed. A NaN at the end gives way to the value before it, within the run's last tenth."""
    scores = np.full(len(logged), np.nan)
    for column in logged[:, -1 - max(logged.shape[1] // 10, 1) :].T:
        scores = np.where(np.isnan(column), scores, column)
    return scores


def _skips_its_updates(cfg: Config, metrics: dict[str, np.ndarray]) -> bool:
    """A gradient that is not finite is skipped, so the parameters alone would not show it."""
    iterations = np.diff(metrics["timesteps"], prepend=0) / (cfg.num_envs * cfg.num_steps)
    planned = iterations * math.prod(getattr(cfg, name, 1) for name in _UPDATE_FACTORS)
    for name in (name for name in metrics if name.startswith("skipped_")):
        skipped, taken = metrics[name], metrics.get(name.removeprefix("skipped_"))
        tried = planned if taken is None else skipped + taken
        for stretch in (slice(-1, None), slice(None)):
            if (np.nansum(skipped[:, stretch], 1) > _MOST * np.nansum(tried[:, stretch], 1)).any():
                return True
    return False


def _has_bad_rows(cfg: Config, metrics: dict[str, np.ndarray]) -> bool:
    """One bad observation spoils two rows, and may come in every environment at once."""
    rows = np.nansum(metrics.get("nonfinite_count", 0 * metrics["timesteps"]), 1)
    steps = np.nanmax(metrics["timesteps"], 1)
    if (rows > np.maximum(_TOLERATED_ROWS * steps, 2 * cfg.num_envs)).any():
        return True
    # A reward that comes once an episode is in few rows, and in every return.
    ended = metrics["episode_count"] > 0
    spoilt = (ended & ~np.isfinite(metrics["episode_return"])).sum(1)
    return bool((spoilt > np.maximum(_MOST * ended.sum(1), 1)).any())
