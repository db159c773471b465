"""Giving several runs a seed axis, on the host, where it compiles nothing."""

from typing import Any

import jax
import numpy as np

from purerl.ops.keys import is_key

# On a CPU, JAX adopts an array at such an address, and copies any other.
_ALIGNMENT = 64


def stack(trees: list[Any], *, consume: bool = False) -> Any:
    """With `consume`, each array is deleted once it is copied, so no replay is held twice."""

    def stack_leaves(*leaves: Any) -> jax.Array:
        if is_key(leaves[0]):
            data: Any = np.stack([jax.random.key_data(key) for key in leaves])
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaves[0]))
        if consume and len(leaves) == 1:
            return jax.device_put(np.asarray(leaves[0])[None])
        stacked = _aligned_like(leaves)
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


def take_lanes(tree: Any, lanes: int | slice) -> Any:
    """`x[lanes]` of every leaf, as NumPy arrays but for the keys."""

    def take(leaf: Any) -> Any:
        if is_key(leaf):
            data = take(jax.random.key_data(leaf))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
        return np.array(np.asarray(leaf)[lanes])

    return jax.tree.map(take, tree)


def join_logs(parts: list[Any]) -> Any:
    """Successive log points, which are the last axis."""
    return jax.tree.map(lambda *logs: np.concatenate(logs, axis=-1), *parts)


def _aligned_like(leaves: tuple[Any, ...]) -> np.ndarray:
    size = len(leaves) * leaves[0].nbytes
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(leaves[0].dtype).reshape(len(leaves), *leaves[0].shape)
