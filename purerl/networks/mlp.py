"""The built-in network."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purerl.networks.precision import product_in
from purerl.ops.dense import dense_product
from purerl.ops.initializers import lecun_matrices, orthogonal_matrices, uniform_layers


class MLP(nn.Module):
    """Dense layers on one observation, and perhaps an action, flattened side by side.

    Attributes:
        hidden_sizes: The widths of the hidden layers.
        activation: What follows each of them.
        output_size: The width of the last layer.
        output_gain: The scale of its initial weights.
        initialization: "orthogonal", "lecun" as in `nn.Dense`, or "uniform" as in PyTorch, which
            has no gain.
        spectral_norm: Divide the weights of a last layer of width 1 by their length.
        layer_norm: Normalise each hidden layer before its activation.
        squashed: End with a tanh.
        dueling: The outputs for each action, if they are to be a state's value plus centred
            advantages (Wang et al. 2016). 0 is off.
        compute_dtype: What the layers multiply in: "float32" or "bfloat16".
    """

    hidden_sizes: tuple[int, ...]
    activation: Callable[[jax.Array], jax.Array]
    output_size: int
    output_gain: float = 1.0
    initialization: str = "orthogonal"
    spectral_norm: bool = False
    layer_norm: bool = False
    squashed: bool = False
    dueling: int = 0
    compute_dtype: str = "float32"

    @nn.compact
    def __call__(self, *inputs: Any) -> jax.Array:
        x = jnp.concatenate([part.ravel() for part in jax.tree.leaves(inputs)])
        # Not nn.Dense, which draws each layer apart and is slow to trace.
        if self.is_initializing():
            self._make_layers(x.size)
        for index in range(len(self.hidden_sizes)):
            x = self._dense(index, x)
            x = self.activation(nn.LayerNorm()(x) if self.layer_norm else x)
        return self._finish(self._dense(len(self.hidden_sizes), x))

    @nn.nowrap
    def _dense(self, index: int, x: jax.Array) -> jax.Array:
        layer: Any = self.get_variable("params", f"Dense_{index}")
        kernel = layer["kernel"]
        if self.spectral_norm and index == len(self.hidden_sizes):
            kernel = kernel / jnp.linalg.norm(kernel)
        is_plain = self.compute_dtype == "float32"
        product = dense_product if is_plain else product_in(self.compute_dtype)
        return product(x, kernel) + layer["bias"]

    @nn.nowrap
    def _finish(self, x: jax.Array) -> jax.Array:
        if self.dueling:
            by_action = x.reshape(-1, self.dueling) if self.dueling > 1 else x
            value, advantages = by_action[0], by_action[1:]
            return (value + advantages - advantages.mean(0)).ravel()
        return jnp.tanh(x) if self.squashed else x

    def _make_layers(self, input_size: int) -> None:
        shapes = list(pairwise((input_size, *self.hidden_sizes, self.output_size + self.dueling)))
        for index, (kernel, bias) in enumerate(self._draw(self.make_rng("params"), shapes)):
            self.put_variable("params", f"Dense_{index}", {"kernel": kernel, "bias": bias})

    @nn.nowrap
    def _draw(self, key: jax.Array, shapes: list[tuple[int, int]]) -> list[tuple[Any, Any]]:
        if self.initialization == "uniform":
            return uniform_layers(key, shapes)
        is_orthogonal = self.initialization == "orthogonal"
        draw, gain = (orthogonal_matrices, math.sqrt(2)) if is_orthogonal else (lecun_matrices, 1)
        gains = [gain] * len(self.hidden_sizes) + [self.output_gain]
        kernels = zip(gains, draw(key, shapes), strict=True)
        return [(gain * kernel, jnp.zeros_like(kernel[0])) for gain, kernel in kernels]
