"""Drawing rows: random orders and subsets, and taking a few rows from a large array."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from purerl.fast.packing import Packing
from purerl.fast.switch import uses_cpu_tricks, uses_quick_draws, uses_tricks

_LARGE_ARRAY_BYTES = 256 * 1024
_SMALL_ROW_BYTES = 128  # XLA makes one kernel of a loop only if its body is small.


def take_rows(array: jax.Array, indices: jax.Array) -> jax.Array:
    """`array[indices]`, for a vector of indices that are in bounds.

    On a CPU, XLA charges a gather for the whole array, and so splits a tiny one over threads.
    Waking them costs more than a gradient step's other work. A loop of slices is one kernel.
    """
    size = array.size * array.dtype.itemsize
    is_worth_it = _LARGE_ARRAY_BYTES < size <= _SMALL_ROW_BYTES * len(array)
    return (_one_by_one if is_worth_it and uses_cpu_tricks() else _at_once)(array, indices)


def _at_once(array: jax.Array, indices: jax.Array) -> jax.Array:
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


@custom_vmap
def _in_a_loop(array: jax.Array, indices: jax.Array) -> jax.Array:
    def take(place: jax.Array, rows: jax.Array) -> jax.Array:
        row = jax.lax.dynamic_index_in_dim(array, indices[place].astype(jnp.uint32))
        return jax.lax.dynamic_update_slice_in_dim(rows, row, place, 0)

    rows = jnp.zeros((len(indices), *array.shape[1:]), array.dtype)
    return jax.lax.fori_loop(jnp.uint32(0), jnp.uint32(len(indices)), take, rows)


@_in_a_loop.def_vmap
def _in_lanes(size: int, batched: list[bool], array: jax.Array, indices: jax.Array) -> Any:
    return jax.vmap(_at_once, [0 if b else None for b in batched])(array, indices), True


_one_by_one = jax.custom_jvp(lambda array, indices: _in_a_loop(array, indices))
_one_by_one.defjvp(lambda primals, tangents: jax.jvp(_at_once, primals, tangents))


def permutations(key: jax.Array, count: int, size: int) -> jax.Array:
    """`count` independent, uniform orders of `range(size)`, as `[count, size]`."""
    if not uses_quick_draws():
        return _by_sorting(key, count, size)
    return jax.lax.platform_dependent(
        key,
        cpu=lambda key: _by_swapping(key, count, size),
        default=lambda key: _by_sorting(key, count, size),
    )


def random_subset(key: jax.Array, size: int, count: jax.Array) -> jax.Array:
    """`size` booleans, of which a uniformly random `count` are True."""
    return jax.lax.platform_dependent(
        key,
        cpu=lambda key: _by_selecting(key, size, count),
        default=lambda key: _by_sorting(key, 1, size)[0] < count,
    )


def row_taker(tree: Any, shape: tuple[int, ...]) -> Callable[[jax.Array], Any]:
    """`take(indices)`: those rows of `tree`, whose leading axes `shape` are counted as one."""
    leaves, structure = jax.tree.flatten(tree)
    leaves = [leaf.reshape(math.prod(shape), *leaf.shape[len(shape) :]) for leaf in leaves]
    if not uses_tricks():
        return lambda indices: jax.tree.unflatten(structure, [leaf[indices] for leaf in leaves])
    # The scalars travel side by side, in one gather.
    scalars = [leaf if leaf.ndim == 1 and leaf.dtype == jnp.float32 else None for leaf in leaves]
    packing = Packing(jax.eval_shape(lambda: jax.tree.map(lambda leaf: leaf[0], scalars)))
    packed = packing.pack(scalars)

    def take(indices: jax.Array) -> Any:
        def gather(x: jax.Array) -> jax.Array:
            return x.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)

        taken = packing.unpack([gather(x) for x in packed])
        pairs = zip(leaves, taken, strict=True)
        return jax.tree.unflatten(
            structure, [gather(leaf) if x is None else x for leaf, x in pairs]
        )

    return take


def _by_sorting(key: jax.Array, count: int, size: int) -> jax.Array:
    orders = jnp.broadcast_to(jnp.arange(size, dtype=jnp.int32), (count, size))
    return jax.random.permutation(key, orders, axis=1, independent=True)


def _by_swapping(key: jax.Array, count: int, size: int) -> jax.Array:
    """Fisher-Yates, inside out. A CPU sorts slowly, and compiles this loop into one kernel."""
    row, item = (jax.lax.broadcasted_iota(jnp.uint32, (count, size), axis) for axis in (0, 1))
    # The remainder is biased by at most size / 2**32.
    draw = jax.lax.rem(jax.random.bits(key, (count, size), jnp.uint32), item + 1)
    partners = (row * size + draw).ravel()

    def swap(i: jax.Array, order: jax.Array) -> jax.Array:
        j = partners[i]
        return _put(_put(order, i, order[j]), j, (i % size).astype(jnp.int32))

    start = jnp.zeros(count * size, jnp.int32)
    return jax.lax.fori_loop(np.uint32(0), np.uint32(start.size), swap, start).reshape(count, size)


def _by_selecting(key: jax.Array, size: int, count: jax.Array) -> jax.Array:
    """Selection sampling (Knuth's algorithm S). An accelerator would launch kernels a cell."""

    def decide(wanted: jax.Array, cell: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        is_taken = jax.lax.rem(*cell) < wanted
        return wanted - is_taken, is_taken

    cells = jax.random.bits(key, (size,), jnp.uint32), jnp.arange(size, 0, -1, dtype=jnp.uint32)
    return jax.lax.scan(decide, count.astype(jnp.uint32), cells)[1]


def _put(array: jax.Array, index: jax.Array, value: jax.Array) -> jax.Array:
    return jax.lax.dynamic_update_index_in_dim(array, value, index, 0)
