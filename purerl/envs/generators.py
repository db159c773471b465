"""The global random generators of Python, NumPy and torch, as each simulator has its own."""

import random
import sys
from typing import Any

import numpy as np


class GlobalGenerators:
    """In a `with`, they go on from where the last one left them. After it, they are as before.

    Simulators draw from them and reseed them, so an evaluation would otherwise move a run's.
    """

    def __init__(self) -> None:
        self._own: dict[str, Any] = {}
        self._depth = 0

    def seed(self, seed: int) -> None:
        """Call it within the `with`."""
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)

    def __enter__(self) -> None:
        if not self._depth:
            self._outer = _exchange(self._own)
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._own = _exchange(self._outer)


def _exchange(states: dict[str, Any]) -> dict[str, Any]:
    generators: dict[str, Any] = {
        "python": (random.getstate, random.setstate),
        "numpy": (lambda: np.random.get_state(legacy=False), np.random.set_state),
    }
    if torch := sys.modules.get("torch"):
        generators["torch"] = torch.get_rng_state, torch.set_rng_state
        if torch.cuda.is_initialized():
            generators["cuda"] = torch.cuda.get_rng_state_all, torch.cuda.set_rng_state_all
    before = {name: read() for name, (read, _) in generators.items()}
    for name, state in states.items():
        generators[name][1](state)
    return before
