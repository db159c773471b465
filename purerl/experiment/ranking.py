"""Ordering a sweep's points by a metric. Scores are compared only within one task."""

from typing import NamedTuple

import numpy as np

from purerl.experiment.faults import fault_of, last_scores
from purerl.experiment.grids import Point
from purerl.experiment.metrics_csv import unknown_metric
from purerl.training.loop import TrainResult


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
