"""Containing NaN and infinity."""

import functools
from typing import Any

import jax
import jax.numpy as jnp


def finite_rows(tree: Any, shape: tuple[int, ...]) -> jax.Array:
    """Which rows are finite throughout. Every leaf's shape begins with `shape`."""
    finite = [jnp.isfinite(x).reshape(*shape, -1).all(-1) for x in jax.tree.leaves(tree)]
    return functools.reduce(jnp.logical_and, finite, jnp.ones(shape, bool))


def zero_nonfinite(tree: Any) -> Any:
    """Masking a row is not enough: a weight of zero times NaN is NaN, and so is its gradient."""
    return jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, jnp.zeros_like(x)), tree)
