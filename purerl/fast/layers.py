"""Quicker forms of dense layers, ELU, convolutions and DeepSets."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.lax import optimization_barrier

from purerl.fast.switch import uses_accelerator_tricks, uses_cpu_tricks
from purerl.fast.vmap_rules import acting_rows, batch_size

_FEW_INPUTS = 8
_FEW_OUTPUTS = 4
_SMALL_RESULT = 1024
_MANY_SAMPLES, _WIDE = 1024, 128
_FEW_ACTING, _SMALL_KERNEL = 16, 128 * 128
_SMALL_PATCH = 128


# A large batch of small sets goes one row at a time, whose activations stay in the cache.
LARGE_BATCH, _FEW_ROWS = 4096, 8


def dense_product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`x @ kernel` for a vector `x`.

    On a CPU, XLA hands each matrix product to a library, and for a thin first or last layer the
    call costs more than the arithmetic. On an accelerator it is a launch of its own. These forms
    fuse with their neighbours.
    """
    inputs, outputs = kernel.shape
    if uses_cpu_tricks() and x.dtype == kernel.dtype:
        if 1 < outputs <= _FEW_OUTPUTS:
            return _with_few_outputs(x, kernel)
        if inputs <= _FEW_INPUTS:
            return _with_few_inputs(x, kernel)
        if inputs >= outputs >= _WIDE and batch_size() >= _MANY_SAMPLES:
            return _with_many_samples(x, kernel)
    if uses_accelerator_tricks() and x.dtype == kernel.dtype:
        if inputs <= _FEW_INPUTS:
            return _fused_few_inputs(x, kernel)
        if outputs <= _FEW_OUTPUTS:
            return _fused_few_outputs(x, kernel)
        if (rows := acting_rows()) and rows <= _FEW_ACTING and kernel.size <= _SMALL_KERNEL:
            return (x[:, None] * kernel).sum(0)
    return x @ kernel


def elu(x: jax.Array) -> jax.Array:
    """`jax.nn.elu`, to 1e-7. On a CPU, its `expm1` and its gradient cost a twelfth of an update."""
    return _quick_elu(x) if uses_cpu_tricks() else jax.nn.elu(x)


_quick_elu = jax.custom_jvp(lambda x: jnp.where(x > 0, x, jnp.exp(jnp.minimum(x, 0)) - 1))
_quick_elu.defjvps(lambda dx, y, x: dx * (jnp.minimum(y, 0) + 1))


def _by_columns(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return jnp.stack([x @ column for column in kernel.T])


@jax.custom_jvp
def _with_few_outputs(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _by_columns(x, kernel)


def _with_samples_last(dkernel: jax.Array, y: Any, x: jax.Array, kernel: jax.Array) -> jax.Array:
    """The barriers keep the output's gradient as rows along the batch, which XLA would undo.

    The kernel's gradient is then a plain product. One with a transposed factor takes 40% longer.
    """
    return optimization_barrier(optimization_barrier(dkernel.T) @ x)


_with_few_outputs.defjvps(lambda dx, y, x, kernel: _by_columns(dx, kernel), _with_samples_last)

_with_many_samples = jax.custom_jvp(lambda x, kernel: x @ kernel)
_with_many_samples.defjvps(lambda dx, y, x, kernel: dx @ kernel, _with_samples_last)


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


@jax.custom_jvp
def _fused_few_inputs(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return functools.reduce(jnp.add, (x[i] * kernel[i] for i in range(len(kernel))))


@jax.custom_jvp
def _fused_few_outputs(x: jax.Array, kernel: jax.Array) -> jax.Array:
    # Or XLA may sum again for each reader, in another order. The gradient of a `min` looks for the
    # entry that equals it, and would find none.
    return optimization_barrier((x * kernel.T).sum(1))


_fused_few_inputs.defjvps(lambda dx, y, x, kernel: dx @ kernel, lambda dk, y, x, kernel: x @ dk)
_fused_few_outputs.defjvps(
    lambda dx, y, x, kernel: jnp.stack([(dx * column).sum() for column in kernel.T]),
    lambda dk, y, x, kernel: x @ dk,
)


def convolve(images: jax.Array, kernel: jax.Array, strides: Any, *rest: Any, **named: Any) -> Any:
    """`lax.conv_general_dilated` as `flax.linen.Conv` calls it, with no padding and no dilation.

    It is one matrix product, since in a loop on a CPU, XLA's own has a very slow gradient. On an
    accelerator that holds for small patches, for which cuDNN launches many kernels.
    """
    is_small = kernel.size <= _SMALL_PATCH * kernel.shape[-1]
    if not (uses_cpu_tricks() or (uses_accelerator_tricks() and is_small)):
        return jax.lax.conv_general_dilated(images, kernel, strides, *rest, **named)
    side, stride = len(kernel), strides[0]
    is_square = kernel.shape[1] == side and strides[1] == stride
    if uses_cpu_tricks() and is_square and stride > 1 and (side < stride or side % stride == 0):
        (images, kernel), strides = _in_blocks(images, kernel, stride), (1, 1)
    (height, width, *_, outputs), (down, across) = kernel.shape, strides
    rows, columns = images.shape[1] - height + 1, images.shape[2] - width + 1
    wide = jnp.concatenate([images[:, :, j : j + columns : across] for j in range(width)], -1)
    patches = jnp.concatenate([wide[:, i : i + rows : down] for i in range(height)], -1)
    sums = named.get("preferred_element_type")
    return jnp.matmul(patches, kernel.reshape(-1, outputs), preferred_element_type=sums)


def _in_blocks(images: jax.Array, kernel: jax.Array, stride: int) -> tuple[jax.Array, jax.Array]:
    """The same convolution with a stride of 1: each stride's square of pixels becomes channels."""
    side, read = len(kernel), min(len(kernel), stride)
    blocks = side // read
    rows, columns = ((size - side) // stride + blocks for size in images.shape[1:3])
    spare = 0, rows * stride - images.shape[1], columns * stride - images.shape[2], 0
    images = jax.lax.pad(images, jnp.zeros((), images.dtype), [(0, x, 0) for x in spare])
    images = images.reshape(len(images), rows, stride, columns, stride, -1)[:, :, :read, :, :read]
    kernel = kernel.reshape(blocks, read, blocks, read, *kernel.shape[2:])
    return (
        images.swapaxes(2, 3).reshape(len(images), rows, columns, -1),
        kernel.swapaxes(1, 2).reshape(blocks, blocks, -1, kernel.shape[-1]),
    )


def deep_sets_on_batch(
    params: Any,
    activation: Callable[..., Any],
    sets: jax.Array,
    product: Callable[..., jax.Array] = jnp.matmul,
) -> jax.Array:
    """`vmap` of `DeepSets` over `[batch, rows, columns]`, with the batch as the last axis.

    Its layers are narrow, so with the batch first every row is shorter than a CPU's vectors, and a
    gradient takes five times as long.
    """
    batch, rows, columns = sets.shape

    def affine(layer: Any, x: jax.Array, terms: int = 1) -> jax.Array:
        return product(layer["kernel"].T, x) + terms * layer["bias"][:, None]

    def hidden(layers: list[Any], x: jax.Array) -> jax.Array:
        for layer in layers:
            x = activation(affine(layer, x))
        return x

    (*on_rows, last_on_rows), (*head, last) = (
        [layers[f"Dense_{index}"] for index in range(len(layers))]
        for layers in (params["rows"], params["head"])
    )
    if batch >= LARGE_BATCH and rows <= _FEW_ROWS:
        # The barrier has XLA move the transposing out of a loop of gradient steps.
        by_row = jax.lax.optimization_barrier([sets[:, row].T for row in range(rows)])
        pooled = functools.reduce(jnp.add, (hidden(on_rows, x) for x in by_row))
    else:
        x = hidden(on_rows, sets.T.reshape(columns, rows * batch))
        pooled = x.reshape(len(x), rows, batch).sum(1)
    # The last layer on the rows is linear, so it can follow their sum.
    return affine(last, hidden(head, affine(last_on_rows, pooled, rows))).T
