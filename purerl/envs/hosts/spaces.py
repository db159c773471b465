"""A simulator's spaces as ours. They go by their class's name, since mjlab has its own."""

from typing import Any

import numpy as np

from purerl.core import checks
from purerl.core.spaces import (
    ActionSpace,
    Box,
    Discrete,
    MultiDiscrete,
    ObservationSpace,
    Space,
    entries,
)


def observation_space(space: Any) -> ObservationSpace:
    """A Tuple becomes a dict, with the names "0", "1" and so on."""
    if _is(space, "Dict", "Tuple"):
        return {name: observation_space(part) for name, part in entries(space.spaces).items()}
    if _is(space, "MultiBinary"):
        return Box(0, 1, space.shape, np.int8)
    return _plain("observation", space)


def action_space(space: Any, bounds: Any = None) -> ActionSpace:
    """`bounds` is the option `action_bounds`."""
    ours: Any
    if _is(space, "Dict") and not all(isinstance(name, str) for name in space.spaces):
        raise ValueError(f"The action space has the keys {list(space.spaces)}; use texts as keys.")
    if _is(space, "Dict", "Tuple"):
        ours = {name: action_space(part) for name, part in entries(space.spaces).items()}
        ours = tuple(ours.values()) if _is(space, "Tuple") else ours
    elif _is(space, "MultiBinary"):
        ours = MultiDiscrete(np.full(space.shape, 2), dtype=np.int8)
    else:
        ours = _plain("action", space)
    if bounds is None:
        return ours
    if not isinstance(ours, Box):
        raise ValueError(f"action_bounds is {bounds!r}, and the actions are {ours}; leave it out.")
    low, high = check_bounds(bounds)
    return Box(low, high, ours.shape, ours.dtype)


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


def _plain(role: str, space: Any) -> Space:
    if _is(space, "Box"):
        return Box(space.low, space.high, tuple(space.shape), space.dtype)
    if _is(space, "Discrete"):
        return Discrete(space.n, space.start, space.dtype)
    if _is(space, "MultiDiscrete"):
        return MultiDiscrete(space.nvec, space.start, space.dtype)
    raise ValueError(
        f"The {role} space has {space!r}, whose values have no fixed shape; wrap the environment "
        "to give a Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
    )


def _is(space: Any, *kinds: str) -> bool:
    return any(ancestor.__name__ in kinds for ancestor in type(space).__mro__)
