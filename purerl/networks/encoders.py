"""The built-in encoders: convolutions for images, and a GRU or an LSTM for memory."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purerl.fast.layers import convolve
from purerl.networks.mlp import MLP, product_in

CELLS = {"gru": nn.GRUCell, "lstm": nn.OptimizedLSTMCell}
# The gates are in float32: in bfloat16, one above 0.998 is 1, and memory would drift as it rounds.
_IN_BFLOAT16: dict[str, Any] = {
    "dtype": jnp.bfloat16,
    "gate_fn": lambda x: nn.sigmoid(x.astype(jnp.float32)),
    "activation_fn": lambda x: nn.tanh(x.astype(jnp.float32)),
}


class CNN(nn.Module):
    """Convolutions on each image of an observation, flattened beside its other entries.

    Attributes:
        layers: The channels, the kernel's side and the stride of each, with no padding.
        activation: What follows each of them.
        compute_dtype: What the layers multiply in: "float32" or "bfloat16".
        layout: The axes of an image, one of `IMAGE_LAYOUTS`. None tells them from its shape.
    """

    layers: tuple[tuple[int, ...], ...]
    activation: Callable[[jax.Array], jax.Array]
    compute_dtype: str = "float32"
    layout: str | None = None

    @nn.compact
    def __call__(self, obs: Any) -> jax.Array:
        parts = jax.tree.leaves(obs)
        if not any(map(self._is_image, parts)):
            axes = repr(self.layout) if self.layout else "[height, width, channels]"
            raise ValueError(
                f"conv_layers is {self.layers}, and the observation has shape "
                f"{jax.tree.map(jnp.shape, obs)}; it needs an image with the axes {axes}."
            )
        parts = [self._convolve(x) if self._is_image(x) else x for x in parts]
        return jnp.concatenate([x.ravel() for x in parts])

    @nn.nowrap
    def _is_image(self, x: jax.Array) -> bool:
        return x.ndim == 2 or x.ndim in ((len(self.layout),) if self.layout else (3, 4))

    def _convolve(self, image: jax.Array) -> jax.Array:
        x, product = _channels_last(image, self.layout), product_in(self.compute_dtype, convolve)
        for index, (channels, side, stride) in enumerate(self.layers):
            if side > min(x.shape[:2]):
                raise ValueError(
                    f"conv_layers[{index}] has a kernel of side {side}, and its input has shape "
                    f"{x.shape}; use a smaller kernel, or set image_layout if its axes are misread."
                )
            layer = nn.Conv(channels, (side, side), stride, "VALID", conv_general_dilated=product)
            x = self.activation(layer(x))
        return x


def _channels_last(image: jax.Array, layout: str | None) -> jax.Array:
    """The frames of a stack become further channels."""
    if image.ndim == 2:
        return image[..., None]
    height = (layout or _likely_layout(image.shape)).index("h")
    image = jnp.moveaxis(image, (height, height + 1), (0, 1))
    return image.reshape(*image.shape[:2], -1)


def _likely_layout(shape: tuple[int, ...]) -> str:
    """A square is the height and the width. Otherwise the channels are much the fewest."""
    first, middle, last = shape[-3:]
    is_first = first != middle and (middle == last or (last > 4 and 2 * first <= min(middle, last)))
    return "t" * (len(shape) - 3) + ("chw" if is_first else "hwc")


class BeforeMemory(nn.Module):
    """The part of a `RecurrentEncoder` that needs no memory, on the same parameters."""

    before: nn.Module

    def __call__(self, obs: Any, **mode: bool) -> Any:
        return self.before(obs, **mode)


class RecurrentEncoder(nn.Module):
    """Any other encoder, a dense layer, and a GRU or an LSTM."""

    before: nn.Module | None
    kind: str
    size: int
    activation: Callable[[jax.Array], jax.Array]
    compute_dtype: str = "float32"

    @nn.compact
    def __call__(self, memory: Any, obs: Any, **mode: bool) -> tuple[Any, jax.Array]:
        x = obs if self.before is None else self.before(obs, **mode)
        x = self.activation(
            MLP((), self.activation, self.size, compute_dtype=self.compute_dtype)(x)
        )
        options = _IN_BFLOAT16 if self.compute_dtype == "bfloat16" else {}
        return CELLS[self.kind](self.size, name="cell", **options)(memory, x)

    @nn.nowrap
    def initialize_carry(self, key: jax.Array, input_shape: Any) -> Any:
        return CELLS[self.kind](self.size, parent=None).initialize_carry(key, (self.size,))
