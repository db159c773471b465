"""Composable steps. A step is `(carry, row, key) -> (carry, fields)`, and a row is a dict.

A step may also have a method `observe(carry) -> fields`, for what is known before any step of the
row has run. That is how a batch of environments shows `obs` to the policy that precedes it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from purerl.core import checks
from purerl.core.rollout import Rollout, Row

Step = Callable[[Any, Row, jax.Array], tuple[Any, Row]]

# What a replay must not draw again: the action, and the sample that it was made from.
_DRAWN = ("action", "raw_action")


def chain(*steps: Step) -> Step:
    """One step that runs `steps` in order, each with its own key and the fields before it.

    Its carry is a tuple with an entry for each step.
    """
    return _Chain(steps)


def unroll(step: Step, carry: Any, key: jax.Array, length: int) -> tuple[Any, Rollout]:
    """Run `step` for `length` rows. `key` is one key, or one for each row."""
    carry, rows = jax.lax.scan(row_maker(step), carry, row_keys(key, length))
    return carry, Rollout.from_fields(rows)


def replay(step: Step, carry: Any, rollout: Rollout) -> tuple[Any, Rollout]:
    """Run `step` over stored rows, differentiably. All it writes is refreshed, except actions."""

    def refresh(carry: Any, row: Row) -> tuple[Any, Row]:
        return _run(step, carry, row, jax.random.key(0))

    stored = rollout.fields()
    carry, fields = jax.lax.scan(refresh, carry, stored)
    return carry, Rollout.from_fields(stored | fields)


def row_maker(step: Step) -> Callable[[Any, jax.Array], tuple[Any, Row]]:
    """`step` as the body of a scan over keys: `(carry, key) -> (carry, whole row)`."""

    def make_row(carry: Any, key: jax.Array) -> tuple[Any, Row]:
        row = _observe(step, carry)
        carry, fields = _run(step, carry, row, key)
        return carry, _merge(row, fields)

    return make_row


def row_keys(key: jax.Array, length: int) -> jax.Array:
    length = checks.count("length", length)
    key = checks.random_key("key", key, (length,))
    return key if key.shape else jax.random.split(key, length)


class _Chain:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps

    def observe(self, carries: Any) -> Row:
        row: Row = {}
        for step, carry in self._with_carries(carries):
            row = _merge(row, _observe(step, carry))
        return row

    def __call__(self, carries: Any, row: Row, key: jax.Array) -> tuple[Any, Row]:
        keys = jax.random.split(key, len(self.steps))
        written: Row = {}
        new_carries = []
        for (step, carry), step_key in zip(self._with_carries(carries), keys, strict=True):
            carry, fields = _run(step, carry, row | written, step_key)
            written = _merge(written, fields)
            new_carries.append(carry)
        return tuple(new_carries), written

    def _with_carries(self, carries: Any) -> list[tuple[Step, Any]]:
        if not isinstance(carries, tuple) or len(carries) != len(self.steps):
            raise ValueError(
                f"A chain of {len(self.steps)} steps needs a tuple of as many carries, not "
                f"{jax.tree.structure(carries)}. Give None for a step that has none."
            )
        return list(zip(self.steps, carries, strict=True))


def _observe(step: Step, carry: Any) -> Row:
    return step.observe(carry) if hasattr(step, "observe") else {}


def _run(step: Step, carry: Any, row: Row, key: jax.Array) -> tuple[Any, Row]:
    try:
        carry, fields = step(carry, dict(row), key)
    except KeyError as error:
        error.add_note(f"The row holds {sorted(row)}. Put the step that writes a field first.")
        raise
    return carry, fields | {name: row[name] for name in _DRAWN if name in row and name in fields}


def _merge(row: Row, fields: Row) -> Row:
    if twice := sorted(row.keys() & fields.keys()):
        raise ValueError(f"Two steps write the field {twice[0]!r}; rename it in one of them.")
    return row | fields
