"""Whether a trained state fits a config."""

from typing import Any

import jax
import numpy as np

from purerl.core.agent import TrainState, check_single

REMEDY = "use the spaces, networks and normalize_ settings that the state was trained with"


def check_fit(state: Any, expected: TrainState) -> None:
    """Refuse a state whose parameters and normalisers are not shaped like `expected`'s."""
    for field in ("params", "normalizers"):
        trees = getattr(check_single(state), field), getattr(expected, field)
        check_shapes(f"state.{field}", *trees, REMEDY)


def check_shapes(name: str, tree: Any, expected: Any, remedy: str) -> None:
    have, need = _shapes(tree), _shapes(expected)
    for path in sorted(have.keys() | need.keys()):
        if have.get(path) != need.get(path):
            raise ValueError(
                f"{name}{path} is {have.get(path, 'missing')}, and for this config it must be "
                f"{need.get(path, 'absent')}; {remedy}."
            )


def _shapes(tree: Any) -> dict[str, str]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path): f"of shape {np.shape(leaf)}" for path, leaf in leaves}
