"""Many small arrays as a few flat ones, so that a loop runs one kernel where it ran one a leaf."""

import math
from typing import Any

import jax
import jax.numpy as jnp


class Packing:
    """Packs trees like `example` into one vector a dtype. Leading axes beyond its own are kept."""

    def __init__(self, example: Any) -> None:
        leaves, self._structure = jax.tree.flatten(example)
        self._shapes = [leaf.shape for leaf in leaves]
        self._groups: dict[Any, list[int]] = {}
        for index, leaf in enumerate(leaves):
            self._groups.setdefault(leaf.dtype, []).append(index)

    def pack(self, tree: Any) -> list[jax.Array]:
        def flatten(leaf: jax.Array, shape: tuple[int, ...]) -> jax.Array:
            return leaf.reshape(*leaf.shape[: leaf.ndim - len(shape)], math.prod(shape))

        flat = list(map(flatten, jax.tree.leaves(tree), self._shapes))
        return [jnp.concatenate([flat[i] for i in group], -1) for group in self._groups.values()]

    def unpack(self, vectors: list[jax.Array]) -> Any:
        leaves = {}
        for vector, group in zip(vectors, self._groups.values(), strict=True):
            start = 0
            for index in group:
                stop = start + math.prod(self._shapes[index])
                part = jax.lax.slice_in_dim(vector, start, stop, axis=-1)
                leaves[index], start = part.reshape(vector.shape[:-1] + self._shapes[index]), stop
        return jax.tree.unflatten(self._structure, [leaves[index] for index in sorted(leaves)])


def size_in_bytes(tree: Any) -> int:
    """Of arrays, or of anything with a shape and a dtype."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))
