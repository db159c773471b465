"""Where commands write when they are not told: runs/NAME, runs/NAME-2 and so on."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from purerl.core.files import as_path
from purerl.experiment import disk

RUNS = Path("runs")


def output_file(out: str | None, default: str) -> Path:
    """Only a file that --out names is replaced."""
    return disk.unused(Path(default)) if out is None else as_path("--out", out)


def last_folder(name: str) -> Path:
    return _numbered(name, max(_taken(name), default=1))


@contextlib.contextmanager
def new_folder(name: str) -> Iterator[Path]:
    """Made at once, since jobs that start together must differ. It goes again if it stays empty."""
    with disk.writing(RUNS):
        for number in itertools.count(max(_taken(name), default=0) + 1):
            with contextlib.suppress(FileExistsError):
                (folder := _numbered(name, number)).mkdir(parents=True)
                break
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            folder.rmdir()


def _taken(name: str) -> list[int]:
    found = (re.fullmatch(rf"{re.escape(name)}(?:-(\d+))?", path.name) for path in RUNS.glob("*"))
    return [int(match[1] or 1) for match in found if match]


def _numbered(name: str, number: int) -> Path:
    return RUNS / (name if number == 1 else f"{name}-{number}")
