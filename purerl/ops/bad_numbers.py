"""Containing NaN, infinity and wild rewards."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from purerl.ops.shards import mean_over_shards

# An optimiser squares a gradient, and float32 ends soon after 1e38.
_LARGEST_GRADIENT = 1e19


WILD_FACTOR, KEPT_FACTOR = 1_000, 10


def finite_rows(tree: Any, shape: tuple[int, ...]) -> jax.Array:
    """Which rows are finite throughout. Every leaf's shape begins with `shape`."""
    finite = [jnp.isfinite(x).reshape(*shape, -1).all(-1) for x in jax.tree.leaves(tree)]
    return functools.reduce(jnp.logical_and, finite, jnp.ones(shape, bool))


def row_weights(valid: jax.Array) -> jax.Array:
    """With these, a plain mean over rows and shards is the mean over the valid rows.

    With none they are NaN, so that the step is skipped and its loss does not read as 0.
    """
    return valid * valid.size / mean_over_shards(valid.sum(dtype=jnp.float32))


def zero_nonfinite(tree: Any) -> Any:
    """Masking a row is not enough: a weight of zero times NaN is NaN, and so is its gradient."""
    return jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, jnp.zeros_like(x)), tree)


def zero_rows(x: jax.Array, rows: jax.Array) -> jax.Array:
    """`rows` has the leading axes of `x`."""
    return jnp.where(jnp.expand_dims(rows, range(rows.ndim, x.ndim)), 0, x)


def finite_gradient(loss: jax.Array, grads: Any) -> tuple[Any, jax.Array]:
    """The gradient with no entry that would harm an optimiser, and whether it was finite.

    The verdict reads the loss and the first row of each matrix. A bad number on the way back spoils
    whole columns, and a pass over every entry would cost a twentieth of the step.
    """
    rows = [x[..., 0, :] if x.ndim > 1 else x for x in jax.tree.leaves((loss, grads)) if x.size]
    finite = jnp.isfinite(jnp.concatenate([row.ravel() for row in rows], dtype="float32")).all()
    harmless = jax.tree.map(lambda g: jnp.where(finite & (abs(g) < _LARGEST_GRADIENT), g, 0), grads)
    return harmless, finite


def tamed(largest: jax.Array, reward: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The sizes of the two largest rewards so far, and the rewards to learn from.

    A reward is wild, as a simulator's glitch is, if no other in the run has come within a factor of
    1,000 of its size. So a large one that belongs to the task is cut only when it is first paid.
    """
    sizes = jnp.where(jnp.isfinite(reward), jnp.abs(reward), 0.0)
    known = jax.lax.stop_gradient(jnp.concatenate([largest, sizes.ravel()]))

    def merge(a: Any, b: Any) -> Any:
        return jnp.maximum(a[0], b[0]), jnp.maximum(
            jnp.minimum(a[0], b[0]), jnp.maximum(a[1], b[1])
        )

    zero = jnp.zeros((), known.dtype)
    first, second = jax.lax.reduce((known, jnp.zeros_like(known)), (zero, zero), merge, (0,))
    cut = jnp.where(is_wild(sizes, second), jnp.sign(reward) * KEPT_FACTOR * second, reward)
    return jnp.stack([first, second]), cut


def is_wild(size: Any, second_largest: Any) -> Any:
    return (second_largest > 0) & (size > WILD_FACTOR * second_largest)
