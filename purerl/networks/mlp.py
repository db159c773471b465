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
        shapes = list(pairwise((x.size, *self.hidden_sizes, self.output_size)))
        start = (
            orthogonal_matrices(self.make_rng("params"), shapes) if self.is_initializing() else []
        )

        def dense(layer: int, gain: float) -> nn.Dense:
            def kernel(key: jax.Array, shape: Any, dtype: Any = None) -> jax.Array:
                return gain * start[layer] if start else jnp.empty(shape, dtype)

            return nn.Dense(shapes[layer][1], kernel_init=kernel, dot_general=dense_product)

        for layer in range(len(self.hidden_sizes)):
            x = self.activation(dense(layer, math.sqrt(2))(x))
        return dense(-1, self.output_gain)(x)
