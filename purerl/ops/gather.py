"""Taking a few rows from a large array.

On a CPU, XLA charges a gather for the whole array, and so splits a tiny one over threads. Waking
them costs more than a gradient step's other work. A loop of slices compiles into one plain kernel.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from purerl.core.debugging import uses_cpu_tricks

_LARGE_ARRAY_BYTES = 256 * 1024
_SMALL_ROW_BYTES = 128  # XLA makes one kernel of a loop only if its body is small.


def take_rows(array: jax.Array, indices: jax.Array) -> jax.Array:
    """`array[indices]`, for a vector of indices that are in bounds."""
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
