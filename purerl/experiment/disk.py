"""Writing so that a crash leaves either the old thing or the new one."""

import contextlib
import itertools
import json
import logging
import os
import shutil
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PARTIAL = ".purerl.partial"
"""Ends the name of an unfinished write, and of no file that a user would make."""


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names the path in a failure, which neither a full disk nor orbax does."""
    try:
        yield
    except Exception as error:
        cause = getattr(error, "strerror", None) or _system_reason(str(error))
        raise OSError(
            f"Could not write {path}: {cause}. Free some space, or choose a folder that can be "
            "written. Earlier checkpoints are unharmed."
        ) from error


def _system_reason(message: str) -> str:
    """TensorStore buries it in a page of text."""
    reasons = [reason for code in range(1, 125) if (reason := os.strerror(code)) in message]
    return max(reasons, key=len, default=message.partition("\n")[0])


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields where to write the file or the folder, which takes its name once it is on the disk."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with writing(path):
            _delete(partial)
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            for written in [*partial.rglob("*"), partial]:
                _flush(written)
            if path.is_dir():
                set_aside(path, "is in the way")
            partial.replace(path)
            _flush(path.parent)
    finally:
        with contextlib.suppress(OSError):
            _delete(partial)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_bytes(text.encode())


def append(path: Path, content: bytes) -> None:
    with writing(path), path.open("ab") as file:
        file.write(content)


def as_json(data: Any) -> str:
    return json.dumps(data, indent=2) + "\n"


def unused(path: Path) -> Path:
    """The first of name.png, name-2.png and so on that is free."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(x for x in itertools.chain([path], numbered) if not os.path.lexists(x))


def set_aside(path: Path, reason: str) -> None:
    """Makes room, for what may be the user's or their only copy."""
    aside = unused(path.with_name(f"{path.stem}-old{path.suffix}"))
    with writing(aside):
        path.rename(aside)
    warnings.warn(f"{path} {reason}, and is kept as {aside.name}.", stacklevel=2)


def read_text(path: Path) -> str | None:
    """As it was written, whatever git or an editor has since done to its line ends."""
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else None


def remove(folder: Path) -> None:
    """Renamed first, so that half a folder is never taken for a whole one."""
    doomed = folder.with_name(f"{folder.name}.old{PARTIAL}")
    _delete(doomed)
    folder.rename(doomed)
    _delete(doomed)


def remove_partials(folder: Path) -> None:
    for partial in folder.glob(f"*{PARTIAL}"):
        _delete(partial)


def _delete(path: Path) -> None:
    is_folder = path.is_dir() and not path.is_symlink()
    shutil.rmtree(path) if is_folder else path.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    if os.name == "posix":  # Windows can neither open a folder nor flush a file opened to read.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def without_tracebacks() -> Iterator[None]:
    """Keeps a failed save to the one error that it raises.

    Each thread of orbax also logs that error, and each write that was under way then finds its
    event loop closed. Some of both come after the save has returned.
    """

    def is_not_of_orbax(record: logging.LogRecord) -> bool:
        return not (record.exc_info and "orbax" in record.pathname)

    def hook(unraisable: Any) -> None:
        is_late_write = unraisable.object is None and "loop is closed" in str(unraisable.exc_value)
        if not is_late_write:
            earlier_hook(unraisable)

    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(_is_of_another_write)
    logging.getLogger("absl").addFilter(is_not_of_orbax)
    earlier_hook, sys.unraisablehook = sys.unraisablehook, hook
    try:
        yield
        sys.unraisablehook = earlier_hook  # After a failure it stays, for the late ones.
    finally:
        logging.getLogger("absl").removeFilter(is_not_of_orbax)


def _is_of_another_write(record: logging.LogRecord) -> bool:
    return not (record.exc_info and PARTIAL in f"{record.getMessage()} {record.exc_info[1]}")
