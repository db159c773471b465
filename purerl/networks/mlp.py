"""The built-in network."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purerl.ops.dense import dense_product
from purerl.ops.orthogonal import orthogonal_matrices


class MLP(nn.Module):
    """Dense layers on one flattened observation, with orthogonal weights.

    Attributes:
        hidden_sizes: The widths of the hidden layers.
        activation: What follows each of them.
        output_size: The width of the last layer, which is linear.
        output_gain: The scale of its initial weights.
    """

    hidden_sizes: tuple[int, ...]
    activation: Callable[[jax.Array], jax.Array]
    output_size: int
    output_gain: float = 1.0

    @nn.compact
    def __call__(self, obs: Any) -> jax.Array:
        x = jnp.concatenate([part.ravel() for part in jax.tree.leaves(obs)])
        # Not nn.Dense, which draws each layer apart and is slow to trace.
        if self.is_initializing():
            self._make_layers(x.size)
        for index in range(len(self.hidden_sizes) + 1):
            layer: Any = self.get_variable("params", f"Dense_{index}")
            x = dense_product(self.activation(x) if index else x, layer["kernel"]) + layer["bias"]
        return x

    def _make_layers(self, input_size: int) -> None:
        shapes = list(pairwise((input_size, *self.hidden_sizes, self.output_size)))
        gains = [math.sqrt(2)] * len(self.hidden_sizes) + [self.output_gain]
        for index, kernel in enumerate(orthogonal_matrices(self.make_rng("params"), shapes)):
            layer = {"kernel": gains[index] * kernel, "bias": jnp.zeros_like(kernel[0])}
            self.put_variable("params", f"Dense_{index}", layer)
