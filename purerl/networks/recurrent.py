"""Recurrent modules: `(memory, x) -> (memory, out)`, with flax's `initialize_carry`."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purerl.networks.mlp import MLP

CELLS = {"gru": nn.GRUCell, "lstm": nn.OptimizedLSTMCell}


def is_recurrent(module: nn.Module) -> bool:
    return hasattr(module, "initialize_carry")


def first_memory(module: Any, x: Any) -> Any:
    """What the module remembers as an episode begins, for inputs shaped like `x`."""
    return module.initialize_carry(jax.random.key(0), jax.tree.map(jnp.shape, x))


class RecurrentEncoder(nn.Module):
    """Any other encoder, a dense layer, and a GRU or an LSTM."""

    before: nn.Module | None
    kind: str
    size: int
    activation: Callable[[jax.Array], jax.Array]

    @nn.compact
    def __call__(self, memory: Any, obs: Any) -> tuple[Any, jax.Array]:
        x = obs if self.before is None else self.before(obs)
        x = self.activation(MLP((), self.activation, self.size)(x))
        return CELLS[self.kind](self.size, name="cell")(memory, x)

    @nn.nowrap
    def initialize_carry(self, key: jax.Array, input_shape: Any) -> Any:
        return CELLS[self.kind](self.size, parent=None).initialize_carry(key, (self.size,))
