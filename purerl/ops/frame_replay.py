"""A replay of stacked frames that stores each frame once."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core.env import EnvSpec
from purerl.core.rollout import Row
from purerl.ops.replay import Replay, Transition

_BLANK, _LOST = -1, -2  # In place of how many rows back a frame is: all zeros, or in no row.


@dataclasses.dataclass(frozen=True)
class FrameReplay(Replay):
    """A row holds its newest frame, and for each frame of its stack, how many rows back it is.

    Those are found by comparing frames, so any padding at an episode's start comes back exactly.
    A row's `next_obs` is the following row's `obs`, or for the newest rows `latest`. A transition
    that cannot be rebuilt, as at the ring's oldest end, has no weight.
    """

    def empty(self, spec: EnvSpec) -> Row:
        space: Any = spec.observation_space
        (length, *frame), ring = space.shape, super().empty(spec)
        del ring["next_obs"]
        return ring | {
            "obs": jnp.zeros((self.capacity, *frame), space.dtype),
            "sources": jnp.zeros((self.capacity, length), jnp.int16),
            "is_followed": jnp.zeros(self.capacity, bool),
            "latest": jnp.zeros((self.num_envs, *space.shape), space.dtype),
        }

    def add(self, ring: Row, rows: Row, iteration: jax.Array) -> Row:
        obs, next_obs = rows["obs"], rows["next_obs"]
        start, length = self.start(iteration), obs.shape[2]
        previous = (start - self.num_envs) % self.capacity
        is_followed = jax.lax.dynamic_update_slice_in_dim(
            ring["is_followed"], _same(ring["latest"], obs[0], 1), previous, 0
        )
        follows = jnp.pad(_same(next_obs[:-1], obs[1:], 2), [(0, 1), (0, 0)], constant_values=True)
        plain = {name: x for name, x in ring.items() if name not in ("sources", "latest")}
        rows = rows | {"obs": obs[:, :, -1], "is_followed": follows}
        plain = super().add(plain | {"is_followed": is_followed}, rows, iteration)

        indices = start + jnp.arange(self.rollout_size, dtype=jnp.int32)
        stacks = jax.lax.collapse(obs, 0, 2)
        earlier = plain["obs"][self._back(indices, jnp.arange(length))]
        is_written = jnp.arange(length) <= self.age(indices, iteration)[:, None]
        matches = _same(stacks[:, :, None], earlier[:, None], 3) & is_written[:, None]
        unmatched = jnp.where(_same(stacks, 0, 2), _BLANK, _LOST)
        sources = {"sources": jnp.where(matches.any(2), matches.argmax(2), unmatched)[None]}
        stored = super().add({"sources": ring["sources"]}, sources, iteration)
        return plain | stored | {"latest": next_obs[-1]}

    def transitions(
        self, ring: Row, indices: jax.Array, iteration: jax.Array, gamma: Any, n_step: int
    ) -> tuple[Transition, jax.Array]:
        blind = ring | {"obs": None, "next_obs": None}
        batch, last = super().transitions(blind, indices, iteration, gamma, n_step)
        following = (last + self.num_envs) % self.capacity
        is_newest = self.age(last, iteration) == self.size(iteration) // self.num_envs - 1
        next_obs = jax.vmap(jnp.where)(
            is_newest, ring["latest"][last % self.num_envs], self.observations(ring, following)
        )
        has_next = is_newest | (
            ring["is_followed"][last] & self._is_whole(ring, following, iteration)
        )
        is_whole = self._is_whole(ring, indices, iteration) & (has_next | ring["terminated"][last])
        obs = self.observations(ring, indices)
        return batch.replace(obs=obs, next_obs=next_obs, weight=batch.weight * is_whole), last

    def observations(self, ring: Row, indices: jax.Array) -> jax.Array:
        sources = ring["sources"][indices]
        frames = ring["obs"][self._back(indices, jnp.maximum(sources, 0))]
        return jnp.where(jnp.expand_dims(sources >= 0, range(sources.ndim, frames.ndim)), frames, 0)

    def _back(self, indices: jax.Array, steps: jax.Array) -> jax.Array:
        return (indices[..., None] - steps.astype(jnp.int32) * self.num_envs) % self.capacity

    def _is_whole(self, ring: Row, indices: jax.Array, iteration: jax.Array) -> jax.Array:
        sources = ring["sources"][indices]
        return (sources != _LOST).all(1) & (sources.max(1) <= self.age(indices, iteration))


def _same(x: jax.Array, y: Any, leading: int) -> jax.Array:
    equal = x == y
    return equal.all(range(leading, equal.ndim))
