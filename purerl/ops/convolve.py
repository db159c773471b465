"""A convolution as one matrix product: in a loop on a CPU, XLA's own has a very slow gradient."""

from typing import Any

import jax
import jax.numpy as jnp

from purerl.core.debugging import uses_cpu_tricks


def convolve(images: jax.Array, kernel: jax.Array, strides: Any, *rest: Any, **named: Any) -> Any:
    """`lax.conv_general_dilated` as `flax.linen.Conv` calls it, with no padding and no dilation."""
    if not uses_cpu_tricks():
        return jax.lax.conv_general_dilated(images, kernel, strides, *rest, **named)
    (height, width, *_, outputs), (down, across) = kernel.shape, strides
    rows, columns = images.shape[1] - height + 1, images.shape[2] - width + 1
    wide = jnp.concatenate([images[:, :, j : j + columns : across] for j in range(width)], -1)
    patches = jnp.concatenate([wide[:, i : i + rows : down] for i in range(height)], -1)
    sums = named.get("preferred_element_type")
    return jnp.matmul(patches, kernel.reshape(-1, outputs), preferred_element_type=sums)
