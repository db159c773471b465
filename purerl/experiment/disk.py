"""Writing so that a crash leaves either the old thing or the new one."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PARTIAL = ".partial"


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
                remove(path)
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
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    if os.name == "posix":  # Windows can neither open a folder nor flush a file opened to read.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
