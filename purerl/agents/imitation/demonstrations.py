"""The config field `demonstrations`: what it may be, its files, and how a run knows it again."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.agents.imitation import minari
from purerl.agents.imitation.episodes import marks_that_count
from purerl.agents.imitation.records import ACTION, OBS, all_stacked, as_records, is_known
from purerl.core import checks
from purerl.core.files import (
    as_path,
    digest_of,
    existing,
    read_npy,
    read_npz,
    too_large,
    unpacked_size,
)
from purerl.core.rollout import FEATURES

MAX_BYTES = 1_000_000_000


_REMEDY = (
    "save plain arrays of numbers, with np.savez(path, obs=..., action=...), joining episodes "
    "with np.concatenate and naming the entries of a dict 'obs/NAME'"
)
_OTHER_FORMATS = {
    b"\x80": "a pickle, and pickles are never loaded",
    b"\x89HDF": "an HDF5 file, and of a Minari dataset the folder is read",
    b"\x1f\x8b": "packed with gzip",
    b"version https://git-lfs": "a Git LFS pointer, which `git lfs pull` replaces with the file",
}


@dataclasses.dataclass(frozen=True, repr=False)
class Recorded:
    """Records in memory, which compare by their digest."""

    records: Any = dataclasses.field(compare=False)
    count: int
    digest: str

    def __repr__(self) -> str:
        return f"{self.count:,} demonstrations, SHA-256 {self.digest[:16]}"


@dataclasses.dataclass(frozen=True)
class RecordedFile:
    """A file or a folder. It is read only for training, so that a saved policy loads without it."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Stands in a loaded config for demonstrations that were in memory."""


def check_demonstrations(name: str, value: Any) -> Any:
    """Several files become a tuple of `RecordedFile`."""
    if value is None or callable(value) or isinstance(value, Recorded | Unsaved):
        return value
    if _is_path(value):
        return RecordedFile(as_path(name, value))
    if isinstance(value, list | tuple) and any(map(_is_path, value)):
        return tuple(RecordedFile(as_path(f"{name}[{i}]", x)) for i, x in enumerate(value))
    records = as_records(name, checks.concrete(name, value))
    if isinstance(records, tuple) and len(records) == 2:
        records = {OBS: records[0], ACTION: records[1]}
    if checks.is_array(records) and not (records.ndim and records.size):
        raise ValueError(f"{name} is {value!r}; give rows of numbers.")
    return _recorded(records)


def named_records(demonstrations: Any) -> list[tuple[str, Any]]:
    """Of a checked field that is no function: its records, each with a name for messages."""
    if isinstance(demonstrations, Unsaved):
        raise ValueError(
            "This run's demonstrations were in memory, and were not saved; "
            "to train on, give them again with cfg.replace(demonstrations=...)."
        )
    if isinstance(demonstrations, Recorded):
        return [("demonstrations", demonstrations.records)]
    folders = {path: minari.data_folder(path) for path in paths_of(demonstrations)}
    episodes = [
        (str(path), as_records(str(path), minari.read_episodes(folder, MAX_BYTES)))
        for path, folder in folders.items()
        if folder
    ]
    others = [path for path in paths_of(demonstrations) if not folders[path]]
    return episodes + read_files(files_in(others), MAX_BYTES)


def paths_of(demonstrations: Any) -> list[Path]:
    given = demonstrations if isinstance(demonstrations, tuple) else (demonstrations,)
    return [x.path for x in given if isinstance(x, RecordedFile)]


def digest_of_files(demonstrations: Any) -> str:
    """Empty if the field names none."""
    paths = paths_of(demonstrations)
    return digest_of(files_in(paths)) if paths else ""


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _recorded(records: Any) -> Recorded:
    """Run folders hold this count and digest, so the names and the order here cannot change."""
    whole = all_stacked(records)
    layouts = {FEATURES: whole}
    if isinstance(whole, dict):
        layouts = {FEATURES: whole[FEATURES]} if FEATURES in whole else {}
        if OBS in whole:
            layouts["pairs"] = {key: whole[key] for key in (OBS, ACTION)}
        layouts["with_marks"] = marks_that_count(whole)
    digest = hashlib.sha256()
    for path, given in jax.tree.leaves_with_path(layouts):
        with np.errstate(over="ignore"):
            x = given.astype(jax.dtypes.canonicalize_dtype(given.dtype.newbyteorder("=")))
        digest.update(f"{path}{x.shape}{x.dtype}".encode() + x.tobytes())
    first = jax.tree.leaves(layouts, is_leaf=lambda x: isinstance(x, list))[0]
    count = len(first) if isinstance(first, list) or first.ndim else 1
    return Recorded(records, count, digest.hexdigest())


def files_in(paths: Iterable[Path]) -> list[Path]:
    """A folder stands for the .npz and .npy files directly in it, or for a Minari dataset's."""
    files = []
    for path in paths:
        if dataset := minari.data_folder(path):
            found = sorted(x for x in dataset.rglob("*") if x.is_file())
        else:
            found = sorted(path.glob("[!.]*.[nN][pP][yzYZ]")) if existing(path).is_dir() else [path]
        if not found:
            raise ValueError(f"{path} is a folder with no .npz or .npy file; {_REMEDY}.")
        files += found
    return files


def read_files(files: list[Path], max_bytes: int) -> list[tuple[str, Any]]:
    """Records, each with a name for messages. Files such as obs.npy and actions.npy make one."""
    if len(files) > 1 and (size := sum(map(unpacked_size, files))) > max_bytes:
        raise too_large(f"demonstrations, in its {len(files):,} files,", size, max_bytes)
    contents: list[tuple[Path, Any]] = []
    by_folder: dict[Path, dict[str, Any]] = {}
    fields = {x.parent for x in files if x.suffix.lower() == ".npy" and is_known(x.stem)}
    for path in files:
        if len(files) > 1 and path.parent in fields and path.suffix.lower() == ".npy":
            array = _read(path, max_bytes) if is_known(path.stem) else None
            by_folder.setdefault(path.parent, {})[path.stem] = array
        else:
            contents.append((path, _read(path, max_bytes)))
    return [(str(path), as_records(str(path), x)) for path, x in (*contents, *by_folder.items())]


def _read(path: Path, max_bytes: int) -> Any:
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return read_npy(path, max_bytes, _REMEDY)
    if start.startswith(b"PK"):
        arrays = read_npz(path, max_bytes, is_known, _REMEDY)
        if not any(name.endswith("data.pkl") for name in arrays):
            return arrays
        cause = "a pickle from torch.save, and pickles are never loaded"
    else:
        causes = (cause for magic, cause in _OTHER_FORMATS.items() if start.startswith(magic))
        cause = next(causes, "not an .npz or .npy file" if start else "empty")
    raise ValueError(f"{path} cannot be read (it is {cause}); {_REMEDY}.")
