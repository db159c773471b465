"""Ordering a sweep's points by a metric."""

from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from purerl.experiment import disk
from purerl.experiment.config_files import config_as_yaml
from purerl.experiment.grids import Point
from purerl.experiment.metrics_csv import as_text, format_rows, unknown_metric
from purerl.training.loop import TrainResult


class Standing(NamedTuple):
    """A point's metric at its last log point, by seed, and why it is not ranked, if it is not."""

    point: Point
    scores: np.ndarray
    fault: str


def rank(
    points: list[Point], results: list[TrainResult], metric: str, direction: str
) -> list[Standing]:
    """The best mean first, and those with a fault last."""
    standings = []
    for point, result in zip(points, results, strict=True):
        if metric not in result.metrics:  # A simulator's own are not known ahead.
            raise unknown_metric(metric, result.metrics)
        scores = np.asarray(result.metrics[metric], np.float64)[:, -1]
        fault = "diverged" if _diverged(result) else "" if np.isfinite(scores).all() else "no score"
        standings.append(Standing(point, scores, fault))
    sign = -1 if direction == "max" else 1
    return sorted(standings, key=lambda x: np.inf if x.fault else sign * x.scores.mean())


def print_ranking(standings: list[Standing], metric: str) -> None:
    rows = _table(standings, metric)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    if standings[0].fault:
        print("\nNo point has a score.")
    else:
        print(f"\nThe best config:\n{config_as_yaml(standings[0].point.cfg)}", end="")


def write_ranking(folder: Path, standings: list[Standing], metric: str) -> None:
    names = ["folder", *(standing.point.folder_name for standing in standings)]
    rows = [[*row, name] for row, name in zip(_table(standings, metric), names, strict=True)]
    disk.write_text(folder / "ranking.csv", format_rows(map(as_text, row) for row in rows))
    if standings[0].fault:
        (folder / "best.yaml").unlink(missing_ok=True)
    else:
        disk.write_text(folder / "best.yaml", config_as_yaml(standings[0].point.cfg))


def _table(standings: list[Standing], metric: str) -> list[list[str]]:
    rows = [["rank", *standings[0].point.values, metric, "lowest_seed", "highest_seed", "status"]]
    for place, (point, scores, fault) in enumerate(standings, 1):
        figures = [f"{x:.6g}" for x in (scores.mean(), scores.min(), scores.max())]
        rows.append([str(place), *point.values.values(), *figures, fault or "ok"])
    return rows


def _diverged(result: TrainResult) -> bool:
    """A gradient that is not finite is skipped, so the parameters alone would not show it."""
    metrics = jax.device_get(result.metrics)
    skipped = [x[:, -1] for name, x in metrics.items() if name.startswith("skipped_")]
    finite = [np.isfinite(x).all() for x in jax.tree.leaves(result.state.params)]
    return bool(np.any(skipped)) or not all(finite)
