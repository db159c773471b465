"""A DeepSets network on a batch, with the batch as the last axis.

Its layers are narrow, so with the batch first every row is shorter than a CPU's vectors, and a
gradient takes five times as long.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

# A large batch of small sets goes one row at a time, whose activations stay in the cache.
LARGE_BATCH, _FEW_ROWS = 4096, 8


def deep_sets_on_batch(
    params: Any,
    activation: Callable[..., Any],
    sets: jax.Array,
    product: Callable[..., jax.Array] = jnp.matmul,
) -> jax.Array:
    """`vmap` of `DeepSets` over `[batch, rows, columns]`."""
    batch, rows, columns = sets.shape

    def affine(layer: Any, x: jax.Array, terms: int = 1) -> jax.Array:
        return product(layer["kernel"].T, x) + terms * layer["bias"][:, None]

    def hidden(layers: list[Any], x: jax.Array) -> jax.Array:
        for layer in layers:
            x = activation(affine(layer, x))
        return x

    (*on_rows, last_on_rows), (*head, last) = (
        [layers[f"Dense_{index}"] for index in range(len(layers))]
        for layers in (params["rows"], params["head"])
    )
    if batch >= LARGE_BATCH and rows <= _FEW_ROWS:
        # The barrier has XLA move the transposing out of a loop of gradient steps.
        by_row = jax.lax.optimization_barrier([sets[:, row].T for row in range(rows)])
        pooled = functools.reduce(jnp.add, (hidden(on_rows, x) for x in by_row))
    else:
        x = hidden(on_rows, sets.T.reshape(columns, rows * batch))
        pooled = x.reshape(len(x), rows, batch).sum(1)
    # The last layer on the rows is linear, so it can follow their sum.
    return affine(last, hidden(head, affine(last_on_rows, pooled, rows))).T
