"""`unroll`, with its random draws made in bulk before the loop.

In a small rollout, most operations only turn keys into action noise and fresh episodes. None of
that waits for the step before, so it can be done for all rows at once. Finding those operations in
the traced step keeps agents and environments, ours and users', in their plain form.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core as jex

from purerl.core.rollout import Rollout
from purerl.core.steps import Step, row_keys, row_maker

# Beyond this the rows are large enough to hide the overhead, and the draws would crowd the cache.
MAX_PREDRAWN_BYTES = 4 * 2**20


def unroll_predrawn(step: Step, carry: Any, key: jax.Array, length: int) -> tuple[Any, Rollout]:
    """The result of `unroll`, for a step that can be vmapped."""
    keys = row_keys(key, length)
    traced, shapes = jax.make_jaxpr(row_maker(step), return_shape=True)(carry, keys[0])
    *carry_vars, key_var = traced.jaxpr.invars
    early, late, drawn_vars = _split(traced.jaxpr)
    if length * sum(v.aval.size * v.aval.dtype.itemsize for v in drawn_vars) > MAX_PREDRAWN_BYTES:
        early, late, drawn_vars = [], traced.jaxpr.eqns, [key_var]

    draw = _function(traced, early, [key_var], drawn_vars)
    finish = _function(traced, late, [*carry_vars, *drawn_vars], traced.jaxpr.outvars)

    def make_row(carry: Any, drawn: list[jax.Array]) -> Any:
        return jax.tree.structure(shapes).unflatten(finish(*jax.tree.leaves(carry), *drawn))

    carry, rows = jax.lax.scan(make_row, carry, jax.vmap(draw)(keys), length=length)
    return carry, Rollout.from_fields(rows)


def _split(jaxpr: jex.Jaxpr) -> tuple[list[Any], list[Any], list[Any]]:
    """The equations that need no carry, those left for the loop, and what passes between them."""
    *carry_vars, key_var = jaxpr.invars
    from_carry, from_key = set(carry_vars), {key_var}
    early, late = [], []
    for equation in jaxpr.eqns:
        inputs = _variables(equation.invars)
        if equation.effects or not from_carry.isdisjoint(inputs):
            from_carry.update(equation.outvars)
            late.append(equation)
        elif not from_key.isdisjoint(inputs):
            from_key.update(equation.outvars)
            early.append(equation)
        else:  # Constants go to both sides; XLA drops the unused copy.
            early.append(equation)
            late.append(equation)
    needed = _variables([*(v for equation in late for v in equation.invars), *jaxpr.outvars])
    return early, late, [v for v in dict.fromkeys(needed) if v in from_key]


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, jex.Literal)]


def _function(
    traced: jex.ClosedJaxpr, equations: Sequence[Any], inputs: Sequence[Any], outputs: Sequence[Any]
) -> Callable[..., list[jax.Array]]:
    part = traced.jaxpr.replace(eqns=equations, invars=inputs, outvars=outputs)
    return lambda *arrays: jax.core.eval_jaxpr(part, traced.consts, *arrays)
