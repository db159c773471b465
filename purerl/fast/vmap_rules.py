"""Control over what `vmap` does to a function. A lane is one member of the vmapped batch."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap, sequential_vmap

from purerl.fast.switch import uses_tricks

BATCH = "batch"
"""The name of the axis of samples in a gradient step, over which batch statistics are taken."""

_acting_rows: ContextVar[int | None] = ContextVar("acting_rows", default=None)


def acting_rows() -> int | None:
    """The environments for which `for_each_row` is tracing an action. Elsewhere it is None."""
    return _acting_rows.get()


def batch_size() -> int:
    """The samples of the gradient step that is being traced, on this device. Elsewhere it is 1."""
    try:
        return jax.lax.axis_size(BATCH)
    except NameError:
        return 1


@custom_vmap
def same_in_every_lane(x: jax.Array) -> jax.Array:
    """`x`, which `vmap` will take from the first lane and treat as unbatched.

    A loop or a `cond` on a batched value runs every branch and copies all that it carries.
    """
    return x


@same_in_every_lane.def_vmap
def _first_lane(axis_size: int, batched: list[bool], x: jax.Array) -> tuple[jax.Array, bool]:
    return same_in_every_lane(x[0] if batched[0] else x), False


@custom_vmap
def any_in_any_lane(flags: jax.Array) -> jax.Array:
    """`flags.any()`, which `vmap` takes over all lanes at once, so that it stays unbatched."""
    return flags.any()


@any_in_any_lane.def_vmap
def _over_lanes(axis_size: int, batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return any_in_any_lane(flags), False


def common_iteration(iteration: jax.Array) -> jax.Array:
    """`same_in_every_lane`, for runs that a user has stacked: it refuses those that differ."""
    return _common(iteration) if isinstance(iteration, jax.core.Tracer) else iteration


@custom_vmap
def _common(iterations: jax.Array) -> jax.Array:
    first = iterations.ravel()[0]
    if iterations.size == 1:
        return first
    refuse = partial(jax.pure_callback, _refuse_differences, first, iterations)
    return jax.lax.cond((iterations == first).all(), lambda: first, refuse)


@_common.def_vmap
def _of_all_lanes(axis_size: int, batched: list[bool], x: jax.Array) -> tuple[jax.Array, bool]:
    if not isinstance(x, jax.core.Tracer):
        _refuse_differences(x)
    return _common(x), False


def _refuse_differences(iterations: Any) -> Any:
    if len(distinct := np.unique(iterations)) > 1:
        raise ValueError(
            f"The runs under jax.vmap are at the iterations {distinct}, and share one clock; "
            "stack only runs that are at the same iteration, or advance them with jax.lax.map."
        )
    return distinct[0]


def lane_by_lane_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """jaxlib 0.10 deadlocks on batched LAPACK calls side by side, as in orthogonal initialisers."""
    return sequential_vmap(function) if jax.default_backend() == "cpu" else function


def for_each_row(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.vmap`. A batch of one goes without its axis, around which XLA would copy."""

    def mapped(*rows: Any) -> Any:
        count = len(jax.tree.leaves(rows)[0])
        before = _acting_rows.set(count)
        try:
            if count != 1 or not uses_tricks():
                return jax.vmap(function)(*rows)
            outputs = function(*jax.tree.map(lambda x: x[0], rows))
        finally:
            _acting_rows.reset(before)
        return jax.tree.map(lambda x: jnp.asarray(x)[None], outputs)

    return mapped
