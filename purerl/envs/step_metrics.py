"""The `TimeStep.metrics` of a simulator outside JAX, from one log point to the next."""

import warnings
from collections.abc import Mapping

import numpy as np

MAX_NAMES = 100


class StepMetrics:
    """Sums over all steps and over the last steps of episodes. A NaN is a row that gave none."""

    def __init__(self) -> None:
        self._columns: dict[str, int] = {}
        self._sums, self._counts = np.zeros((2, 2, MAX_NAMES))
        self._has_warned = False

    def add(self, metrics: Mapping[str, np.ndarray], ended: np.ndarray) -> None:
        if not metrics.keys() <= self._columns.keys():
            metrics = self._admitted(metrics)
        if not metrics:
            return
        columns = [self._columns[name] for name in metrics]
        values = np.array(list(metrics.values()))
        for kind, part in enumerate([values, values[:, ended]] if ended.any() else [values]):
            is_given = part == part
            self._sums[kind, columns] += part.sum(1, where=is_given)
            self._counts[kind, columns] += is_given.sum(1)

    def report(self) -> dict[str, float]:
        """The means, which then begin again."""
        means = self._sums / np.where(self._counts > 0, self._counts, np.nan)
        self._sums, self._counts = np.zeros((2, 2, MAX_NAMES))
        return {
            prefix + name: means[kind, column]
            for name, column in self._columns.items()
            for kind, prefix in enumerate(("", "final/"))
        }

    def _admitted(self, metrics: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        for name in sorted(metrics, key=lambda name: name != "is_success"):
            if len(self._columns) < MAX_NAMES:
                self._columns.setdefault(name, len(self._columns))
            elif name not in self._columns and not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    f"The environment's info or metrics have more than {MAX_NAMES} names, so "
                    f"{name!r} and any later ones are not logged; give fewer.",
                    stacklevel=1,
                )
        return {name: x for name, x in metrics.items() if name in self._columns}
