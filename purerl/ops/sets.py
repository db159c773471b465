"""A DeepSets network on a batch, with the batch as the last axis.

Its layers are narrow, so with the batch first every row is shorter than a CPU's vectors, and a
gradient takes five times as long.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def deep_sets_on_batch(
    params: Any,
    activation: Callable[..., Any],
    sets: jax.Array,
    product: Callable[..., jax.Array] = jnp.matmul,
) -> jax.Array:
    """`vmap` of `DeepSets` over `[batch, rows, columns]`."""
    batch, rows, columns = sets.shape

    def hidden(layers: Any, x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        *first, last = (layers[f"Dense_{index}"] for index in range(len(layers)))
        for layer in first:
            x = activation(product(layer["kernel"].T, x) + layer["bias"][:, None])
        return x, last["kernel"].T, last["bias"][:, None]

    x, kernel, bias = hidden(params["rows"], sets.T.reshape(columns, rows * batch))
    # The last layer on the rows is linear, so it can follow their sum.
    x, kernel, bias = hidden(
        params["head"], product(kernel, x.reshape(len(x), rows, batch).sum(1)) + rows * bias
    )
    return (product(kernel, x) + bias).T
