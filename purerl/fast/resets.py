"""Resetting only the environments that have ended, a few at a time."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from purerl.fast.loops import while_at_most
from purerl.fast.switch import uses_accelerator_tricks
from purerl.fast.vmap_rules import any_in_any_lane

T = TypeVar("T")

# The share of a batch in one turn. A CPU pays for each row, and an accelerator for each turn.
_ON_A_CPU, _ON_AN_ACCELERATOR = 1 / 256, 1 / 16


def where_due(due: jax.Array, make: Callable[..., T], inputs: tuple[Any, ...], rows: T) -> T:
    """`rows`, with those of `make(*inputs)` where `due`. `make` treats each row alone."""
    count = len(due)
    size = max(int(count * (_ON_AN_ACCELERATOR if uses_accelerator_tricks() else _ON_A_CPU)), 1)

    def turn(loop: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
        due, rows = loop
        [chosen] = jnp.nonzero(due, size=size, fill_value=count)  # The fill is written nowhere.
        made = make(*jax.tree.map(lambda x: x[jnp.minimum(chosen, count - 1)], inputs))
        rows = jax.tree.map(lambda old, new: old.at[chosen].set(new, mode="drop"), rows, made)
        return due.at[chosen].set(False, mode="drop"), rows

    turns = -(-count // size)
    return while_at_most(turns, lambda loop: any_in_any_lane(loop[0]), turn, (due, rows))[1]
