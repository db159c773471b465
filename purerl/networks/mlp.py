"""The built-in network."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purerl.ops.dense import dense_product
from purerl.ops.initializers import lecun_matrices, orthogonal_matrices


class MLP(nn.Module):
    """Dense layers on one observation, and perhaps an action, flattened side by side.

    Attributes:
        hidden_sizes: The widths of the hidden layers.
        activation: What follows each of them.
        output_size: The width of the last layer.
        output_gain: The scale of its initial weights.
        orthogonal: Start with orthogonal weights, and otherwise as `nn.Dense` does.
        layer_norm: Normalise each hidden layer before its activation.
        squashed: End with a tanh.
    """

    hidden_sizes: tuple[int, ...]
    activation: Callable[[jax.Array], jax.Array]
    output_size: int
    output_gain: float = 1.0
    orthogonal: bool = True
    layer_norm: bool = False
    squashed: bool = False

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
        return dense_product(x, layer["kernel"]) + layer["bias"]

    @nn.nowrap
    def _finish(self, x: jax.Array) -> jax.Array:
        return jnp.tanh(x) if self.squashed else x

    @nn.nowrap
    def _last_width(self) -> int:
        return self.output_size

    def _make_layers(self, input_size: int) -> None:
        shapes = list(pairwise((input_size, *self.hidden_sizes, self._last_width())))
        draw, gain = (orthogonal_matrices, math.sqrt(2)) if self.orthogonal else (lecun_matrices, 1)
        gains = [gain] * len(self.hidden_sizes) + [self.output_gain]
        for index, kernel in enumerate(draw(self.make_rng("params"), shapes)):
            layer = {"kernel": gains[index] * kernel, "bias": jnp.zeros_like(kernel[0])}
            self.put_variable("params", f"Dense_{index}", layer)


class DuelingMLP(MLP):
    """Action values as a state's value plus centred advantages (Wang et al. 2016)."""

    @nn.nowrap
    def _finish(self, x: jax.Array) -> jax.Array:
        value, advantages = x[0], x[1:]
        return value + advantages - advantages.mean()

    @nn.nowrap
    def _last_width(self) -> int:
        return 1 + self.output_size
