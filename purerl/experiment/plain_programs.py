"""A function of one row as a batched program of plain primitives, which jax2onnx can convert.

jax2onnx replaces much of JAX and flax while it traces, and its stand-ins fail under `vmap`. A
program that has been traced beforehand calls none of them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import core as jex
from jax.interpreters.partial_eval import dce_jaxpr

from purerl.core import checks
from purerl.experiment import onnx_detours as detours

# Primitives that only call a program, and the parameter that holds it.
_CALLS = {
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "jit": "jaxpr",
    "remat2": "jaxpr",
}
_IDENTITIES = {"copy", "optimization_barrier", "stop_gradient"}


def traced(function: Callable[..., Any], inputs: Sequence[Any]) -> jex.ClosedJaxpr:
    """With no nested calls, and nothing that the outputs do not need."""
    nested = jax.make_jaxpr(function)(*inputs)
    flat = jax.make_jaxpr(partial(_evaluate, nested, _bind))(*jax.tree.leaves(inputs))
    return jex.ClosedJaxpr(dce_jaxpr(flat.jaxpr, True, instantiate=True)[0], flat.consts)


def inputs_read(program: jex.ClosedJaxpr, outputs: Sequence[bool]) -> list[bool]:
    """Which inputs the marked outputs depend on."""
    return dce_jaxpr(program.jaxpr, outputs)[1]


def batched(function: Callable[..., Any], inputs: Sequence[Any]) -> jex.ClosedJaxpr:
    """With a first axis of any size. What depends on no input, as a key's draws, is a constant."""
    row = partial(_evaluate, traced(function, inputs), _bind_in_row)
    (size,) = jax.export.symbolic_shape("batch")
    return traced(jax.vmap(row), [jax.ShapeDtypeStruct((size, *x.shape), x.dtype) for x in inputs])


def as_function(program: jex.ClosedJaxpr) -> Callable[..., list[Any]]:
    """For jax2onnx to trace."""
    return partial(_evaluate, program, _bind_in_jax2onnx)


def _evaluate(program: Any, bind: Callable[..., Any], *inputs: Any) -> list[Any]:
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(atom: Any) -> Any:
        is_literal = isinstance(atom, jex.Literal)
        return np.asarray(atom.val, atom.aval.dtype) if is_literal else values[atom]

    for equation in jaxpr.eqns:
        name, results = equation.primitive.name, [*map(read, equation.invars)]
        if name in _CALLS:
            results = _evaluate(equation.params[_CALLS[name]], bind, *results)
        elif not equation.outvars:  # Such as jax.debug.print.
            continue
        elif name not in _IDENTITIES:
            results = bind(equation, results)
        values.update(zip(equation.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def _bind(equation: jex.JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def _bind_in_row(equation: jex.JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    if checks.is_traced(operands):
        return detours.before_batching(equation, *operands) or _bind(equation, operands)
    with jax.ensure_compile_time_eval():
        return _bind(equation, operands)


def _bind_in_jax2onnx(equation: jex.JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    return detours.in_jax2onnx(equation, *operands) or _bind(equation, operands)
