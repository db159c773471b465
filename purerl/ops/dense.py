"""The product in a dense layer, with quicker forms for the thin first and last layers on a CPU.

There XLA hands each matrix product to a library, and for a thin one the call costs more than the
arithmetic. These forms stay in XLA's own kernels.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.lax import optimization_barrier

from purerl.core.debugging import uses_cpu_tricks

_FEW_INPUTS = 8
_FEW_OUTPUTS = 4
_SMALL_RESULT = 1024


def dense_product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`x @ kernel` for a vector `x`."""
    inputs, outputs = kernel.shape
    if uses_cpu_tricks() and x.dtype == kernel.dtype:
        if 1 < outputs <= _FEW_OUTPUTS:
            return _with_few_outputs(x, kernel)
        if inputs <= _FEW_INPUTS:
            return _with_few_inputs(x, kernel)
    return x @ kernel


def _by_columns(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return jnp.stack([x @ column for column in kernel.T])


@jax.custom_jvp
def _with_few_outputs(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _by_columns(x, kernel)


_with_few_outputs.defjvps(
    lambda dx, y, x, kernel: _by_columns(dx, kernel),
    # The barriers keep the gradient as a few long rows, which XLA would turn into many short ones.
    lambda dkernel, y, x, kernel: optimization_barrier(optimization_barrier(dkernel.T) @ x),
)


@custom_vmap
def _summed_if_small(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`x` may have leading axes here: `vmap` hands them in, so that the whole size is known."""
    if x.size // len(kernel) * kernel.shape[1] > _SMALL_RESULT:
        return x @ kernel  # XLA would split the sum over threads, and waking one costs more.
    return functools.reduce(jnp.add, (x[..., i, None] * kernel[i] for i in range(len(kernel))))


@_summed_if_small.def_vmap
def _with_batch(size: int, batched: list[bool], x: jax.Array, kernel: jax.Array) -> Any:
    if not batched[1]:
        return _summed_if_small(x, kernel), True
    return jax.vmap(jnp.matmul, (0 if batched[0] else None, 0))(x, kernel), True


@jax.custom_jvp
def _with_few_inputs(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _summed_if_small(x, kernel)


@_with_few_inputs.defjvp
def _plain_when_learning(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return jax.jvp(jnp.matmul, primals, tangents)
