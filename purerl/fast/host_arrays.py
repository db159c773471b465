"""NumPy arrays that a program on a CPU reads in place. It would first copy any other."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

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


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """`np.empty(shape, dtype)`."""
    block = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % _ALIGNMENT)
