"""Random keys that are cheap to split and quick to compile.

JAX runs a whole cipher to split a key, and on a CPU compiles each run into a loop of a dozen
kernels. Composed steps split several times for each draw. A light key derives its children with a
plain hash, as SplitMix and NumPy's SeedSequence do. Only its draws run the cipher: JAX's own
Threefry, written out so that it fuses into one kernel.

Light keys stay inside compiled code. What a state holds is a standard key.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl


def light_key(key: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(_two_words(key), impl=_LIGHT)


def standard_key(key: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(_two_words(key), impl="threefry2x32")


def is_key(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _two_words(key: jax.Array) -> jax.Array:
    data = jax.random.key_data(key)
    return data if data.shape[-1] == 2 else jax.random.bits(key, (2,), jnp.uint32)


def _mix(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: a bijection in which every bit moves every other."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _child(data: jax.Array, index: jax.Array) -> jax.Array:
    """A SplitMix step in each word: one-to-one in the index, so siblings never collide.

    The words take different strides, so two unrelated keys agree with chance 2**-64.
    """
    return _mix(data + (index[..., None] + 1) * np.array([0x9E3779B9, 0x7F4A7C15], np.uint32))


def _threefry(data: jax.Array, counter: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), on the block (0, counter)."""
    schedule = (data[0], data[1], data[0] ^ data[1] ^ np.uint32(0x1BD11BDA))
    x, y = jnp.broadcast_to(data[0], counter.shape), counter + data[1]
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x = x + y
            y = x ^ (y << turn | y >> (32 - turn))
        x, y = x + schedule[group % 3], y + schedule[(group + 1) % 3] + group
    return x, y


# Each is jitted so that it is traced once.


@partial(jax.jit, static_argnums=(1, 2))
def _bits(data: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    x, y = _threefry(data, _count(shape))
    dtype = np.dtype(f"uint{width}")
    return x.astype(dtype) << 32 | y.astype(dtype) if width == 64 else (x ^ y).astype(dtype)


@partial(jax.jit, static_argnums=1)
def _split(data: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return _child(data, _count(shape))


def _count(shape: tuple[int, ...]) -> jax.Array:
    return jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape)


_LIGHT = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="threefry2x32")),
    split=_split,
    fold_in=lambda data, index: _child(data, jnp.asarray(index, jnp.uint32)),
    random_bits=_bits,
    name="purerl_light",
    tag="light",
)
