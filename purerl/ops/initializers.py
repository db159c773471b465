"""Initial weights, for all of a network's layers at once: each draw takes long to compile."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np


def orthogonal_matrices(key: jax.Array, shapes: Sequence[tuple[int, int]]) -> list[jax.Array]:
    """Uniformly random matrices with orthonormal rows or columns (Saxe et al. 2014).

    They come from one loop, padded with zeros to one size.
    """
    longs, shorts = np.max(shapes, axis=1), np.min(shapes, axis=1)

    def orthogonal(layer: tuple[jax.Array, jax.Array]) -> jax.Array:
        key, long = layer
        noise = jax.random.normal(key, (longs.max(), shorts.max()), jnp.float32)
        q, r = jnp.linalg.qr(jnp.where(jnp.arange(len(noise))[:, None] < long, noise, 0))
        # Left alone, the signs would follow LAPACK's convention.
        return jnp.where((r * jnp.eye(len(r), dtype=r.dtype)).sum(0) < 0, -q, q)

    padded = jax.lax.map(orthogonal, (jax.random.split(key, len(shapes)), longs))
    return [
        padded[i, :rows, :columns] if rows >= columns else padded[i, :columns, :rows].T
        for i, (rows, columns) in enumerate(shapes)
    ]


def uniform_layers(
    key: jax.Array, shapes: Sequence[tuple[int, int]]
) -> list[tuple[jax.Array, jax.Array]]:
    """Kernels and biases as PyTorch draws them: uniform within 1 / sqrt(rows)."""
    sizes = np.array([(rows + 1) * columns for rows, columns in shapes])
    draws = jax.random.uniform(key, (sizes.sum(),), jnp.float32, -1, 1)
    parts = jnp.split(jax.lax.optimization_barrier(draws), sizes.cumsum()[:-1])
    layers = [x.reshape(-1, n) * rows**-0.5 for x, (rows, n) in zip(parts, shapes, strict=True)]
    return [(layer[:-1], layer[-1]) for layer in layers]


def lecun_matrices(key: jax.Array, shapes: Sequence[tuple[int, int]]) -> list[jax.Array]:
    """Matrices drawn as `nn.Dense` draws them: truncated normal, of variance 1 / rows."""
    sizes = np.prod(shapes, axis=1)
    draws = jax.nn.initializers.lecun_normal()(key, (1, sizes.sum()), jnp.float32)[0]
    parts = jnp.split(jax.lax.optimization_barrier(draws), sizes.cumsum()[:-1])
    return [x.reshape(shape) * shape[0] ** -0.5 for x, shape in zip(parts, shapes, strict=True)]
