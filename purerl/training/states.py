"""Whether a trained state fits a config."""

from typing import Any

import jax
import numpy as np

from purerl.core.agent import TrainState, check_single


def check_fit(state: Any, expected: TrainState) -> None:
    """Refuse a state whose parameters and normalisers are not shaped like `expected`'s."""
    have, need = _shapes(check_single(state)), _shapes(expected)
    for name in sorted(have.keys() | need.keys()):
        if have.get(name) != need.get(name):
            raise ValueError(
                f"state.{name} is {have.get(name, 'missing')}, and for this config it must be "
                f"{need.get(name, 'absent')}; use the spaces, networks and normalize_ settings "
                "that the state was trained with."
            )


def _shapes(state: TrainState) -> dict[str, str]:
    return {
        field + jax.tree_util.keystr(path): f"of shape {np.shape(leaf)}"
        for field in ("params", "normalizers")
        for path, leaf in jax.tree.leaves_with_path(getattr(state, field))
    }
