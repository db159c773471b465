"""What a simulator reports beside a step: the numbers in its `info` and log, and AMP's features."""

import contextlib
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import jax
import numpy as np

from purerl.core.rollout import FEATURES, FEATURES_VALID

Columns = dict[str, np.ndarray]
"""By name, a float for each environment, which is NaN where it gave none."""

_MAX_DEPTH = 8  # An info may even hold itself.


AMP_OBS = "amp_obs"


def numbers_of(info: Any, prefix: str = "", depth: int = 0) -> dict[str, float]:
    """Of one environment. Nested dicts give names such as "a/b"."""
    numbers: dict[str, float] = {}
    if isinstance(info, Mapping) and depth < _MAX_DEPTH:
        for name, value in info.items():
            if isinstance(value, Mapping):
                numbers |= numbers_of(value, f"{prefix}{name}/", depth + 1)
            elif (number := _number(value)) is not None:
                numbers[f"{prefix}{name}"] = number
    return numbers


def as_columns(rows: Iterable[tuple[int, Mapping[str, float]]], num_envs: int) -> Columns:
    lists: dict[str, list[float]] = {}
    for row, numbers in rows:
        for name, number in numbers.items():
            if name not in lists:
                lists[name] = [np.nan] * num_envs
            lists[name][row] = number
    return {name: np.array(values) for name, values in lists.items()}


def columns_of(info: Any, num_envs: int, prefix: str = "", depth: int = 0) -> Columns:
    """Of a batch: a dict of arrays, with Gymnasium's masks `_name` or without, or a list."""
    if isinstance(info, list | tuple | np.ndarray):
        return as_columns(enumerate(numbers_of(x, prefix) for x in info[:num_envs]), num_envs)
    columns: Columns = {}
    if not isinstance(info, Mapping) or depth >= _MAX_DEPTH:
        return columns
    for name, value in info.items():
        if isinstance(name, str) and name.startswith("_") and name[1:] in info:
            continue
        if isinstance(value, Mapping):
            found = columns_of(value, num_envs, f"{prefix}{name}/", depth + 1)
        else:
            found = _columns(f"{prefix}{name}", value, num_envs)
        if getattr(mask := info.get(f"_{name}"), "shape", None) == (num_envs,):
            found = {key: np.where(on_cpu(mask), x, np.nan) for key, x in found.items()}
        columns |= found
    return columns


def on_cpu(value: Any) -> Any:
    """A torch tensor as a NumPy array, which may share its memory. Anything else as it is."""
    if not (hasattr(value, "detach") and hasattr(value, "cpu")):
        return value
    tensor = value.detach().cpu()
    return (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()


def _columns(name: str, value: Any, num_envs: int) -> Columns:
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    if shape == ():
        number = _number(value)
        return {} if number is None else {name: np.full(num_envs, number)}
    if shape not in ((num_envs,), (num_envs, 1)):
        return {}
    if getattr(getattr(value := on_cpu(value), "dtype", None), "kind", "O") in "biuf":
        return {name: np.array(value, float).reshape(num_envs)}
    if not isinstance(value, list | tuple | np.ndarray):
        return {}
    return as_columns(enumerate(numbers_of({name: x}) for x in value), num_envs)


def _number(value: Any) -> float | None:
    """Also a flag, and an array of one."""
    if type(value) is float:
        return value
    with contextlib.suppress(Exception):  # Whatever does not convert is no number.
        if isinstance(value, Real):
            return float(value)
        if all(size == 1 for size in getattr(value, "shape", (0,))):
            array = np.asarray(on_cpu(value))
            return float(array.item()) if array.dtype.kind in "biuf" else None
    return None


class TaskLog:
    """Means over the steps that wrote each entry. The sums stay on the simulator's device."""

    def __init__(self) -> None:
        self._log: Mapping[str, Any] | None = None
        self._values: dict[str, Any] = {}
        self._sums: dict[str, tuple[Any, int]] = {}

    def add(self, log: Mapping[str, Any] | None) -> None:
        """A task leaves its last log in place until it has a new one, which must count once."""
        for name, value in (log or {}).items():
            if log is self._log and value is self._values.get(name):
                continue
            if hasattr(value, "detach"):
                value = value.detach().float().mean()
            elif not isinstance(value, Real):
                continue
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + value, count + 1
        self._log, self._values = log, dict(log or {})

    def skip(self, log: Mapping[str, Any] | None) -> None:
        self._log, self._values = log, dict(log or {})

    def report(self) -> dict[str, float]:
        sums, self._sums = self._sums, {}
        return {name: float(total) / count for name, (total, count) in sums.items()}


def motion_spec(shape: tuple[int, ...]) -> dict[str, jax.ShapeDtypeStruct]:
    return {
        FEATURES: jax.ShapeDtypeStruct((1, *shape), np.float32),
        FEATURES_VALID: jax.ShapeDtypeStruct((1,), bool),
    }


def motion_extras(features: Any, valid: Any) -> dict[str, Any]:
    """A reset leaves a reference motion in its row, which is not valid as the policy's."""
    return {FEATURES: features[:, None], FEATURES_VALID: valid[:, None]}
