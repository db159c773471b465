"""Recurrent modules: `(memory, x) -> (memory, out)`, with flax's `initialize_carry`."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purerl.networks.mlp import MLP

CELLS = {"gru": nn.GRUCell, "lstm": nn.OptimizedLSTMCell}
# The gates are in float32: in bfloat16, one above 0.998 is 1, and memory would drift as it rounds.
_IN_BFLOAT16: dict[str, Any] = {
    "dtype": jnp.bfloat16,
    "gate_fn": lambda x: nn.sigmoid(x.astype(jnp.float32)),
    "activation_fn": lambda x: nn.tanh(x.astype(jnp.float32)),
}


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
