"""Giving several runs a seed axis, on the host, where it compiles nothing."""

from functools import partial
from typing import Any

import jax
import numpy as np

from purerl.core.agent import Metrics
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

    def take(index: int, leaf: Any) -> jax.Array:
        if is_key(leaf):
            data = take(index, jax.random.key_data(leaf))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
        return jax.device_put(np.array(np.asarray(leaf)[index]))

    count = len(jax.tree.leaves(tree)[0])
    return [jax.tree.map(partial(take, index), tree) for index in range(count)]


def join_logs(parts: list[Metrics]) -> Metrics:
    """Successive log points, which are the last axis."""
    return jax.tree.map(lambda *logs: np.concatenate(logs, axis=-1), *parts)


def _aligned_like(leaves: tuple[Any, ...]) -> np.ndarray:
    size = len(leaves) * leaves[0].nbytes
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(leaves[0].dtype).reshape(len(leaves), *leaves[0].shape)
