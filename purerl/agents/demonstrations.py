"""The config field `demonstrations`: what it may be, and reading it."""

import dataclasses
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.core import checks
from purerl.core.npz_files import read_npz
from purerl.core.paths import as_path, digest_of, existing
from purerl.core.rollout import FEATURES, FEATURES_VALID, RESET_ONLY, Rollout

MAX_BYTES = 1_000_000_000
PAIRS = "pairs"
_SPELLINGS = {"observation": "obs", "observations": "obs", "actions": "action", "acts": "action"}

Layouts = dict[str, Any]
"""Rows of "features", or "pairs" of "obs" and "action", or both."""


@dataclasses.dataclass(frozen=True, repr=False)
class Recorded:
    """Rows in memory, which compare by their digest."""

    layouts: Layouts = dataclasses.field(compare=False)
    digest: str

    def __repr__(self) -> str:
        count = len(jax.tree.leaves(self.layouts)[0])
        return f"{count:,} demonstrations, SHA-256 {self.digest[:16]}"


@dataclasses.dataclass(frozen=True)
class RecordedFile:
    """Read only for training, so that a saved policy loads without it."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def layouts(self) -> Layouts:
        return _checked(str(self.path), _read_npz(existing(self.path)))

    @property
    def digest(self) -> str:
        return digest_of([existing(self.path)])


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Stands in a loaded config for demonstrations that were in memory."""

    @property
    def layouts(self) -> Layouts:
        raise ValueError(
            "This run's demonstrations were in memory, and were not saved; "
            "to train on, give them again with cfg.replace(demonstrations=...)."
        )


def check_demonstrations(name: str, value: Any) -> Any:
    if value is None or callable(value) or isinstance(value, Recorded | Unsaved):
        return value
    if isinstance(value, str | os.PathLike):
        return RecordedFile(as_path(name, value))
    if isinstance(checks.concrete(name, value), Rollout):
        value = _from_rollout(jax.device_get(value))
    elif isinstance(value, tuple) and len(value) == 2:
        value = {"obs": value[0], "action": value[1]}
    layouts, digest = _checked(name, value), hashlib.sha256()
    for path, x in jax.tree.leaves_with_path(layouts):
        digest.update(f"{path}{x.shape}{x.dtype}".encode() + x.tobytes())
    return Recorded(layouts, digest.hexdigest())


def _from_rollout(rollout: Rollout) -> Any:
    stepped = ~rollout.extras.get(RESET_ONLY, np.zeros_like(rollout.terminated))
    rows = jax.tree.map(lambda x: x[stepped], {"obs": rollout.obs, "action": rollout.action})
    if FEATURES in rollout.extras:
        rows[FEATURES] = jax.tree.map(lambda x: x[rollout[FEATURES_VALID]], rollout[FEATURES])
    return rows


def _read_npz(path: Path) -> dict[str, Any]:
    """A name such as "obs/camera" is an entry of a dict. Arrays that we do not know stay unread."""

    def is_known(key: str) -> bool:
        return _spelt(key.partition("/")[0]) in (FEATURES, "obs", "action")

    remedy = "save plain arrays of numbers, with np.savez(path, obs=..., action=...)"
    arrays = read_npz(path, MAX_BYTES, is_known, remedy)
    content: dict[str, Any] = {}
    for key, array in arrays.items():
        name, _, entry = key.partition("/")
        if entry and name in arrays:
            raise ValueError(f"{path} has both {name!r} and {key!r}; keep one of them.")
        content[name] = content.get(name, {}) | {entry: array} if entry else array
    return content


def _checked(name: str, value: Any) -> Layouts:
    if not isinstance(value, Mapping):
        return {FEATURES: _as_rows(name, value)}
    given = {_spelt(key): x for key, x in value.items()}
    layouts = {FEATURES: given[FEATURES]} if FEATURES in given else {}
    if {"obs", "action"} <= given.keys():
        layouts[PAIRS] = {key: given[key] for key in ("obs", "action")}
    if not layouts or len(given) < len(value):
        raise ValueError(
            f"{name} has {sorted(value)}; give 'obs' and 'action', or 'features', each once."
        )
    return {layout: _as_rows(name, rows) for layout, rows in layouts.items()}


def _as_rows(name: str, value: Any) -> Any:
    def as_array(path: Any, leaf: Any) -> np.ndarray:
        where = name + jax.tree_util.keystr(path)
        try:
            given = np.array(leaf)
        except ValueError:
            raise ValueError(
                f"{where} has parts of unequal shape; join the episodes with np.concatenate, "
                "and give {'obs': ..., 'action': ...}."
            ) from None
        if given.dtype.kind not in "biuf" or not given.ndim or not len(given):
            raise ValueError(f"{where} is {given.dtype}{list(given.shape)}; give rows of numbers.")
        with np.errstate(over="ignore"):
            x = given.astype(jax.dtypes.canonicalize_dtype(given.dtype.newbyteorder("=")))
        for row in np.argwhere(~np.isfinite(x))[:1]:
            raise ValueError(
                f"{where} has {given[tuple(row)]} in row {row[0]}; leave that row out."
            )
        return x

    rows = jax.tree.map_with_path(as_array, value, is_leaf=lambda x: not isinstance(x, dict))
    if len({len(x) for x in jax.tree.leaves(rows)}) != 1:
        raise ValueError(
            f"{name} has {jax.tree.map(len, rows)} rows; give one action for each obs."
        )
    return rows


def _spelt(name: Any) -> str:
    return _SPELLINGS.get(str(name).lower(), str(name).lower())
