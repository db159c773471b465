"""Users' files: their paths, and reading arrays with no pickles and within a limit."""

import contextlib
import difflib
import hashlib
import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

PathLike = str | os.PathLike[str]


_DAMAGE = (
    *(ValueError, EOFError, MemoryError, OSError, RuntimeError, SyntaxError, TypeError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


def as_path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise TypeError(f"{name} is {value!r}; give a path, such as 'runs/cartpole'.")
    return Path(os.path.expanduser(value))


def existing(path: Path) -> Path:
    if not path.exists():
        nearest = nearest_path(path)
        advice = f"Did you mean {nearest}?" if nearest else f"The current folder is {Path.cwd()}."
        raise FileNotFoundError(f"{path} does not exist. {advice}")
    return path


def digest_of(files: Iterable[Path]) -> str:
    """Of their contents, in this order."""
    whole = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def nearest_path(path: Path) -> Path | None:
    """An existing path that is spelt much like this one."""
    if path.exists():
        return path
    parent = nearest_path(path.parent)
    if parent is None or not (parent.is_dir() and os.access(parent, os.R_OK)):
        return None
    names = difflib.get_close_matches(path.name, os.listdir(parent), n=1)
    return parent / names[0] if names else None


def read_npz(
    path: Path, max_bytes: int, is_wanted: Callable[[str], bool], remedy: str
) -> dict[str, Any]:
    """Every name in the file. Arrays that are not wanted stay unread, and are None."""
    arrays: dict[str, Any] = {}
    with _naming_damage(path, remedy), zipfile.ZipFile(path) as archive:
        if (size := unpacked_size(path)) <= max_bytes:
            for entry in archive.namelist():
                name = entry.removesuffix(".npy")
                arrays[name] = None
                if name != entry and is_wanted(name):
                    with archive.open(entry) as file:
                        arrays[name] = _read_array(file, repr(name))
            return arrays
    raise too_large(path, size, max_bytes)


def read_npy(path: Path, max_bytes: int, remedy: str) -> np.ndarray:
    if (size := path.stat().st_size) > max_bytes:
        raise too_large(path, size, max_bytes)
    with _naming_damage(path, remedy), path.open("rb") as file:
        return _read_array(file, "it")


def unpacked_size(path: Path) -> int:
    with contextlib.suppress(*_DAMAGE), zipfile.ZipFile(path) as archive:
        return sum(entry.file_size for entry in archive.infolist())
    return path.stat().st_size


def too_large(path: Path | str, size: int, max_bytes: int) -> ValueError:
    return ValueError(
        f"{path} holds {size / 1e6:,.0f} MB; cut it to at most {max_bytes / 1e6:,.0f} MB."
    )


def _read_array(file: IO[bytes], name: str) -> np.ndarray:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "allow_pickle=False" not in str(error):
            raise
        raise ValueError(
            f"{name} holds Python objects, such as a dict or episodes of unequal length, and "
            "pickles are never loaded"
        ) from None


@contextlib.contextmanager
def _naming_damage(path: Path, remedy: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{path} cannot be read ({error}); {remedy}.") from None
