"""A function of one row as a batched program of plain primitives, which jax2onnx can convert.

jax2onnx replaces much of JAX and flax while it traces, and its stand-ins fail under `vmap`. A
program that has been traced beforehand calls none of them.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core as jex
from jax.extend.core import JaxprEqn
from jax.interpreters.partial_eval import dce_jaxpr

from purerl.core import checks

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
        return before_batching(equation, *operands) or _bind(equation, operands)
    with jax.ensure_compile_time_eval():
        return _bind(equation, operands)


def _bind_in_jax2onnx(equation: jex.JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    return in_jax2onnx(equation, *operands) or _bind(equation, operands)


def before_batching(equation: JaxprEqn, *operands: Any) -> list[jax.Array] | None:
    name, params = equation.primitive.name, equation.params
    # Each axis has widths before, after and between; only the first two have a detour.
    if name == "pad" and all(min(x) == x[2] == 0 for x in params["padding_config"]):
        return [_pad(operands[0], operands[1], [x[:2] for x in params["padding_config"]])]
    if name == "reduce_window_max" and set(params["base_dilation"]) == {1}:
        return [_max_pool(operands[0], params)]
    return None


def in_jax2onnx(equation: JaxprEqn, *operands: Any) -> list[jax.Array] | None:
    """`jnp.matmul` becomes a MatMul there, and its primitive an Einsum, which is less portable."""
    if equation.primitive.name == "dot_general":
        x, kernel = operands
        is_plain = equation.params["dimension_numbers"] == (((x.ndim - 1,), (0,)), ((), ()))
        if is_plain and kernel.ndim <= 2:
            return [jnp.matmul(x, kernel)]
    return None


def _pad(x: jax.Array, value: Any, widths: Sequence[Sequence[int]]) -> jax.Array:
    """jax2onnx's needs a fixed batch size."""
    for axis, (before, after) in enumerate(widths):
        left, right = (
            jnp.full((*x.shape[:axis], width, *x.shape[axis + 1 :]), value, x.dtype)
            for width in (before, after)
        )
        x = jnp.concatenate([part for part in (left, x, right) if part.size], axis)
    return x


def _max_pool(x: jax.Array, params: Mapping[str, Any]) -> jax.Array:
    """jax2onnx's pools over more axes than onnxruntime can."""
    x = _pad(x, -jnp.inf, params["padding"])
    windows = params["window_dimensions"], params["window_strides"], params["window_dilation"]
    for axis, (size, stride, gap) in enumerate(zip(*windows, strict=True)):
        span = x.shape[axis] - (size - 1) * gap
        shifted = [
            jax.lax.slice_in_dim(x, i * gap, i * gap + span, stride, axis) for i in range(size)
        ]
        x = reduce(jnp.maximum, shifted)
    return x
