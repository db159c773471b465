"""A simulator's spaces as ours. They go by their class's name, since mjlab has its own."""

from typing import Any

import jax
import numpy as np

from purerl.core import checks
from purerl.core.spaces import Box, Discrete, MultiDiscrete, ObservationSpace, Space


def observation_space(space: Any) -> ObservationSpace:
    """A Tuple becomes a dict, with the names "0", "1" and so on."""
    if _is(space, "Dict", "Tuple"):
        return {name: observation_space(part) for name, part in entries(space.spaces).items()}
    if _is(space, "MultiBinary"):
        return Box(0, 1, space.shape, np.int8)
    return _plain("observation", space)


def action_space(space: Any, bounds: Any = None) -> Space:
    """`bounds` is the option `action_bounds`."""
    is_switches = _is(space, "MultiBinary") and len(space.shape) == 1
    ours = MultiDiscrete([2] * space.shape[0]) if is_switches else _plain("action", space)
    if bounds is None:
        return ours
    if not isinstance(ours, Box):
        raise ValueError(f"action_bounds is {bounds!r}, and the actions are {ours}; leave it out.")
    low, high = check_bounds(bounds)
    return Box(low, high, ours.shape)


def check_bounds(bounds: Any) -> tuple[Any, Any]:
    """One number `b` stands for `(-b, b)`."""
    if not isinstance(bounds, list | tuple):
        size = checks.positive("action_bounds", bounds)
        return -size, size
    if len(bounds) != 2:
        raise ValueError(f"action_bounds is {bounds!r}; give low and high, such as (-1, 1).")
    low, high = (checks.finite("action_bounds", np.asarray(bound)) for bound in bounds)
    if np.any(low >= high):
        raise ValueError(f"action_bounds is {bounds!r}; give the low bound first.")
    return low, high


def entries(parts: Any) -> dict[str, Any]:
    return {str(i): x for i, x in enumerate(parts)} if isinstance(parts, tuple) else dict(parts)


def _plain(role: str, space: Any) -> Space:
    if _is(space, "Box"):
        dtype = jax.dtypes.canonicalize_dtype(space.dtype)
        with np.errstate(over="ignore"):  # The largest float64 also means "no bound".
            return Box(space.low, space.high, tuple(space.shape), dtype)
    if _is(space, "Discrete"):
        return Discrete(space.n)
    if _is(space, "MultiDiscrete") and np.ndim(space.nvec) == 1:
        return MultiDiscrete(space.nvec)
    raise ValueError(
        f"The {role} space has {space!r}; wrap the environment to give a Box, a Discrete or a "
        f"flat MultiDiscrete{', or a Dict of them' if role == 'observation' else ''}."
    )


def _is(space: Any, *kinds: str) -> bool:
    return any(ancestor.__name__ in kinds for ancestor in type(space).__mro__)
