"""Keeping the processes of `jax.distributed` in step. Each calls these at the same places.

With one process they do nothing more than call their argument.
"""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

T = TypeVar("T")

# Each size of message is a compiled program, so there are few.
_MESSAGE_BYTES = 2**12, 2**18, 2**24
_ERRORS = FileExistsError, FileNotFoundError, BlockingIOError, OSError, TypeError, ValueError


def are_several() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1  # It starts no back end.


def is_leader() -> bool:
    return not are_several() or jax.process_index() == 0


def highest(number: int) -> int:
    return int(_from_all(number).max()) if are_several() else number


def together(function: Callable[[], T]) -> T:
    """Each process's own result. An error in one is raised in all, or the others would wait."""
    if not are_several():
        return function()
    try:
        result = function()
    except (Exception, SystemExit) as error:
        _first_error(error)
        raise
    if elsewhere := _first_error(None):
        raise elsewhere
    return result


def on_leader(function: Callable[[], object]) -> None:
    together(function if is_leader() else lambda: None)


def from_leader(function: Callable[[], T]) -> T:
    """The leader's result, in every process."""
    result: Any = together(function if is_leader() else lambda: None)
    return _sent_by(0, result) if are_several() else result


def whole_array(array: Any) -> np.ndarray:
    """With the parts that other processes hold. It passes through each device."""
    if isinstance(array, np.ndarray) or array.is_fully_addressable:
        return np.asarray(array)
    return multihost_utils.process_allgather(array, tiled=True)


def _first_error(own: BaseException | None) -> Exception | None:
    if not (failed := _from_all(own is not None)).any():
        return None
    kind = next((kind for kind in _ERRORS if isinstance(own, kind)), RuntimeError)
    return _sent_by(index := int(failed.argmax()), kind(f"In process {index}: {own}"))


def _from_all(number: int) -> np.ndarray:
    return multihost_utils.process_allgather(np.int32(number))


def _sent_by(index: int, value: T) -> T:
    """What is unpickled here was pickled a moment ago by another process of the same job."""
    is_source = jax.process_index() == index

    def send(data: bytes, size: int) -> bytes:
        words = np.frombuffer(data.ljust(size, b"\0"), np.uint32)
        return multihost_utils.broadcast_one_to_all(words, is_source).tobytes()

    data = pickle.dumps(value) if is_source else b""
    length = int.from_bytes(send(len(data).to_bytes(8), 8))
    size = next((size for size in _MESSAGE_BYTES if size >= length), _MESSAGE_BYTES[-1])
    parts = [send(data[start : start + size], size) for start in range(0, length, size)]
    return value if is_source else pickle.loads(b"".join(parts))
