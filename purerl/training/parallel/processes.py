"""Keeping the processes of `jax.distributed` in step while they share a run."""

import dataclasses
import pickle
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from purerl.core import checks
from purerl.core.config import Config

T = TypeVar("T")

# Each size of message is a compiled program, so there are few.
_MESSAGE_BYTES = 2**12, 2**18, 2**24
_ERRORS = FileExistsError, FileNotFoundError, BlockingIOError, OSError, TypeError, ValueError


def are_several() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1  # It starts no back end.


@dataclasses.dataclass(frozen=True)
class Processes:
    """All the processes if `is_joint`, which then make the same calls. Otherwise this one alone."""

    is_joint: bool

    @classmethod
    def of(cls, cfg: Config) -> "Processes":
        return cls(cfg.num_devices > 1 and are_several())

    @property
    def is_leader(self) -> bool:
        return not self.is_joint or jax.process_index() == 0

    def highest(self, number: int) -> int:
        return int(_from_all(number).max()) if self.is_joint else number

    def together(self, function: Callable[[], T]) -> T:
        """Each process's own result. An error in one is raised in all, or the others would wait."""
        if not self.is_joint:
            return function()
        try:
            result = function()
        except (Exception, SystemExit) as error:
            _first_error(error)
            raise
        if elsewhere := _first_error(None):
            raise elsewhere
        return result

    def on_leader(self, function: Callable[[], object]) -> None:
        self.together(function if self.is_leader else lambda: None)

    def from_leader(self, function: Callable[[], T]) -> T:
        """The leader's result, in every process."""
        result: Any = self.together(function if self.is_leader else lambda: None)
        return _sent_by(0, result) if self.is_joint else result

    def check_same(self, values: Mapping[str, Any]) -> None:
        """Processes that differ would wait for each other for ever, or mix two runs."""
        if not self.is_joint:
            return
        own = {name: checks.without_addresses(repr(x)) for name, x in values.items()}
        first = self.from_leader(lambda: own)

        def compare() -> None:
            for name in (name for name in own if own[name] != first.get(name)):
                raise ValueError(
                    f"{name} is {own[name]} in process {jax.process_index()}, and "
                    f"{first.get(name)} in process 0; start the same run in each."
                )

        self.together(compare)


def whole_array(array: Any) -> np.ndarray:
    """With the parts that other processes hold, which must ask for it too."""
    if isinstance(array, np.ndarray) or array.is_fully_addressable or array.is_fully_replicated:
        return np.asarray(array)
    # In messages, since no device need have room for the whole.
    own = [(x.index, np.asarray(x.data)) for x in array.addressable_shards if x.replica_id == 0]
    whole = np.empty(array.shape, array.dtype)
    for process in range(jax.process_count()):
        for index, part in _sent_by(process, own):
            whole[index] = part
    return whole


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
    received = bytearray()
    for start in range(0, length, size):
        part = send(data[start : start + size], size)
        received += b"" if is_source else part
    return value if is_source else pickle.loads(received)
