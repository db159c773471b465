"""A network on sets (Zaheer et al. 2017, arXiv:1703.06114)."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

from purerl.networks.mlp import MLP


class DeepSets(nn.Module):
    """The same layers on each row of an input, and then more layers on their sum.

    Attributes:
        row_sizes: The layers on each row. The last has no activation.
        hidden_sizes: The hidden layers after the sum.
        output_size: The width of the last layer.
        activation: What follows each hidden layer.
        initialization: "uniform" as in PyTorch, "orthogonal" or "lecun".
        compute_dtype: What the layers multiply in: "float32" or "bfloat16".
    """

    row_sizes: tuple[int, ...]
    hidden_sizes: tuple[int, ...]
    output_size: int
    activation: Callable[[jax.Array], jax.Array] = nn.tanh
    initialization: str = "uniform"
    # A run folder knows a user's module by its repr, which must stay as older runs stored it.
    compute_dtype: str = dataclasses.field(default="float32", repr=False)

    @nn.compact
    def __call__(self, rows: Any) -> jax.Array:
        leaves = jax.tree.leaves(rows)
        if len(leaves) != 1 or leaves[0].ndim != 2:
            shapes = jax.tree.map(jax.numpy.shape, rows)
            raise ValueError(f"DeepSets gets shape {shapes}; give it one array of [rows, columns].")
        if not self.row_sizes:
            raise ValueError("DeepSets has no row_sizes; give at least one, such as (10, 10).")
        if self.compute_dtype not in ("float32", "bfloat16"):
            raise ValueError(
                f"DeepSets' compute_dtype is {self.compute_dtype!r}; use 'float32' or 'bfloat16'."
            )
        common: Any = {
            "activation": self.activation,
            "initialization": self.initialization,
            "compute_dtype": self.compute_dtype,
        }
        *hidden, width = self.row_sizes
        each = nn.vmap(MLP, variable_axes={"params": None}, split_rngs={"params": False})
        pooled = each(tuple(hidden), output_size=width, name="rows", **common)(leaves[0]).sum(0)
        return MLP(self.hidden_sizes, output_size=self.output_size, name="head", **common)(pooled)
