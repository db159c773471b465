"""Track files in the INTERACTION dataset's CSV layout."""

import csv
import itertools
import math
import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from purerl.core.paths import as_path, existing
from purerl.envs.driving.track import DT, Track

MAX_BYTES = 256_000_000
_NUMBERS = ("frame_id", "x", "y", "vx", "vy", "psi_rad", "length", "width")
_LINES_ABOVE_THE_HEADER, _LARGEST = 20, 1e9


def read_recordings(source: Any) -> list[list[Track]]:
    """The tracks of each file, or of each case in one. A folder stands for its vehicle files."""
    several = source if isinstance(source, list | tuple) and source else [source]
    files = [file for entry in several for file in _files(existing(as_path("tracks", entry)))]
    if (size := sum(map(os.path.getsize, files))) > MAX_BYTES:
        raise ValueError(
            f"tracks is {size / 1e6:,.0f} MB, in {', '.join(map(str, files))}; "
            f"use at most {MAX_BYTES / 1e6:.0f} MB."
        )
    return [recording for file in files for recording in _read(file)]


def write_tracks(path: Path, recordings: Sequence[Sequence[Track]]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        skipped = 0 if len(recordings) > 1 else 1
        names = ["case_id", "track_id", "frame_id", "timestamp_ms", "agent_type", *_NUMBERS[1:]]
        writer.writerow(names[skipped:])
        for case, tracks in enumerate(recordings, 1):
            for number, track in enumerate(tracks, 1):
                x, y, heading, _ = track.poses(track.distance).T
                turn = np.exp(1j * heading)
                motion = x, y, track.speed * turn.real, track.speed * turn.imag, np.angle(turn)
                for frame, row in enumerate(np.transpose(motion).round(4), track.first_frame):
                    size = np.round(track.size, 4)
                    writer.writerow(
                        [case, number, frame, 100 * frame, "car", *row, *size][skipped:]
                    )


def _files(path: Path) -> list[Path]:
    if path.is_dir() and not (found := sorted(path.glob("vehicle_tracks_*.csv"))):
        raise FileNotFoundError(f"{path} has no vehicle_tracks_NNN.csv; name the files themselves.")
    return found if path.is_dir() else [path]


def _read(path: Path) -> list[list[Track]]:
    by_track: dict[tuple[str, str], array[float]] = {}
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        try:
            for key, numbers in _rows(path, file):
                by_track.setdefault(key, array("d")).extend(numbers)
        except csv.Error as error:
            raise ValueError(f"{path} is not CSV ({error}); save it as CSV in UTF-8.") from None
    if not by_track:
        raise ValueError(f"{path} has no vehicles; use a vehicle_tracks file that has rows.")

    cases: dict[str, list[Track]] = {}
    for case, track in sorted(by_track, key=lambda key: [(len(id), id) for id in key]):
        table = np.reshape(by_track[case, track], (-1, len(_NUMBERS) + 2))
        cases.setdefault(case, []).append(_track(path, _name(case, track), table))
    return list(cases.values())


def _rows(path: Path, file: Iterable[str]) -> Iterator[tuple[tuple[str, str], list[float]]]:
    """Each vehicle row's case and track, and then its `_NUMBERS`, its time and its line."""
    above, delimiter, header = _header(path, lines := iter(file))
    wanted = [*_NUMBERS, "timestamp_ms" if "timestamp_ms" in header else "frame_id"]
    columns = [header.index(name) for name in wanted]
    # A column that is absent reads the empty cell that each row gets at its end.
    case, track, kind = (
        header.index(name) if name in header else -1
        for name in ("case_id", "track_id", "agent_type")
    )
    reader = csv.reader(lines, delimiter=delimiter)
    for row in reader:
        line = above + reader.line_num
        if not "".join(row).strip():
            continue
        extra, row = row[len(header) :], [*row[: len(header)], *[""] * (len(header) - len(row)), ""]
        if "pedestrian" in row[kind].lower() or row[track].strip().lower() == "track_id":
            continue
        key = _id(row[case]), _id(row[track])
        if "".join(extra).strip() or not key[1]:
            raise ValueError(
                f"{path}, line {line}, {_name(*key)}: the cells do not match the header's "
                f"{len(header)}; give each column one, and each row a track_id."
            )
        cells = [row[column] for column in columns]
        numbers = [_number(x if delimiter == "," else x.replace(",", ".")) for x in cells]
        for name, cell, number in zip(wanted, cells, numbers, strict=True):
            if not abs(number) < (math.inf if name == "timestamp_ms" else _LARGEST):
                raise ValueError(
                    f"{path}, line {line}, {_name(*key)}: {name} is {cell!r}; "
                    f"use a number below {_LARGEST:.0e}."
                )
        if "timestamp_ms" not in header:
            numbers[-1] *= 1000 * DT
        yield key, [*numbers, line]


def _header(path: Path, lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """Its line, the delimiter, and the names."""
    needed = ("track_id", *_NUMBERS)
    for number, line in enumerate(itertools.islice(lines, _LINES_ABOVE_THE_HEADER + 1), 1):
        delimiter = max(",;\t|", key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter), [])
        names = ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]
        if len(set(names) & set(needed)) < 2:
            continue
        for name in needed:
            if names.count(name) != 1:
                raise ValueError(
                    f"{path}, line {number}: the header has {names.count(name) or 'no'} {name} "
                    f"column{'s' * (name in names)}; each track needs {', '.join(needed)}."
                )
        return number, delimiter, names
    raise ValueError(
        f"{path}, line 1: there is no header; save it as CSV in UTF-8, with the columns "
        f"{', '.join(needed)}."
    )


def _track(path: Path, name: str, table: np.ndarray) -> Track:
    table = table[table[:, 0].argsort(kind="stable")]
    frame, x, y, vx, vy, heading, length, width, time, line = table.T
    frame_step, time_step = np.diff(frame, prepend=frame[0] - 1), np.diff(time, prepend=np.nan)
    for is_wrong, problem in [
        (frame % 1 != 0, "frame_id is {frame}; use a whole number"),
        (frame_step == 0, "frame {frame} is there twice; keep one"),
        (frame_step > 1, "there is a gap before frame {frame}; fill it, or split the track in two"),
        (abs(time_step - 1000 * DT) > 10, "frames are {step:g} ms apart; resample them to 10 Hz"),
        (np.minimum(length, width) <= 0, "the size is {size}; use a length and width above 0"),
    ]:
        for row in np.flatnonzero(is_wrong)[:1]:
            size = f"{length[row]:g} by {width[row]:g}"
            text = problem.format(frame=f"{frame[row]:.12g}", step=time_step[row], size=size)
            raise ValueError(f"{path}, line {line[row]:.0f}, {name}: {text}.")
    distance = np.concatenate([[0], np.hypot(np.diff(x), np.diff(y)).cumsum()])
    path_rows = np.stack([distance, x, y, np.unwrap(heading)], -1)
    return Track(int(frame[0]), (length[0], width[0]), distance, np.hypot(vx, vy), path_rows)


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan


def _id(cell: str) -> str:
    whole, _, fraction = cell.strip().replace(",", ".").partition(".")
    return whole if not fraction.strip("0") else cell.strip()


def _name(case: str, track: str) -> str:
    return f"track {track or '?'}" + (f" of case {case}" if case else "")
