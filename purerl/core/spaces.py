"""Spaces, which are plain and hashable data, and their values as users give and take them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from purerl.core import checks

MASK = "action_mask"
"""The entry of an observation that says which actions are allowed."""

ALIVE = "alive"
"""The entry of a team's observation that says whose actions still count."""

# Suites write "no bound" as the largest float32.
_UNBOUNDED = 1e30

_start = checks.whole(-(2**31))


@dataclasses.dataclass(frozen=True, repr=False)
class Discrete:
    """The `n` integers from `start`."""

    n: int
    start: int = 0
    dtype: Any = dataclasses.field(default=np.int32, compare=False)

    def __post_init__(self) -> None:
        n, start = checks.count("Discrete's n", self.n), _start("Discrete's start", self.start)
        vars(self).update(n=n, start=start, dtype=np.dtype(self.dtype))

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def sample(self, key: jax.Array) -> jax.Array:
        return _sample_categories(self, key)

    def __repr__(self) -> str:
        return f"Discrete(n={self.n}{f', start={self.start}' * bool(self.start)})"


@dataclasses.dataclass(frozen=True, repr=False)
class MultiDiscrete:
    """An array of integers, shaped like `nvec`. Each is one of its `nvec` from its `start`."""

    nvec: Any
    start: Any = 0
    dtype: Any = dataclasses.field(default=np.int32, compare=False)

    def __post_init__(self) -> None:
        nvec = _nested("MultiDiscrete's nvec", self.nvec, checks.count)
        start = _nested("MultiDiscrete's start", self.start, _start)
        if not isinstance(nvec, tuple):
            raise ValueError(f"MultiDiscrete's nvec is {nvec}; use a sequence, such as (3, 2).")
        if not np.size(nvec):
            raise ValueError("MultiDiscrete's nvec is empty; give a size for each entry.")
        if np.shape(start) not in ((), np.shape(nvec)):
            raise ValueError(f"MultiDiscrete's start is {start}; give one, or one for each entry.")
        start = int(np.min(start)) if np.min(start) == np.max(start) else start
        vars(self).update(nvec=nvec, start=start, dtype=np.dtype(self.dtype))

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.nvec)

    def sample(self, key: jax.Array) -> jax.Array:
        return _sample_categories(self, key)

    def __repr__(self) -> str:
        return f"MultiDiscrete(nvec={self.nvec}{f', start={self.start}' * bool(self.start)})"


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
        exact = np.float64 if np.dtype(dtype).itemsize > 4 else np.float32
        with np.errstate(over="ignore"):  # The largest float64 also means "no bound".
            low, high = (np.array(checks.concrete("A Box's bound", x), exact) for x in (low, high))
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
        if not is_float(self):
            low, high = (np.clip(x, -(2**30), 2**30).astype(int) for x in (low, high))
            return jax.random.randint(key, self.shape, low, high + 1).astype(array_dtype(self))
        uniform_key, normal_key = jax.random.split(key)
        uniform = jax.random.uniform(uniform_key, self.shape, jnp.float32, low, high)
        draw = jnp.where(self.bounded, uniform, jax.random.normal(normal_key, self.shape))
        return jnp.clip(draw, *float32_bounds(self)).astype(array_dtype(self))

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
ActionSpace: TypeAlias = Space | Mapping[str, Any] | tuple[Any, ...]


def is_float(space: Space) -> bool:
    return jnp.issubdtype(space.dtype, jnp.floating)


def array_dtype(space: Space) -> np.dtype:
    """What JAX holds its values as. Integers that may outgrow that are held as floats."""
    dtype = jax.dtypes.canonicalize_dtype(space.dtype)
    if isinstance(space, Box) and dtype.kind in "iu" and dtype != space.dtype:
        limits = np.iinfo(dtype)
        if space.low.min() < limits.min or space.high.max() > limits.max:
            return np.dtype(np.float32)
    return dtype


def float32_bounds(space: Box) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(over="ignore"):
        return space.low.astype(np.float32), space.high.astype(np.float32)


def category_range(space: Discrete | MultiDiscrete) -> tuple[np.ndarray, np.ndarray]:
    """For each entry, its first category and how many it has."""
    sizes = np.asarray(space.n if isinstance(space, Discrete) else space.nvec, np.int32)
    return np.broadcast_to(np.asarray(space.start, np.int32), sizes.shape), sizes


def zeros(space: Any) -> Any:
    """A placeholder with the structure, shapes and dtypes of the space's elements."""
    return jax.tree.map(lambda part: np.zeros(part.shape, array_dtype(part)), space)


def stand_in(space: Any, batch: tuple[int, ...] = ()) -> Any:
    """For a value that is missing: zeros, and each first category."""

    def of(part: Space) -> np.ndarray:
        value = np.asarray(0 if isinstance(part, Box) else part.start, array_dtype(part))
        return np.broadcast_to(value, (*batch, *part.shape))

    return jax.tree.map(of, space)


def shapes(space: Any) -> Any:
    return jax.tree.map(lambda part: part.shape, space)


def stacked(part: Space, length: int) -> Space:
    """Of that many values on a new first axis."""
    shape = (length, *part.shape)
    if isinstance(part, Box):
        return Box(part.low, part.high, shape, part.dtype)
    first, sizes = (np.broadcast_to(x, shape) for x in category_range(part))
    return MultiDiscrete(sizes, first, part.dtype)


def unstacked(part: Space) -> Space:
    """Of the last value on the first axis."""
    if isinstance(part, Box):
        return Box(part.low[-1], part.high[-1], part.shape[1:], part.dtype)
    first, sizes = (x[-1] for x in category_range(part))
    return (MultiDiscrete if sizes.ndim else Discrete)(sizes, first, part.dtype)


def entries(parts: Any) -> dict[str, Any]:
    """Of a dict, or of a tuple, whose entries are named "0", "1" and so on."""
    pairs = parts.items() if isinstance(parts, Mapping) else enumerate(parts)
    return {str(name): part for name, part in pairs}


def _sample_categories(space: Discrete | MultiDiscrete, key: jax.Array) -> jax.Array:
    first, sizes = category_range(space)
    draw = jax.random.randint(key, space.shape, 0, sizes, jnp.int32)
    return (draw + first if first.any() else draw).astype(array_dtype(space))


def _nested(name: str, value: Any, check: checks.Check) -> Any:
    """As tuples, which hash."""
    if not isinstance(value, list | tuple) and not np.ndim(checks.concrete(name, value)):
        return check(name, value)
    return tuple(_nested(f"{name}[{index}]", entry, check) for index, entry in enumerate(value))


def conformed(name: str, space: Any, value: Any) -> Any:
    """`value` in the dicts and tuples of `space`. Either may stand for the other, as may a list.

    Entries that the space lacks are refused. Those that the value lacks stay out.
    """
    if isinstance(space, Space):
        return value
    parts = entries(space)
    given = entries(value) if isinstance(value, Mapping | tuple | list) else None
    if not given or given.keys() - parts.keys():
        found = f"has shape {np.shape(value)}" if given is None else f"has entries {sorted(given)}"
        raise ValueError(f"{name} {found}; give the entries of {shapes(space)}.")
    if isinstance(value, list) and all(_is_whole_value(parts, x) for x in value):
        raise ValueError(
            f"{name} is a list of tuples; give a batch as one array for each entry, such as "
            f"tuple(map(np.array, zip(*{name})))."
        )
    nested = {key: conformed(f"{name}[{key!r}]", parts[key], given[key]) for key in given}
    return tuple(nested[key] for key in parts if key in nested) if type(space) is tuple else nested


def _is_whole_value(parts: Mapping[str, Any], value: Any) -> bool:
    """Whether it is a value of the tuple with these parts, and not of each part."""
    if not isinstance(value, tuple) or len(value) != len(parts):
        return False
    return any(isinstance(x, Space) and x.shape[:1] != (len(value),) for x in parts.values())


def as_arrays(name: str, space: Any, value: Any) -> Any:
    """`conformed`, with an array for each part. A list of numbers is one array."""

    def convert(part: Any, x: Any) -> Any:
        if isinstance(part, Mapping):
            return {key: convert(part[key], x[key]) for key in x}
        if isinstance(x, Mapping):
            raise ValueError(f"{name} has entries {sorted(x)} where the space is one {part}.")
        if isinstance(x, jax.Array) or checks.is_traced(x):
            return jnp.asarray(x)
        dtype = array_dtype(part)
        return np.asarray(x, dtype if dtype.kind == "f" else None)

    return convert(space, conformed(name, space, value))


def check_within(name: str, space: Any, value: Any) -> None:
    """Refuses a category that the space lacks. `value` may have leading axes, and traced parts."""

    def check(path: Any, part: Space, x: Any) -> None:
        if isinstance(part, Box) or checks.is_traced(x):
            return
        x, (first, sizes) = np.asarray(x), category_range(part)
        if (is_outside := (x < first) | (x >= first + sizes) | (x % 1 != 0)).any():
            index = tuple(np.argwhere(is_outside)[0])
            row = f" in row {index[0]}" if x.ndim > len(part.shape) else ""
            entry = index[x.ndim - len(part.shape) :]
            raise ValueError(
                f"{name}{jax.tree_util.keystr(path)} has {x[index]}{row}, and the space is {part}; "
                f"give a whole number from {first[entry]} to {first[entry] + sizes[entry] - 1}."
            )

    jax.tree.map_with_path(check, space, value)


def as_numpy(space: Any, value: Any) -> Any:
    """In the space's own dtypes, which JAX may lack. One category is a scalar, which hashes."""

    def convert(part: Space, given: Any) -> Any:
        given = np.asarray(given)
        x = given.astype(part.dtype)
        if not isinstance(part, Box):
            return x[()]
        if given.dtype == np.float32 and part.dtype == np.float64:
            # A bound such as 0.1 lies a little further out in float32.
            low, high = float32_bounds(part)
            return np.where(given == low, part.low, np.where(given == high, part.high, x))
        return x

    return (
        convert(space, value) if isinstance(space, Space) else jax.tree.map(convert, space, value)
    )
