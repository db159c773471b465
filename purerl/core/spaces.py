"""Spaces: the shapes and bounds of observations and actions. Plain, hashable data."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from purerl.core import checks

# Suites write "no bound" as the largest float32.
_UNBOUNDED = 1e30


@dataclasses.dataclass(frozen=True)
class Discrete:
    """The integers from 0 to `n - 1`."""

    n: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", checks.count("Discrete's n", self.n))

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int32)

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.randint(key, (), 0, self.n, self.dtype)


@dataclasses.dataclass(frozen=True)
class MultiDiscrete:
    """A vector of integers, entry `i` from 0 to `nvec[i] - 1`."""

    nvec: Sequence[int]

    def __post_init__(self) -> None:
        nvec = checks.sequence_of(checks.count, "(3, 2)")("MultiDiscrete's nvec", self.nvec)
        if not nvec:
            raise ValueError("MultiDiscrete's nvec is empty; give a size for each entry.")
        object.__setattr__(self, "nvec", nvec)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.nvec),)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int32)

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.randint(key, self.shape, 0, np.asarray(self.nvec), self.dtype)


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Box:
    """Arrays of one shape with a bound, possibly infinite, on either side of each entry."""

    low: np.ndarray
    high: np.ndarray
    shape: tuple[int, ...]
    dtype: np.dtype

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        low, high = (np.array(checks.concrete("A Box's bound", x), np.float32) for x in (low, high))
        if shape is not None:
            shape = checks.sequence_of(checks.count, "(3,)")("A Box's shape", shape)
        try:
            if shape is None:
                shape = np.broadcast_shapes(low.shape, high.shape)
            low, high = np.broadcast_to(low, shape), np.broadcast_to(high, shape)
        except ValueError:
            raise ValueError(
                f"A Box's bounds have shapes {low.shape} and {high.shape}, and its shape is "
                f"{shape}; give each bound as one number, or as an array of the Box's shape."
            ) from None
        vars(self).update(low=low, high=high, shape=tuple(shape), dtype=np.dtype(dtype))
        if not np.all(low <= high):
            raise ValueError(f"{self} is empty; make each low at most its high.")

    @property
    def bounded(self) -> np.ndarray:
        """Which entries have a bound on both sides."""
        return (self.low > -_UNBOUNDED) & (self.high < _UNBOUNDED)

    def sample(self, key: jax.Array) -> jax.Array:
        """Uniform where there are two bounds, and a clipped standard normal elsewhere."""
        low, high = np.where(self.bounded, self.low, 0), np.where(self.bounded, self.high, 1)
        if not jnp.issubdtype(self.dtype, jnp.floating):
            draw = jax.random.randint(key, self.shape, low.astype(int), high.astype(int) + 1)
            return draw.astype(self.dtype)
        uniform_key, normal_key = jax.random.split(key)
        uniform = jax.random.uniform(uniform_key, self.shape, jnp.float32, low, high)
        draw = jnp.where(self.bounded, uniform, jax.random.normal(normal_key, self.shape))
        return jnp.clip(draw, self.low, self.high).astype(self.dtype)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Box)
            and self.dtype == other.dtype
            and np.array_equal(self.low, other.low)
            and np.array_equal(self.high, other.high)
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        low, high = (
            x.flat[0] if np.all(x == x.flat[0]) else np.array2string(x, threshold=8)
            for x in (self.low, self.high)
        )
        return f"Box({low!s}, {high!s}, {self.shape}, {self.dtype})"


Space: TypeAlias = Box | Discrete | MultiDiscrete
ObservationSpace: TypeAlias = Space | Mapping[str, Any]


def zeros(space: ObservationSpace) -> Any:
    """A placeholder with the structure, shapes and dtypes of the space's elements."""
    return jax.tree.map(lambda part: np.zeros(part.shape, part.dtype), space)
