"""The config field `demonstrations`: what it may be, and reading it."""

import dataclasses
import hashlib
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.core import checks
from purerl.core.paths import as_path, existing
from purerl.core.rollout import FEATURES, FEATURES_VALID, RESET_ONLY, Rollout

MAX_BYTES = 1_000_000_000
_SPELLINGS = {"observation": "obs", "observations": "obs", "actions": "action", "acts": "action"}


@dataclasses.dataclass(frozen=True, repr=False)
class Recorded:
    """Rows in memory, which compare by their digest."""

    rows: Any = dataclasses.field(compare=False)
    digest: str

    def __repr__(self) -> str:
        return f"{len(jax.tree.leaves(self.rows)[0]):,} demonstrations, SHA-256 {self.digest[:16]}"


@dataclasses.dataclass(frozen=True)
class RecordedFile:
    """Read only for training, so that a saved policy loads without it."""

    path: Path
    version: tuple[int, int] | None

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def rows(self) -> Any:
        return _checked(str(self.path), _read_npz(existing(self.path)))


def check_demonstrations(name: str, value: Any) -> Any:
    if value is None or callable(value) or isinstance(value, Recorded):
        return value
    if isinstance(value, str | os.PathLike):
        stat = file.stat() if (file := as_path(name, value)).exists() else None
        return RecordedFile(file, stat and (stat.st_mtime_ns, stat.st_size))
    if isinstance(checks.concrete(name, value), Rollout):
        value = _from_rollout(jax.device_get(value))
    elif isinstance(value, tuple) and len(value) == 2:
        value = {"obs": value[0], "action": value[1]}
    rows, digest = _checked(name, value), hashlib.sha256()
    for path, x in jax.tree.leaves_with_path(rows):
        digest.update(f"{path}{x.shape}{x.dtype}".encode() + x.tobytes())
    return Recorded(rows, digest.hexdigest())


def _from_rollout(rollout: Rollout) -> Any:
    if FEATURES in rollout.extras:
        return jax.tree.map(lambda x: x[rollout[FEATURES_VALID]], rollout[FEATURES])
    stepped = ~rollout.extras.get(RESET_ONLY, np.zeros_like(rollout.terminated))
    return jax.tree.map(lambda x: x[stepped], {"obs": rollout.obs, "action": rollout.action})


def _read_npz(path: Path) -> dict[str, Any]:
    """A name such as "obs/camera" is an entry of a dict."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_BYTES:
            raise ValueError(f"it holds {size / 1e9:.1f} GB, and the limit is {MAX_BYTES / 1e9:g}")
        content: dict[str, Any] = {}
        with np.load(path, allow_pickle=False) as arrays:
            for key in arrays:
                name, _, entry = key.partition("/")
                if _spelt(name) in (FEATURES, "obs", "action"):
                    inner = content.get(name, {}) | {entry: arrays[key]} if entry else None
                    content[name] = inner or arrays[key]
            return content or dict.fromkeys(arrays)
    except (ValueError, zipfile.BadZipFile, EOFError, MemoryError, IsADirectoryError) as error:
        raise ValueError(
            f"{path} cannot be read ({error}); save plain arrays of numbers, with "
            "np.savez(path, obs=..., action=...)."
        ) from None


def _checked(name: str, value: Any) -> Any:
    """An array of features, or a dict of "obs" and "action"."""
    if isinstance(value, Mapping):
        given = {_spelt(key): x for key, x in value.items()}
        if FEATURES not in given and not {"obs", "action"} <= given.keys():
            raise ValueError(f"{name} has {sorted(value)}; give 'obs' and 'action', or 'features'.")
        value = given[FEATURES] if FEATURES in given else {k: given[k] for k in ("obs", "action")}

    def as_rows(path: Any, leaf: Any) -> np.ndarray:
        where, x = name + jax.tree_util.keystr(path), np.array(leaf)
        if x.dtype.kind not in "biuf" or not x.ndim or not len(x):
            raise ValueError(f"{where} is {x.dtype}{list(x.shape)}; give rows of numbers.")
        for row in np.argwhere(~np.isfinite(x))[:1]:
            raise ValueError(f"{where} has {x[tuple(row)]} in row {row[0]}; leave that row out.")
        return x.astype(jax.dtypes.canonicalize_dtype(x.dtype.newbyteorder("=")), copy=False)

    rows = jax.tree.map_with_path(as_rows, value, is_leaf=lambda x: not isinstance(x, dict))
    if len({len(x) for x in jax.tree.leaves(rows)}) != 1:
        raise ValueError(
            f"{name} has {jax.tree.map(len, rows)} rows; give one action for each obs."
        )
    return rows


def _spelt(name: Any) -> str:
    return _SPELLINGS.get(str(name).lower(), str(name).lower())
