"""Many small arrays as a few flat ones, so that a loop runs one kernel where it ran one a leaf."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_LONGEST_VECTOR = 4096


class Packing:
    """Packs trees like `example` into one vector a dtype. Leading axes beyond its own are kept.

    Leaves of over `most` entries follow the vectors, as they are.
    """

    def __init__(self, example: Any, most: float = math.inf) -> None:
        leaves, self._structure = jax.tree.flatten(example)
        self._shapes = [leaf.shape for leaf in leaves]
        self._groups: dict[Any, list[int]] = {}
        self._large: list[int] = []
        for index, leaf in enumerate(leaves):
            is_large = math.prod(leaf.shape) > most
            (self._large if is_large else self._groups.setdefault(leaf.dtype, [])).append(index)

    def pack(self, tree: Any) -> list[jax.Array]:
        leaves = jax.tree.leaves(tree)

        def flat(index: int) -> jax.Array:
            leaf, shape = leaves[index], self._shapes[index]
            return leaf.reshape(*leaf.shape[: leaf.ndim - len(shape)], math.prod(shape))

        vectors = [jnp.concatenate(list(map(flat, group)), -1) for group in self._groups.values()]
        return vectors + [leaves[index] for index in self._large]

    def unpack(self, packed: list[jax.Array]) -> Any:
        leaves = dict(zip(self._large, packed[len(self._groups) :], strict=True))
        for vector, group in zip(packed, self._groups.values(), strict=False):
            start = 0
            for index in group:
                stop = start + math.prod(self._shapes[index])
                part = jax.lax.slice_in_dim(vector, start, stop, axis=-1)
                leaves[index], start = part.reshape(vector.shape[:-1] + self._shapes[index]), stop
        return jax.tree.unflatten(self._structure, [leaves[index] for index in sorted(leaves)])


class Apart(NamedTuple):
    """Keeps a tree out of bundles: one that is written in place, or that must stay unbatched."""

    tree: Any


class Bundle:
    """The small arrays of trees like `example` as one vector of 32-bit words, beside the others.

    A loop on an accelerator then writes them with one kernel. Matrices of over `most` entries stay
    apart, as do vectors of over `_LONGEST_VECTOR`. Leading axes beyond the example's are kept.
    """

    def __init__(self, example: Any, most: int) -> None:
        def is_small(x: Any) -> bool:
            # A weak type, as a Python number's, is left for the loop to promote.
            if isinstance(x, Apart) or (form := jax.typeof(x)).weak_type:
                return False
            limit = most if form.ndim > 1 else _LONGEST_VECTOR
            return form.dtype in (bool, "float32", "int32", "uint32") and 0 < form.size <= limit

        self._structure: Any
        leaves, self._structure = jax.tree.flatten(example, lambda x: isinstance(x, Apart))
        self._forms: list[Any] = [_form(x) if is_small(x) else None for x in leaves]
        self._packing = Packing([x.update(dtype="float32") for x in self._forms if x is not None])

    def pack(self, tree: Any) -> Any:
        pairs = list(zip(self._structure.flatten_up_to(tree), self._forms, strict=True))
        for x, form in pairs:
            if form is not None and _form(x) != form:  # As a plain loop would refuse it.
                path = next(path for path, y in jax.tree.leaves_with_path(tree) if y is x)
                raise TypeError(
                    f"A loop's carry{jax.tree_util.keystr(path)} begins as {form.dtype}"
                    f"{list(form.shape)}, and a step returns {jax.typeof(x).str_short()}; "
                    "give it one shape and dtype throughout."
                )
        small = [_as_word(jnp.asarray(x)) for x, form in pairs if form is not None]
        return self._packing.pack(small), [x for x, form in pairs if form is None]

    def unpack(self, packed: Any) -> Any:
        small, large = iter(self._packing.unpack(packed[0])), iter(packed[1])
        leaves = [
            next(large) if x is None else _from_word(next(small), x.dtype) for x in self._forms
        ]
        return jax.tree.unflatten(self._structure, leaves)


def _form(x: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(jnp.shape(x), jax.typeof(x).dtype)


def _as_word(x: jax.Array) -> jax.Array:
    if x.dtype in (bool, "float32"):
        return x.astype(jnp.float32)
    return jax.lax.bitcast_convert_type(x, jnp.float32)


def _from_word(x: jax.Array, dtype: Any) -> jax.Array:
    return x.astype(dtype) if dtype in (bool, "float32") else jax.lax.bitcast_convert_type(x, dtype)


def size_in_bytes(tree: Any) -> int:
    """Of arrays, or of anything with a shape and a dtype."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))
