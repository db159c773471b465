"""NumPy arrays that a program on a CPU reads in place. It would first copy any other."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from purerl.core.rollout import Row
from purerl.fast.switch import uses_tricks

_ALIGNMENT = 64
_LARGE = 32 * 1024  # Bytes. Below this, a second copy costs less than the detour.


def copied(value: Any) -> np.ndarray:
    """`np.array(value)`."""
    if type(value) is not np.ndarray or value.nbytes < _LARGE or value.dtype.hasobject:
        return np.array(value)
    copy = aligned(value.shape, value.dtype)
    copy[...] = value
    return copy


def stacked(rows: Sequence[Any]) -> np.ndarray:
    """`np.array(rows)`, for arrays of one form."""
    first = rows[0]
    if type(first) is not np.ndarray or first.nbytes * len(rows) < _LARGE:
        return np.array(rows)
    return np.stack(rows, out=aligned((len(rows), *first.shape), first.dtype))


def overlapping_observations(rows: Sequence[Row]) -> Row:
    """The stacked `obs` and `next_obs` as views of one array, or nothing if they do not overlap.

    Images are most of a rollout's bytes.
    """
    overlap = all(b["obs"] is a["next_obs"] for a, b in itertools.pairwise(rows))
    if not (uses_tricks() and overlap and type(rows[0]["obs"]) is np.ndarray):
        return {}
    seen = stacked([rows[0]["obs"], *(row["next_obs"] for row in rows)])
    return {"obs": seen[:-1], "next_obs": seen[1:]}


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """`np.empty(shape, dtype)`."""
    block = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % _ALIGNMENT)
