"""The built-in network, with its initial weights and its products in bfloat16."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from purerl.fast.compiling import computed_once
from purerl.fast.layers import dense_product

Product = Callable[..., jax.Array]

_MOST_PADDED = 256 * 256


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
        x = flattened(inputs)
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
        return layer_product(self.compute_dtype)(x, kernel) + layer["bias"]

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


def flattened(inputs: Any) -> jax.Array:
    """All arrays of one sample, side by side."""
    return jnp.concatenate([part.ravel() for part in jax.tree.leaves(inputs)])


def orthogonal_matrices(key: jax.Array, shapes: Sequence[tuple[int, int]]) -> list[jax.Array]:
    """Uniformly random matrices with orthonormal rows or columns (Saxe et al. 2014).

    Small ones come from one loop, padded with zeros to one size, which is quicker to compile.
    """
    longs, shorts = np.max(shapes, axis=1), np.min(shapes, axis=1)
    keys, size = jax.random.split(key, len(shapes)), (longs.max(), shorts.max())

    def orthogonal(noise: jax.Array) -> jax.Array:
        q, r = jnp.linalg.qr(noise)
        # Left alone, the signs would follow LAPACK's convention.
        return jnp.where((r * jnp.eye(len(r), dtype=r.dtype)).sum(0) < 0, -q, q)

    def draw(key: jax.Array) -> jax.Array:
        return jax.random.normal(key, size, jnp.float32)

    def padded(layer: tuple[jax.Array, jax.Array]) -> jax.Array:
        return orthogonal(jnp.where(jnp.arange(size[0])[:, None] < layer[1], draw(layer[0]), 0))

    tall: Any
    if math.prod(size) <= _MOST_PADDED:
        tall = jax.lax.map(padded, (keys, longs))
    else:
        noise = jax.lax.map(draw, keys)
        tall = [orthogonal(x[:m, :n]) for x, m, n in zip(noise, longs, shorts, strict=True)]
    return [
        tall[i][:rows, :columns] if rows >= columns else tall[i][:columns, :rows].T
        for i, (rows, columns) in enumerate(shapes)
    ]


def uniform_layers(
    key: jax.Array, shapes: Sequence[tuple[int, int]]
) -> list[tuple[jax.Array, jax.Array]]:
    """Kernels and biases as PyTorch draws them: uniform within 1 / sqrt(rows)."""
    sizes = np.array([(rows + 1) * columns for rows, columns in shapes])
    draws = jax.random.uniform(key, (sizes.sum(),), jnp.float32, -1, 1)
    parts = jnp.split(computed_once(draws), sizes.cumsum()[:-1])
    layers = [x.reshape(-1, n) * rows**-0.5 for x, (rows, n) in zip(parts, shapes, strict=True)]
    return [(layer[:-1], layer[-1]) for layer in layers]


def lecun_matrices(key: jax.Array, shapes: Sequence[tuple[int, int]]) -> list[jax.Array]:
    """Matrices drawn as `nn.Dense` draws them: truncated normal, of variance 1 / rows."""
    sizes = np.prod(shapes, axis=1)
    draws = jax.nn.initializers.lecun_normal()(key, (1, sizes.sum()), jnp.float32)[0]
    parts = jnp.split(computed_once(draws), sizes.cumsum()[:-1])
    return [x.reshape(shape) * shape[0] ** -0.5 for x, shape in zip(parts, shapes, strict=True)]


def layer_product(compute_dtype: str) -> Product:
    """Of one sample and a dense layer's kernel."""
    return dense_product if compute_dtype == "float32" else product_in(compute_dtype)


def product_in(compute_dtype: str, product: Product = jnp.matmul) -> Product:
    """In bfloat16, the first two arguments of `product` are rounded, and its sums are not."""
    if compute_dtype == "float32":
        return product

    def rounded(a: jax.Array, b: jax.Array, *rest: Any, **named: Any) -> jax.Array:
        @jax.custom_jvp
        def multiply(a: jax.Array, b: jax.Array) -> jax.Array:
            return product(a, b, *rest, **named, preferred_element_type=jnp.float32)

        # JAX's own rule would leave the gradient's products, two of every three, in float32.
        multiply.defjvps(
            lambda da, y, a, b: product(da, b, *rest, **named).astype(y.dtype),
            lambda db, y, a, b: product(a, db, *rest, **named).astype(y.dtype),
        )
        return multiply(a.astype(jnp.bfloat16), b.astype(jnp.bfloat16))

    return rounded
