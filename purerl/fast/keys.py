"""Random keys that are quick to compile and to run.

JAX runs a cipher for every split and every draw, and on a CPU compiles each run into a loop of a
dozen kernels. Composed steps split several times for each draw. A light key uses a plain hash for
both, in the manner of SplitMix (Steele et al. 2014), which fuses into the kernel that needs it.

Light keys stay inside compiled code. What a state holds is a standard key.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from purerl.fast.switch import uses_quick_draws

_STRIDES = np.array([0x9E3779B9, 0x7F4A7C15], np.uint32)
_INVERSES = np.array([pow(int(stride), -1, 2**32) for stride in _STRIDES], np.uint32)


def light_key(key: jax.Array) -> jax.Array:
    if not uses_quick_draws():
        return standard_key(key)
    return jax.random.wrap_key_data(_two_words(key), impl=_LIGHT)


def standard_key(key: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(_two_words(key), impl="threefry2x32")


def iteration_keys(run_key: jax.Array, iteration: jax.Array) -> jax.Array:
    """For collecting, updating and evaluating."""
    return jax.random.split(jax.random.fold_in(light_key(run_key), iteration), 3)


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


def _child(data: jax.Array, index: jax.Array, word: Any = slice(2)) -> jax.Array:
    """A SplitMix step in each word: one-to-one in the index, so siblings never collide.

    The words take different strides, so two unrelated keys agree with chance 2**-64.
    """
    # This is `data + (index + 1) * stride`, whose product XLA would give a kernel before the loop.
    return _mix((data * _INVERSES[word] + 1 + index) * _STRIDES[word])


# These two are jitted so that each shape is traced once.


@partial(jax.jit, static_argnums=(1, 2))
def _bits(data: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    first, second = _child_words(data, shape)
    dtype, bits = np.dtype(f"uint{width}"), _mix(first ^ _mix(second))
    if width == 64:
        return bits.astype(dtype) << 32 | _mix(second ^ bits).astype(dtype)
    return bits.astype(dtype)


@partial(jax.jit, static_argnums=1)
def _split(data: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    if math.prod(shape) <= 3:
        return _child(data, _count(shape)[..., None])
    # Stacking ends a fusion. A whole chain of hashes in one large kernel takes LLVM seconds.
    return jnp.stack(_child_words(data, shape), -1)


def _child_words(data: jax.Array, shape: tuple[int, ...]) -> list[jax.Array]:
    return [_child(data[word], _count(shape), word) for word in (0, 1)]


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
