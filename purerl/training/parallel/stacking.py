"""Giving several runs a seed axis, on the host, where it compiles nothing."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from purerl.fast.host_arrays import aligned
from purerl.fast.keys import is_key

T = TypeVar("T")


def stack(trees: list[Any], *, consume: bool = False) -> Any:
    """With `consume`, each array is deleted once it is copied, so no replay is held twice."""

    def stack_leaves(*leaves: Any) -> jax.Array:
        if is_key(leaves[0]):
            return map_arrays(lambda *data: np.stack(data), *leaves)
        if consume and len(leaves) == 1:
            return jax.device_put(np.asarray(leaves[0])[None])
        stacked = aligned((len(leaves), *leaves[0].shape), leaves[0].dtype)
        for index, leaf in enumerate(leaves):
            stacked[index] = leaf
            if consume:
                leaf.delete()
        return jax.device_put(stacked)

    return jax.tree.map(stack_leaves, *trees)


def unstack(tree: Any) -> list[Any]:
    """Each entry of the first axis, as new arrays on the device."""
    count = len(jax.tree.leaves(tree)[0])
    return [jax.device_put(take_lanes(tree, index)) for index in range(count)]


def take_lanes(tree: Any, lanes: int | slice | np.ndarray) -> Any:
    """`x[lanes]` of every leaf, as NumPy arrays but for the keys."""
    return map_arrays(lambda leaf: np.array(np.asarray(leaf)[lanes]), tree)


def map_arrays(function: Callable[..., Any], *trees: Any) -> Any:
    """`jax.tree.map`, in which random keys pass as their data."""

    def apply(*leaves: Any) -> Any:
        if not is_key(leaves[0]):
            return function(*leaves)
        data = (jax.random.key_data(x) if isinstance(x, jax.Array) else x for x in leaves)
        return jax.random.wrap_key_data(function(*data), impl=jax.random.key_impl(leaves[0]))

    return jax.tree.map(apply, *trees)


def with_seed_axis(shapes: T, seeds: int) -> T:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((seeds, *x.shape), x.dtype), shapes)


def join_logs(parts: list[Any]) -> Any:
    """Successive log points, which are the last axis."""
    return jax.tree.map(lambda *logs: np.concatenate(logs, axis=-1), *parts)


def stack_metrics(parts: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    """Along a new first axis. NaN stands for what a part lacks, or has fewer log points of."""
    shape = max(np.shape(part["timesteps"]) for part in parts)
    names = dict.fromkeys(name for part in parts for name in part)
    stacked = {name: np.full((len(parts), *shape), np.nan, np.float32) for name in names}
    for index, part in enumerate(parts):
        for name, values in part.items():
            filled: Any = index, *map(slice, np.shape(values))
            stacked[name][filled] = values
    return stacked
