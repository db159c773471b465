"""Values of a space, as users and simulators give and take them."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks, spaces
from purerl.core.spaces import Box, Space


def conformed(name: str, space: Any, value: Any) -> Any:
    """`value` in the dicts and tuples of `space`. Either may stand for the other, as may a list.

    Entries that the space lacks are refused. Those that the value lacks stay out.
    """
    if isinstance(space, Space):
        return value
    parts = spaces.entries(space)
    given = spaces.entries(value) if isinstance(value, Mapping | tuple | list) else None
    if not given or given.keys() - parts.keys():
        found = f"has shape {np.shape(value)}" if given is None else f"has entries {sorted(given)}"
        raise ValueError(f"{name} {found}; give the entries of {spaces.shapes(space)}.")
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
        dtype = spaces.array_dtype(part)
        return np.asarray(x, dtype if dtype.kind == "f" else None)

    return convert(space, conformed(name, space, value))


def check_within(name: str, space: Any, value: Any) -> None:
    """Refuses a category that the space lacks. `value` may have leading axes, and traced parts."""

    def check(path: Any, part: Space, x: Any) -> None:
        if isinstance(part, Box) or checks.is_traced(x):
            return
        x, (first, sizes) = np.asarray(x), spaces.category_range(part)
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
            low, high = spaces.float32_bounds(part)
            return np.where(given == low, part.low, np.where(given == high, part.high, x))
        return x

    return (
        convert(space, value) if isinstance(space, Space) else jax.tree.map(convert, space, value)
    )
