"""The built-in network."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purerl.ops.activations import Activation


class MLP(nn.Module):
    """Dense layers on one flattened observation, with orthogonal weights.

    Attributes:
        hidden_sizes: The widths of the hidden layers.
        activation: What follows each of them.
        output_size: The width of the last layer, which is linear.
        output_gain: The scale of its initial weights.
    """

    hidden_sizes: tuple[int, ...]
    activation: Activation
    output_size: int
    output_gain: float = 1.0

    @nn.compact
    def __call__(self, obs: Any) -> jax.Array:
        x = jnp.concatenate([part.ravel() for part in jax.tree.leaves(obs)])
        for size in self.hidden_sizes:
            x = self.activation(_dense(size, math.sqrt(2))(x))
        return _dense(self.output_size, self.output_gain)(x)


def _dense(size: int, gain: float) -> nn.Dense:
    return nn.Dense(size, kernel_init=nn.initializers.orthogonal(gain))
