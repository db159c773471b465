"""Paths that users give."""

import difflib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]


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
