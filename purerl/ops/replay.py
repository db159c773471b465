"""Experience replay: a ring of the latest transitions, written in place and sampled by index.

It keeps no position of its own. `iteration` says how many rollouts came before the newest, and
under `vmap` it is one number for all runs, so a write stays one slice.
"""

import dataclasses
from itertools import pairwise
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from purerl.core.env import EnvSpec
from purerl.core.rollout import Row
from purerl.fast.gathering import take_rows

# Each level costs a few kernels, so the tree is wide and shallow.
_CHILDREN = 16

# A row with no error can still be drawn.
_LEAST_ERROR = 1e-6


class Transition(struct.PyTreeNode):
    """One or more steps of one episode. The target is `reward + discount * value(next_obs)`.

    Attributes:
        obs: Before the first step. For a recurrent encoder, it and `next_obs` come with the
            observations before them, in a form that `Networks.features` takes.
        action: Of the first step. A continuous one is from -1 to 1.
        reward: The discounted sum over the steps.
        discount: Zero after a termination.
        next_obs: After the last step, and before any reset.
        weight: In the critic's loss: any importance weight, or zero for a row to leave out.
    """

    obs: Any
    action: jax.Array
    reward: jax.Array
    discount: jax.Array
    next_obs: Any
    weight: jax.Array

    @property
    def valid(self) -> jax.Array:
        return self.weight > 0


@dataclasses.dataclass(frozen=True)
class Replay:
    """The layout of a ring that holds `rollouts` rollouts. The ring itself is a dict of arrays.

    A row's index is `time * num_envs + environment`, so its successor is `num_envs` further on.
    """

    rollouts: int
    num_steps: int
    num_envs: int

    @property
    def rollout_size(self) -> int:
        return self.num_steps * self.num_envs

    @property
    def capacity(self) -> int:
        return self.rollouts * self.rollout_size

    def empty(self, spec: EnvSpec) -> Row:
        def column(shape: tuple[int, ...], dtype: Any) -> jax.Array:
            return jnp.zeros((self.capacity, *shape), jax.dtypes.canonicalize_dtype(dtype))

        def columns(space: Any) -> Any:
            return jax.tree.map(lambda part: column(part.shape, part.dtype), space)

        return {
            "obs": columns(spec.observation_space),
            "action": columns(spec.action_space),
            "reward": column((), jnp.float32),
            "next_obs": columns(spec.observation_space),
            **{flag: column((), bool) for flag in ("terminated", "truncated", "valid")},
            **({"duration": column((), jnp.int32)} if spec.has_duration else {}),
        }

    def add(self, ring: Row, rows: Row, iteration: jax.Array) -> Row:
        """Write a rollout's `[num_steps, num_envs]` rows over the oldest."""
        start = self.start(iteration)

        def write(column: jax.Array, new: jax.Array) -> jax.Array:
            new = new.reshape(self.rollout_size, *column.shape[1:]).astype(column.dtype)
            return jax.lax.dynamic_update_slice_in_dim(
                column, new, start, 0, allow_negative_indices=False
            )

        return jax.tree.map(write, ring, {name: rows[name] for name in ring})

    def start(self, iteration: jax.Array) -> jax.Array:
        """The index of the first row of that iteration's rollout."""
        return jax.lax.rem(iteration, jnp.int32(self.rollouts)) * self.rollout_size

    def size(self, iteration: jax.Array) -> jax.Array:
        """The rows that are in use once that iteration's rollout is added."""
        return jnp.minimum(iteration + 1, self.rollouts) * self.rollout_size

    def draw(self, key: jax.Array, count: int, iteration: jax.Array) -> jax.Array:
        """Uniform indices, with replacement."""
        return jax.random.randint(key, (count,), 0, self.size(iteration), jnp.int32)

    def transitions(
        self, ring: Row, indices: jax.Array, iteration: jax.Array, gamma: Any, n_step: int
    ) -> tuple[Transition, jax.Array]:
        """Up to `n_step` steps from each index, and the index of the last of them.

        There are fewer at an episode's end, or at the newest row.
        """
        newest = self.start(iteration) + self.rollout_size - self.num_envs

        def take(name: str, indices: jax.Array) -> Any:
            return jax.tree.map(lambda column: take_rows(column, indices), ring[name])

        def step_discount(indices: jax.Array) -> jax.Array:
            duration = take("duration", indices) if "duration" in ring else 1
            return jnp.full(indices.shape, gamma**duration, jnp.float32)

        def extend(_: Any, so_far: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            last, reward, discount = so_far
            following = jax.lax.rem(last + self.num_envs, jnp.int32(self.capacity))
            is_newest = (last >= newest) & (last < newest + self.num_envs)
            stops = take("terminated", last) | take("truncated", last) | is_newest
            stops |= ~take("valid", following)
            extended = (
                following,
                reward + discount * take("reward", following),
                discount * step_discount(following),
            )
            return tuple(jnp.where(stops, *pair) for pair in zip(so_far, extended, strict=True))

        first = indices, take("reward", indices), step_discount(indices)
        last, reward, discount = jax.lax.fori_loop(1, n_step, extend, first)
        batch = Transition(
            obs=take("obs", indices),
            action=take("action", indices),
            reward=reward,
            discount=jnp.where(take("terminated", last), 0.0, discount),
            next_obs=take("next_obs", last),
            weight=take("valid", indices).astype(jnp.float32),
        )
        return batch, last

    def observations(self, ring: Row, indices: jax.Array) -> Any:
        return jax.tree.map(lambda x: x[indices], ring["obs"])

    def age(self, indices: jax.Array, iteration: jax.Array) -> jax.Array:
        """How many of its environment's rows in the ring come before each."""
        oldest = jnp.where(iteration < self.rollouts, 0, self.start(iteration + 1))
        return (indices // self.num_envs - oldest // self.num_envs) % (
            self.rollouts * self.num_steps
        )

    def preceding(
        self, ring: Row, indices: jax.Array, iteration: jax.Array, length: int
    ) -> tuple[jax.Array, jax.Array]:
        """As `[index, length]`: the rows that lead up to each index, and which of them count.

        Those of an earlier episode do not. Before the ring's oldest row, that one is repeated.
        """
        age = self.age(indices, iteration)
        back = jnp.arange(1, length, dtype=jnp.int32)
        rows = (indices[:, None] - back * self.num_envs) % self.capacity
        goes_on = ring["valid"][rows] & ~ring["terminated"][rows] & ~ring["truncated"][rows]
        reach = jnp.cumprod(goes_on & (back <= age[:, None]), 1).sum(1, keepdims=True)
        back = jnp.arange(length, dtype=jnp.int32)[::-1]
        rows = (indices[:, None] - jnp.minimum(back, age[:, None]) * self.num_envs) % self.capacity
        return rows, back <= reach


class Priorities(struct.PyTreeNode):
    """Proportional prioritised sampling (Schaul et al. 2016, arXiv:1511.05952), on a sum tree.

    Each row has a priority, which is zero where there is no row yet.

    Attributes:
        levels: The priorities, then their sums by family, and so on up to a single family.
        highest: The highest priority so far, which new rows get.
    """

    levels: tuple[jax.Array, ...]
    highest: jax.Array

    @classmethod
    def empty(cls, size: int) -> Self:
        levels: list[jax.Array] = []
        while not levels or size > 1:
            size = -(-size // _CHILDREN)
            levels.append(jnp.zeros((size, _CHILDREN), jnp.float32))
        return cls(tuple(levels), jnp.ones((), jnp.float32))

    def add(self, indices: jax.Array) -> Self:
        return self._set(indices, self.highest)

    def update(self, indices: jax.Array, error: jax.Array, exponent: jax.Array) -> Self:
        priority = (jnp.abs(error) + _LEAST_ERROR) ** exponent
        highest = jnp.maximum(self.highest, priority.max())
        return self._set(indices, priority).replace(highest=highest)

    def draw(self, key: jax.Array, count: int, exponent: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Indices, with replacement, and their importance weights, the largest of which is 1."""
        indices = jnp.zeros(count, jnp.int32)
        # A draw for each level: one number would run out of float32's digits on the way down.
        draws = jax.random.uniform(key, (len(self.levels), count, 1), jnp.float32)
        for level, draw in zip(reversed(self.levels), draws, strict=True):
            family = level[indices]
            # However the sums round, an empty child is never chosen.
            ends = jnp.where(family > 0, family.cumsum(1), -1.0)
            child = jax.lax.argmax(ends >= draw * ends.max(1, keepdims=True), 1, jnp.int32)
            indices = indices * _CHILDREN + child
        priority = self.levels[0][divmod(indices, _CHILDREN)]
        return indices, (priority.min() / priority) ** exponent

    def _set(self, indices: jax.Array, priority: jax.Array) -> Self:
        levels = list(self.levels)
        levels[0] = levels[0].at[divmod(indices, _CHILDREN)].set(priority)
        for below, above in pairwise(range(len(levels))):
            indices = indices // _CHILDREN
            # Summed afresh, since adding differences would let rounding errors build up.
            sums = levels[below][indices].sum(1)
            levels[above] = levels[above].at[divmod(indices, _CHILDREN)].set(sums)
        return self.replace(levels=tuple(levels))
