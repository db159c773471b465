"""The built-in encoder for images."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purerl.networks.precision import product_in
from purerl.ops.convolve import convolve


class CNN(nn.Module):
    """Convolutions on each image of an observation, flattened beside its other entries.

    An image is `[height, width]` or `[height, width, channels]`.

    Attributes:
        layers: The channels, the kernel's side and the stride of each, with no padding.
        activation: What follows each of them.
        compute_dtype: What the layers multiply in: "float32" or "bfloat16".
    """

    layers: tuple[tuple[int, ...], ...]
    activation: Callable[[jax.Array], jax.Array]
    compute_dtype: str = "float32"

    @nn.compact
    def __call__(self, obs: Any) -> jax.Array:
        parts = jax.tree.leaves(obs)
        if not any(map(_is_image, parts)):
            raise ValueError(
                f"conv_layers is {self.layers}, and the observation has shape "
                f"{jax.tree.map(jnp.shape, obs)}; it needs [height, width, channels]."
            )
        return jnp.concatenate([(self._convolve(x) if _is_image(x) else x).ravel() for x in parts])

    def _convolve(self, image: jax.Array) -> jax.Array:
        x, product = jnp.atleast_3d(image), product_in(self.compute_dtype, convolve)
        for index, (channels, side, stride) in enumerate(self.layers):
            if side > min(x.shape[:2]):
                raise ValueError(
                    f"conv_layers[{index}] has a kernel of side {side}, and its input has shape "
                    f"{x.shape}; use a smaller kernel, and images with their channels last."
                )
            layer = nn.Conv(channels, (side, side), stride, "VALID", conv_general_dilated=product)
            x = self.activation(layer(x))
        return x


def _is_image(x: jax.Array) -> bool:
    return x.ndim in (2, 3)
