"""Minibatch orders."""

import jax
import jax.numpy as jnp


def permutations(key: jax.Array, count: int, size: int) -> jax.Array:
    """`count` independent, uniform orders of `range(size)`, as `[count, size]`."""
    return jax.lax.platform_dependent(
        key,
        cpu=lambda key: _by_swapping(key, count, size),
        default=lambda key: _by_sorting(key, count, size),
    )


def _by_sorting(key: jax.Array, count: int, size: int) -> jax.Array:
    orders = jnp.broadcast_to(jnp.arange(size, dtype=jnp.int32), (count, size))
    return jax.random.permutation(key, orders, axis=1, independent=True)


def _by_swapping(key: jax.Array, count: int, size: int) -> jax.Array:
    """Fisher-Yates, inside out. A CPU sorts slowly, and compiles this loop into one kernel."""
    index = jnp.arange(count * size, dtype=jnp.uint32)
    item = index % size
    # The modulus is biased by at most size / 2**32.
    partner = index - item + jax.random.bits(key, index.shape, jnp.uint32) % (item + 1)

    def place(i: jax.Array, order: jax.Array) -> jax.Array:
        i = i.astype(jnp.uint32)
        j = partner[i]
        order = jax.lax.dynamic_update_index_in_dim(order, order[j], i, 0)
        return jax.lax.dynamic_update_index_in_dim(order, i % size, j, 0)

    order = jax.lax.fori_loop(0, count * size, place, item)
    return order.astype(jnp.int32).reshape(count, size)
