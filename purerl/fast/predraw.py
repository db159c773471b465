"""`unroll`, with its random draws made in bulk before the loop.

In a small rollout, most operations only turn keys into action noise and fresh episodes. None of
that waits for the step before, so it can be done for all rows at once. Finding those operations in
the traced step keeps agents and environments, ours and users', in their plain form.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core as jex

from purerl.core.rollout import Rollout, Step, row_keys, row_maker, unroll
from purerl.fast.compiling import computed_once
from purerl.fast.loops import scan
from purerl.fast.packing import size_in_bytes
from purerl.fast.switch import uses_tricks

# Larger rows hide the cost of starting a kernel, and the draws for them would crowd the cache.
MAX_ROW_BYTES = 64 * 1024

# These only rearrange, which is free inside the loop's kernels and a kernel each outside it.
_REARRANGING = {"broadcast_in_dim", "concatenate", "reshape", "slice", "squeeze", "stack"}


def unroll_predrawn(step: Step, carry: Any, key: jax.Array, length: int) -> tuple[Any, Rollout]:
    """The result of `unroll`, for a step that can be vmapped."""
    if not uses_tricks():
        return unroll(step, carry, key, length)
    keys = row_keys(key, length)
    traced, shapes = jax.make_jaxpr(row_maker(step), return_shape=True)(carry, keys[0])
    *carry_vars, key_var = traced.jaxpr.invars
    early, late, drawn_vars = _split(traced.jaxpr)
    if size_in_bytes([v.aval for v in drawn_vars]) > MAX_ROW_BYTES:
        early, late, drawn_vars = [], traced.jaxpr.eqns, [key_var]

    draw = _function(traced, early, [key_var], drawn_vars)
    finish = _function(traced, late, [*carry_vars, *drawn_vars], traced.jaxpr.outvars)

    def make_row(carry: Any, drawn: list[jax.Array]) -> Any:
        if length == 1:  # XLA drops the loop, which would have kept the draws apart.
            drawn = [computed_once(x) for x in drawn]
        outputs = finish(*jax.tree.leaves(carry), *drawn)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    carry, rows = scan(make_row, carry, jax.vmap(draw)(keys), length=length)
    return carry, Rollout.from_fields(rows)


def _split(jaxpr: jex.Jaxpr) -> tuple[list[Any], list[Any], list[Any]]:
    """The equations that need no carry, those left for the loop, and what passes between them."""
    *carry_vars, key_var = jaxpr.invars
    from_carry, from_key = set(carry_vars), {key_var}
    for equation in jaxpr.eqns:
        inputs = _variables(equation.invars)
        if equation.effects or not from_carry.isdisjoint(inputs):
            from_carry.update(equation.outvars)
        elif not from_key.isdisjoint(inputs):
            from_key.update(equation.outvars)

    early, late = [], []
    read_early: set[Any] = set()
    read_late = dict.fromkeys(_variables(jaxpr.outvars))
    for equation in reversed(jaxpr.eqns):
        is_draw = not from_key.isdisjoint(equation.outvars)
        if not read_early.isdisjoint(equation.outvars) or (
            is_draw and equation.primitive.name not in _REARRANGING
        ):
            early.append(equation)
            read_early.update(_variables(equation.invars))
            if is_draw:
                continue  # Only what comes from constants is computed on both sides.
        late.append(equation)
        read_late.update(dict.fromkeys(_variables(equation.invars)))
    made_early = from_key - {v for equation in late for v in equation.outvars}
    return early[::-1], late[::-1], [v for v in read_late if v in made_early]


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, jex.Literal)]


def _function(
    traced: jex.ClosedJaxpr, equations: Sequence[Any], inputs: Sequence[Any], outputs: Sequence[Any]
) -> Callable[..., list[jax.Array]]:
    part = traced.jaxpr.replace(eqns=equations, invars=inputs, outvars=outputs)
    return lambda *arrays: jax.core.eval_jaxpr(part, traced.consts, *arrays)
