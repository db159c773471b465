"""The product in a dense layer, with quicker forms for the thin first and last layers on a CPU.

There XLA hands each matrix product to a library, and for a thin one the call costs more than the
arithmetic. These forms stay in XLA's own kernels.
"""

import functools

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier

_FEW_INPUTS = 8
_FEW_OUTPUTS = 4


def dense_product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`x @ kernel` for a vector `x`."""
    inputs, outputs = kernel.shape
    if jax.default_backend() == "cpu" and x.dtype == kernel.dtype:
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


@jax.custom_jvp
def _with_few_inputs(x: jax.Array, kernel: jax.Array) -> jax.Array:
    terms = map(jax.lax.mul, jnp.unstack(x), jnp.unstack(kernel))
    return functools.reduce(jax.lax.add, terms)


@_with_few_inputs.defjvp
def _plain_when_learning(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    # XLA would split a minibatch's sum over threads, which stalls when the machine is busy.
    return jax.jvp(jnp.matmul, primals, tangents)
