"""The `log` among a task's extras, as metrics."""

from collections.abc import Mapping
from numbers import Real
from typing import Any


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
