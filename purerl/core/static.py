"""Any value as a cache key, so that equal configs find the same compiled program."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from purerl.core import checks


class Static:
    """Holds `value`. Containers and arrays compare by content, unhashable objects by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = _key(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return repr(self.value)

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return Static, (self.value,)  # Identities do not survive a copy.


def _key(value: Any) -> Any:
    if isinstance(value, Mapping):
        return frozenset((name, _key(entry)) for name, entry in value.items())
    if type(value) in (list, tuple):
        return tuple(_key(entry) for entry in value)
    try:
        if checks.is_array(value):
            array = np.asarray(value)  # Tracers and random keys refuse.
            return array.dtype, array.shape, array.tobytes()
        hash(value)
    except TypeError:
        return id(value)
    return type(value), value
