"""Track files in the INTERACTION dataset's CSV layout."""

import csv
import itertools
import math
import os
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from purerl.core import checks
from purerl.core.files import as_path, existing
from purerl.envs.tasks.driving.scene import DT, Track

MAX_BYTES = 256_000_000
_NUMBERS = ("frame_id", "x", "y", "vx", "vy", "psi_rad", "length", "width")
# Thousands, where a space or a second mark shows that they are: 2 044, 2,044.8 and 2.044,8.
_GROUPED = re.compile(
    r"(?![-+]?\d+[.,]\d+$)([-+]?[1-9]\d{0,2}([.,'\s])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?"
)
MAX_AT_ONCE = 1_000
_LINES_ABOVE_THE_HEADER, _LARGEST, _LONGEST_STEP = 20, 1e9, 15


def csv_files(source: Any) -> list[Path]:
    """From one path or several. A folder stands for its vehicle files."""
    paths = checks.one_or_more("tracks", source, as_path)
    files = [file for path in paths for file in _files(existing(path))]
    if (size := sum(map(os.path.getsize, files))) > MAX_BYTES:
        raise ValueError(
            f"tracks is {size / 1e6:,.0f} MB, in {', '.join(map(str, files))}; "
            f"use at most {MAX_BYTES / 1e6:.0f} MB."
        )
    return files


def read_recordings(files: Iterable[Path]) -> list[list[Track]]:
    """The tracks of each file, or of each case in one."""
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
        for key, numbers in _rows(path, file):
            by_track.setdefault(key, array("d")).extend(numbers)
    if not by_track:
        raise ValueError(f"{path} has no vehicles; use a vehicle_tracks file that has rows.")

    cases: dict[str, list[Track]] = {}
    for case, track in sorted(by_track, key=lambda key: [(len(id), id) for id in key]):
        table = np.reshape(by_track[case, track], (-1, len(_NUMBERS) + 2))
        cases.setdefault(case, []).append(_track(path, _name(case, track), table))
    for case, tracks in cases.items():
        _check_crowding(path, case, tracks)
    _check_speeds(path, [track for tracks in cases.values() for track in tracks])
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
    for line, row in _cells(path, lines, delimiter, above):
        if not "".join(row).strip():
            continue
        extra, row = row[len(header) :], [*row[: len(header)], *[""] * (len(header) - len(row)), ""]
        if "pedestrian" in row[kind].lower() or row[track].strip().lower() == "track_id":
            continue
        key = _id(row[case]), _id(row[track])
        if not key[1]:
            raise ValueError(
                f"{path}, line {line}: track_id is empty; give each row one, and delete "
                "rows of units, totals or notes."
            )
        if "".join(extra).strip():
            raise ValueError(
                f"{path}, line {line}, {_name(*key)}: the cells do not match the header's "
                f"{len(header)}; give each column one."
            )
        cells = [row[column] for column in columns]
        numbers = [_number(x, has_decimal_commas=delimiter != ",") for x in cells]
        for name, cell, number in zip(wanted, cells, numbers, strict=True):
            if not abs(number) < (math.inf if name == "timestamp_ms" else _LARGEST):
                wish = "a plain number" if math.isnan(number) else f"a number below {_LARGEST:.0e}"
                raise ValueError(
                    f"{path}, line {line}, {_name(*key)}: {name} is {cell!r}; use {wish}."
                )
        if "timestamp_ms" not in header:
            numbers[-1] *= 1000 * DT
        yield key, [*numbers, line]


def _cells(
    path: Path, lines: Iterator[str], delimiter: str, line: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row after that line, with the line on which it begins."""
    reader, above = csv.reader(lines, delimiter=delimiter, strict=True), line
    try:
        for row in reader:
            yield line + 1, row
            line = above + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line + 1}: this row is not CSV ({error}); look for a stray quote."
        ) from None


def _header(path: Path, lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """Its line, the delimiter, and the names."""
    needed = ("track_id", *_NUMBERS)
    for number, line in enumerate(itertools.islice(lines, _LINES_ABOVE_THE_HEADER + 1), 1):
        delimiter = max(",;\t|", key=line.count)
        cells = next(csv.reader([line[:10_000]], delimiter=delimiter), [])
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
    moved = np.hypot(np.diff(x, prepend=x[0]), np.diff(y, prepend=y[0]))
    for is_wrong, problem in [
        (frame % 1 != 0, "frame_id is {frame}; use a whole number"),
        (frame_step == 0, "frame {frame} is there twice; keep one"),
        (frame_step > 1, "there is a gap before frame {frame}; fill it, or split the track in two"),
        (abs(time_step - 1000 * DT) > 10, "frames are {step:g} ms apart; resample them to 10 Hz"),
        (np.minimum(length, width) <= 0, "the size is {size}; use a length and width above 0"),
        (moved > _LONGEST_STEP, "it jumps {moved:.0f} m in one frame; mend x and y, in metres"),
        (abs(heading) > 4 * np.pi, "psi_rad is {heading:g}; give it in radians"),
    ]:
        for row in np.flatnonzero(is_wrong)[:1]:
            size = f"{length[row]:g} by {width[row]:g}"
            values = {"step": time_step[row], "moved": moved[row], "heading": heading[row]}
            text = problem.format(frame=f"{frame[row]:.12g}", size=size, **values)
            raise ValueError(f"{path}, line {line[row]:.0f}, {name}: {text}.")
    distance = moved.cumsum()
    path_rows = np.stack([distance, x, y, np.unwrap(heading)], -1)
    return Track(int(frame[0]), (length[0], width[0]), distance, np.hypot(vx, vy), path_rows)


def _check_crowding(path: Path, case: str, tracks: list[Track]) -> None:
    frames = np.concatenate([x.first_frame + np.arange(len(x.speed)) for x in tracks])
    frames, counts = np.unique(frames, return_counts=True)
    if counts.max() > MAX_AT_ONCE:
        raise ValueError(
            f"{path} has {counts.max():,} vehicles in frame {frames[counts.argmax()]}"
            f"{f' of case {case}' * bool(case)}; use at most {MAX_AT_ONCE:,}."
        )


def _check_speeds(path: Path, tracks: list[Track]) -> None:
    """Over the whole file, since single frames are noisy."""
    moved = np.concatenate([np.diff(track.distance) / DT for track in tracks])
    stated = np.concatenate([track.speed[1:] for track in tracks])
    moving = np.maximum(moved, stated) > 2
    if moving.any() and not 2 / 3 < stated[moving].sum() / (moved[moving].sum() + 1e-9) < 3 / 2:
        raise ValueError(
            f"{path} has a mean speed of {stated[moving].mean():.3g} in vx and vy, and of "
            f"{moved[moving].mean():.3g} from x and y; use metres, metres a second, and 10 Hz."
        )


def _number(cell: str, has_decimal_commas: bool) -> float:
    try:
        return float(cell.replace(",", ".") if has_decimal_commas else cell)
    except ValueError:
        if not (grouped := _GROUPED.fullmatch(cell.strip())):
            return math.nan
        return float(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")


def _id(cell: str) -> str:
    whole, _, fraction = cell.strip().replace(",", ".").partition(".")
    return whole if not fraction.strip("0") else cell.strip()


def _name(case: str, track: str) -> str:
    return f"track {track or '?'}" + (f" of case {case}" if case else "")
