"""A mean loss over many rows, taken in pieces that stay in a CPU's cache."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

ROWS = 256

Terms = Callable[[Any, Any], tuple[jax.Array, Any]]


def mean_in_chunks(terms: Terms, params: Any, rows: Any) -> tuple[jax.Array, Any]:
    """The means of `terms(params, rows) -> (losses, aux)`, which each have an entry for each row.

    Differentiate it only once, and only by `params`.
    """
    count = len(jax.tree.leaves(rows)[0])

    def share(params: Any, rows: Any) -> tuple[jax.Array, Any]:
        by_row = terms(params, rows)
        return jax.tree.map(lambda x: x.sum() / (count * math.prod(x.shape[1:])), by_row)

    if count < 4 * ROWS or jax.default_backend() != "cpu":
        return share(params, rows)

    # Each piece's gradient is taken at once, or its activations would all be kept for later.
    fixed, with_gradient = jax.lax.stop_gradient(params), jax.value_and_grad(share, has_aux=True)
    rest = count % ROWS
    chunks = jax.tree.map(lambda x: x[rest:].reshape(-1, ROWS, *x.shape[1:]), rows)
    first = with_gradient(fixed, jax.tree.map(lambda x: x[:rest], rows))
    ((loss, aux), gradient), _ = jax.lax.scan(
        lambda total, chunk: (jax.tree.map(jnp.add, total, with_gradient(fixed, chunk)), None),
        first,
        chunks,
    )
    slopes = jax.tree.map(lambda g, p, p0: jnp.vdot(g, p - p0), gradient, params, fixed)
    return loss + sum(jax.tree.leaves(slopes)), aux
