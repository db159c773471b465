"""A run's logs: `metrics.csv`, its clock, and TensorBoard events in a folder for each seed."""

import csv
import io
import re
import struct
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from purerl.core import checks
from purerl.core.files import existing
from purerl.experiment import disk
from purerl.training.driver import History

METRICS, CLOCK = "metrics.csv", "clock.csv"
_FIRST = ("episode_return", "episode_length", "episode_count")


def write_metrics(folder: Path, seeds: list[int], history: History) -> None:
    """Anew, which drops any rows that were logged after the checkpoint."""
    disk.write_text(folder / METRICS, _as_csv(seeds, history))


def has_rows(folder: Path) -> bool:
    return "\n" in (disk.read_text(folder / METRICS) or "").strip()


def is_edited(folder: Path, seeds: list[int], history: History) -> bool:
    """Whether it holds more than the checkpoint's history and what was logged after that."""
    found = disk.read_text(folder / METRICS) or ""
    now = set(next(csv.reader([found.partition("\n")[0]]), []))
    # A metric that is newer than the run's format has no values, and no column yet.
    logged = [
        x
        for x, values in history.metrics.items()
        if as_text(x) in now or not np.isnan(values).all()
    ]
    written = _as_csv(seeds, history.with_metrics({"timesteps", *logged, *_FIRST}))
    if written.startswith(found):
        return False
    if found.startswith(written):  # The last row may have been cut short.
        later = found.removeprefix(written).splitlines()
        return not all(re.fullmatch(r"[\d,.e+\-nanif]*", row) for row in later)
    before = set(next(csv.reader([written.partition("\n")[0]])))
    has_grown = now > before and all(name.startswith("env/") for name in now - before)
    return not has_grown  # A simulator may log something new at any time.


def append_metrics(folder: Path, seeds: list[int], logs: History) -> None:
    disk.append(folder / METRICS, format_rows(_rows(seeds, logs)).encode())


def read_metrics(folder: Path) -> History:
    """What a seed has not logged, as in a run that is being written, is NaN."""
    path = existing(folder / METRICS)
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        lines = [(line, row) for line, row in enumerate(csv.reader(file), 1) if any(row)]
    names = [name.removeprefix("'") for name in lines.pop(0)[1]] if lines else []
    if names[:2] != ["seed", "timesteps"]:
        raise ValueError(f"{path} must begin with `seed,timesteps`; resume the run to rewrite it.")
    if lines and len(lines[-1][1]) < len(names):
        lines.pop()

    table = np.empty((len(lines), len(names)))
    for index, (line, row) in enumerate(lines):
        try:
            table[index] = [float(cell or "nan") for _, cell in zip(names, row, strict=True)]
        except ValueError:
            raise ValueError(
                f"{path}, line {line} is not {len(names)} numbers; resume the run to rewrite it."
            ) from None
    (seeds, lanes), (steps, points) = (np.unique(x, return_inverse=True) for x in table.T[:2])
    values = np.full((len(names), len(seeds), len(steps)), np.nan)
    values[:, lanes, points] = table.T
    return History(steps, dict(zip(names, values, strict=True)))


def read_clock(folder: Path) -> dict[int, float]:
    """Seconds by steps. A row that a kill has cut short is dropped."""
    rows = re.findall(r"^(\d+),(\d+\.\d+)\r?\n", disk.read_text(folder / CLOCK) or "", re.MULTILINE)
    return {int(steps): float(seconds) for steps, seconds in rows}


class Clock:
    """When each log point was reached. It is apart from the metrics, which resume bit for bit.

    A resumed run goes on from the time of its checkpoint's last log point.
    """

    def __init__(self, folder: Path, history: History, began: float) -> None:
        self._path, known = folder / CLOCK, read_clock(folder)
        kept = {steps: known[steps] for steps in history.steps.tolist() if steps in known}
        # Without the time so far, later times would flatter the run.
        self._is_known = len(kept) == len(history.steps)
        self._zero = began - max(kept.values(), default=0)
        rows = [f"{steps},{seconds:.3f}\n" for steps, seconds in kept.items()]
        disk.write_text(self._path, "".join(["timesteps,seconds\n", *rows]))

    def append(self, logs: History) -> None:
        if self._is_known:
            row = f"{logs.steps[-1]},{time.monotonic() - self._zero:.3f}\n"
            disk.append(self._path, row.encode())


def unknown_metric(metric: Any, names: Iterable[str]) -> ValueError:
    needs_evaluation = metric == "eval_return"
    advice = "Set eval_episodes to log it." if needs_evaluation else checks.suggest(metric, names)
    return ValueError(f"There is no metric {metric!r}. {advice}")


def format_rows(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def as_text(cell: str) -> str:
    """So that a spreadsheet does not take it for a formula."""
    is_number = re.fullmatch(r"-[\d.]+(e[+-]?\d+)?", cell)
    return f"'{cell}" if cell.startswith(tuple("=+-@'\t\r")) and not is_number else cell


def _as_csv(seeds: list[int], history: History) -> str:
    header = ["seed", "timesteps", *map(as_text, _columns(history))]
    return format_rows([header, *_rows(seeds, history)])


def _columns(history: History) -> list[str]:
    return [*_FIRST, *sorted(history.metrics.keys() - {"timesteps", *_FIRST})]


def _rows(seeds: list[int], history: History) -> list[list[Any]]:
    columns = [np.asarray(history.metrics[name]) for name in _columns(history)]
    return [
        [seed, steps, *(column[lane, point] for column in columns)]
        for point, steps in enumerate(history.steps)
        for lane, seed in enumerate(seeds)
    ]


class EventFiles:
    """New files, which tell TensorBoard to forget what earlier ones logged after `steps`.

    tensorboardX's own writer needs a thread and an open file for each seed, and hides a full disk.
    """

    def __init__(self, folder: Path, seeds: list[int], steps: int) -> None:
        name = f"events.out.tfevents.{time.time():.6f}"
        self._paths = [folder / "tensorboard" / f"seed_{seed}" / name for seed in seeds]
        restart = _record(step=steps + 1, session_log=SessionLog(status=SessionLog.START))
        for path in self._paths:
            with disk.writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            disk.append(path, _record(file_version="brain.Event:2") + restart)

    def append(self, logs: History) -> None:
        metrics = {name: x.tolist() for name, x in logs.metrics.items() if name != "timesteps"}
        for lane, path in enumerate(self._paths):
            records = []
            for point, steps in enumerate(logs.steps.tolist()):
                values = [{"tag": n, "simple_value": x[lane][point]} for n, x in metrics.items()]
                records.append(_record(step=steps, summary=Summary(value=values)))
            disk.append(path, b"".join(records))


def _record(**fields: Any) -> bytes:
    """An event in the TFRecord framing: its length and its bytes, each with a checksum."""
    event = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = struct.pack("<Q", len(event)), event
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
