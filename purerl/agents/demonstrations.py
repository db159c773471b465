"""The config field `demonstrations`: what it may be, and how a run knows it again."""

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.agents.demonstration_episodes import marks_that_count
from purerl.agents.demonstration_files import files_in, read_files
from purerl.agents.demonstration_records import ACTION, OBS, all_stacked, as_records
from purerl.core import checks
from purerl.core.paths import as_path, digest_of
from purerl.core.rollout import FEATURES

MAX_BYTES = 1_000_000_000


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
    return read_files(files_in(paths_of(demonstrations)), MAX_BYTES)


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
