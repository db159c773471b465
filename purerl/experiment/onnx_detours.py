"""Other ways to compute the common primitives that jax2onnx converts badly. None is no detour."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn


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
