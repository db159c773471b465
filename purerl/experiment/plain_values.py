"""A config's values as plain data, which JSON and YAML can hold, and back.

A value that only Python can give, such as a network, is stored as a description. That is enough to
compare it, and is never evaluated.
"""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.config import Config
from purerl.core.schedules import CosineSchedule, LinearSchedule
from purerl.experiment.algorithms import algorithm_name
from purerl.ops.keys import is_key

SCHEDULES = {"linear": LinearSchedule, "cosine": CosineSchedule}
_ARRAY, _PYTHON = "$array", "$python"


def config_as_plain(cfg: Config) -> dict[str, Any]:
    fields = {field.name: getattr(cfg, field.name) for field in dataclasses.fields(cfg)}
    return {"algorithm": algorithm_name(cfg) or {_PYTHON: type(cfg).__name__}} | as_plain(fields)


def as_plain(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: as_plain(value[key]) for key in value}
    if type(value) in (list, tuple):
        return [as_plain(entry) for entry in value]
    if checks.is_array(value) and not is_key(value) and value.dtype.kind in "biuf":
        return {_ARRAY: np.asarray(value).tolist(), "dtype": value.dtype.name}
    for kind, schedule in SCHEDULES.items():
        if type(value) is schedule:
            return {"kind": kind, **vars(value)}
    return {_PYTHON: checks.without_addresses(" ".join(repr(value).split()))}


def with_arrays(value: Any) -> Any:
    """Undoes `as_plain` for arrays."""
    if isinstance(value, Mapping) and _ARRAY in value:
        return np.array(value[_ARRAY], jnp.dtype(value.get("dtype", "float32")))
    if isinstance(value, Mapping):
        return {key: with_arrays(value[key]) for key in value}
    return [with_arrays(entry) for entry in value] if isinstance(value, list) else value


def python_fields(plain: Mapping[str, Any]) -> list[str]:
    """The fields that cannot be made again from their plain form."""
    return [name for name, value in plain.items() if _needs_python(value)]


def _needs_python(value: Any) -> bool:
    if isinstance(value, Mapping):
        return _PYTHON in value or any(map(_needs_python, value.values()))
    return isinstance(value, list) and any(map(_needs_python, value))


def describe(plain: Any) -> str:
    """A plain value in a line, for tables and messages."""
    if not isinstance(plain, dict):
        return f"[{', '.join(map(describe, plain))}]" if isinstance(plain, list) else str(plain)
    if _PYTHON in plain or _ARRAY in plain:
        return str(plain.get(_PYTHON, plain.get(_ARRAY)))
    return "{" + ", ".join(f"{key}: {describe(plain[key])}" for key in sorted(plain)) + "}"
