"""Reductions over the shards of one run. Outside a sharded run, each returns its argument."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from purerl.fast.packing import Packing

T = TypeVar("T")

SHARDS = "purerl_shards"


def shard_count() -> int:
    try:
        return jax.lax.axis_size(SHARDS)
    except NameError:
        return 1


def sum_over_shards(tree: T) -> T:
    if shard_count() == 1:
        return tree
    arrays: Any = jax.tree.map(jnp.asarray, tree)
    packing = Packing(arrays)  # One message, since each costs a round of the devices.
    return packing.unpack(jax.lax.psum(packing.pack(arrays), SHARDS))


def max_over_shards(x: jax.Array) -> jax.Array:
    return x if shard_count() == 1 else jax.lax.pmax(x, SHARDS)


def mean_over_shards(tree: T) -> T:
    """The mean of arrays over the `num_devices` shards of a run, and elsewhere `tree` itself.

    An `update` of your own applies it to its gradients, so that the shards keep the same
    parameters.
    """
    count = shard_count()
    return tree if count == 1 else jax.tree.map(lambda x: x / count, sum_over_shards(tree))


def shard_key(key: jax.Array) -> jax.Array:
    """Another key in each shard."""
    return key if shard_count() == 1 else jax.random.fold_in(key, jax.lax.axis_index(SHARDS))
