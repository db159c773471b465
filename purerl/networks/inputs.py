"""From raw observations to what a network sees."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core import checks
from purerl.core.spaces import Box, Discrete, ObservationSpace, Space
from purerl.ops.moments import Moments


def network_input(space: ObservationSpace, moments: Any, obs: Any) -> Any:
    """One observation in float32: categories one-hot, the rest standardised by any moments."""
    if moments is None:
        moments = jax.tree.map(lambda _: None, space)
    return jax.tree.map(_encode, space, moments, obs)


def _encode(space: Space, moments: Moments | None, x: jax.Array) -> jax.Array:
    if isinstance(space, Box):
        x = jnp.asarray(x, jnp.float32)
        return moments.as_input(x) if moments else x
    if isinstance(space, Discrete):
        return jax.nn.one_hot(x, space.n, dtype=jnp.float32)
    # Neighbours of one size together, or a grid of categories would take minutes to compile.
    parts, start = [], 0
    for size, group in itertools.groupby(space.nvec):
        stop = start + len(list(group))
        parts.append(jax.nn.one_hot(x[start:stop], size, dtype=jnp.float32).ravel())
        start = stop
    return jnp.concatenate(parts)


def batch_shape(space: ObservationSpace, obs: Any) -> tuple[int, ...]:
    """The leading axes of `obs`: none for one observation. Refuses what the space cannot hold."""
    if checks.same_structure(obs, space):
        pairs = list(zip(jax.tree.leaves(space), jax.tree.leaves(obs), strict=True))
        batch = jnp.shape(pairs[0][1])[: jnp.ndim(pairs[0][1]) - len(pairs[0][0].shape)]
        if all(jnp.shape(x) == (*batch, *part.shape) for part, x in pairs):
            return batch
    raise ValueError(
        f"obs has shape {jax.tree.map(jnp.shape, obs)}; pass one observation of shape "
        f"{jax.tree.map(lambda part: part.shape, space)}, or a batch of them."
    )


def over_batch(
    function: Callable[..., jax.Array], space: ObservationSpace, obs: Any, *beside: Any
) -> jax.Array:
    """A function of one observation, mapped over any leading axes of `obs` and of the rest."""
    for _ in batch_shape(space, obs):
        function = jax.vmap(function)
    return function(obs, *beside)
