"""A sweep's folder: where its points are, and its ranking, which never costs an earlier one."""

import contextlib
import csv
import hashlib
import io
import json
import re
from pathlib import Path
from typing import Any

from purerl.experiment import disk
from purerl.experiment.configs.as_data import Likeness, listed
from purerl.experiment.formats import FORMAT, check_format
from purerl.experiment.reports.tables import as_csv
from purerl.experiment.runs import folders
from purerl.experiment.runs.identities import identify
from purerl.experiment.runs.recorder import Resume, Start
from purerl.experiment.sweeps.grids import Point
from purerl.experiment.sweeps.ranking import Ranking

_RANKING, _BEST = "ranking.csv", "best.yaml"


class SweepFolder:
    """The caller holds its lock. Making one checks that the sweep may go on there.

    Attributes:
        starts: Each point's run, by its label.
    """

    def __init__(
        self,
        folder: Path,
        points: list[Point],
        seeds: list[int],
        resume: Resume,
        trackers: tuple[str, ...],
    ) -> None:
        self._folder = folder
        runs = sorted(manifest.parent for manifest in folder.glob(f"*/{folders.RUN}"))
        saved = [run for run in runs if folders.saved_steps(run) is not None]
        if saved and not resume:
            raise FileExistsError(
                f"{folder} already holds a sweep; leave out resume=False, or choose another folder."
            )
        alike: dict[str, list[Path]] = {}
        for run in saved:
            alike.setdefault(run.name.partition("@")[0], []).append(run)
        self.starts: dict[str, Start] = {}
        for point in points:
            start = Start(
                folder / point.folder_name, point.cfg, seeds, identify(point.cfg), resume, trackers
            )
            self.starts[point.label] = start if point.has_twins else _where_saved(start, alike)
            self.starts[point.label].check()
        self._methods = method_labels(folder)
        is_new_method = bool(self._methods and points[0].method)
        self._methods |= {self.starts[x.label].folder.name: x.method for x in points if x.method}
        if (
            saved
            and not is_new_method
            and not {start.folder for start in self.starts.values()} & set(saved)
        ):
            self._check_same_sweep(points[0], saved)
        self._written = self._read_manifest()
        self._write_manifest()

    def write_ranking(self, ranking: Ranking, best_yaml: str | None) -> None:
        points = (standing.point for standings in ranking.tasks for standing in standings)
        names = [self.starts[point.label].folder.name for point in points]
        rows = [[*row, x] for row, x in zip(ranking.table(), ["folder", *names], strict=True)]
        texts = {_RANKING: as_csv(rows), _BEST: best_yaml}

        was, order = self._written, {"metric": ranking.metric, "direction": ranking.direction}
        is_superseded = set(was.get("points", ())) <= set(names) and all(
            was.get(name, value) == value for name, value in order.items()
        )
        for name, text in texts.items():
            if (found := disk.read_text(path := self._folder / name)) not in (None, text):
                if _digest(found) != was.get("digests", {}).get(name):
                    disk.set_aside(path, "has been edited")
                elif not is_superseded:
                    disk.set_aside(path, "is of other points, or of another metric or direction")
            path.unlink(missing_ok=True) if text is None else disk.write_text(path, text)
        digests = {name: _digest(text) for name, text in texts.items()}
        self._written = order | {"points": names, "digests": digests}
        self._write_manifest()

    def _check_same_sweep(self, point: Point, others: list[Path]) -> None:
        """A grid with only new points must be about the same config as one that is there."""
        start = self.starts[point.label]
        free = {"total_timesteps", *(name.partition(".")[0] for name in point.values)}
        for other in others:
            theirs = re.findall(r"(?:^|,)(\w+)[\w.]*=", other.name)  # The fields of its grid.
            if not (found := start.refusals_in(other, apart_from={*free, *theirs})):
                return
        is_code = all(change.kind is not Likeness.OTHER_VALUE for change in found)
        advice = folders.IF_HARMLESS if is_code else "Use a new folder."
        raise ValueError(f"{self._folder} holds another sweep: {listed(found)}. {advice}")

    def _read_manifest(self) -> dict[str, Any]:
        """What the ranking in the folder is of. Without a record, its own rows say."""
        with contextlib.suppress(FileNotFoundError, json.JSONDecodeError, KeyError):
            manifest = json.loads((path := self._folder / folders.SWEEP).read_bytes())
            check_format(path, manifest["format"])
            return manifest["ranking"]
        text = disk.read_text(self._folder / _RANKING) or ""
        with contextlib.suppress(ValueError, IndexError):
            header, *rows = csv.reader(io.StringIO(text))
            scores = [float(row[-5]) for row in rows if row[-2] == "ok"]
            best = disk.read_text(self._folder / rows[0][-1] / folders.CONFIG)
            record = {
                "metric": header[-5],
                "points": [row[-1] for row in rows],
                "digests": {_RANKING: _digest(text), _BEST: _digest(best)},
            }
            if len(set(scores)) > 1:
                return record | {"direction": "max" if scores[0] > scores[-1] else "min"}
            return record
        return {}

    def _write_manifest(self) -> None:
        manifest = {"format": FORMAT, "ranking": self._written}
        manifest |= {"methods": self._methods} if self._methods else {}
        disk.write_text(self._folder / folders.SWEEP, disk.as_json(manifest))


def method_labels(folder: Path) -> dict[str, str]:
    """In a sweep of several configs, the label of each point, by the name of its folder."""
    with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
        return json.loads((folder / folders.SWEEP).read_bytes()).get("methods", {})
    return {}


def _where_saved(start: Start, alike: dict[str, list[Path]]) -> Start:
    """An object's point may be saved under no fingerprint, or under one that it had before."""
    found = alike.get(start.folder.name.partition("@")[0], [])
    if "_purerl." in start.folder.name:  # It names the module of a class of ours, which may move.
        found = [run for name, runs in alike.items() if "_purerl." in name for run in runs]
    if start.folder in found:
        return start
    fitting = [run for run in found if not start.refusals_in(run, apart_from=["total_timesteps"])]
    return start._replace(folder=fitting[0]) if len(fitting) == 1 else start


def _digest(text: str | None) -> str:
    return hashlib.sha256((text or "").encode()).hexdigest()
