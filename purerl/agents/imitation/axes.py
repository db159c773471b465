"""Which axes of an expert's arrays count steps, and which belong to one value of a space."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from purerl.agents.imitation.episodes import (
    Marks,
    Shape,
    final_observations,
    marks_padding,
    without_ones,
)
from purerl.agents.imitation.records import ACTION, OBS
from purerl.core import checks
from purerl.core.spaces import Discrete, Space

Parts = dict[str, Any]
"""By a path such as "['obs']['arm']": a space, or its values."""


class Misfit(ValueError):
    """Shapes that the spaces cannot hold. Another reading of the same containers may fit."""


def on_shared_axes(name: str, parts: Parts, given: Parts, marks: Marks) -> tuple[Shape, Parts]:
    """The axes of the steps, and each value with those before its space's own."""
    readings = {
        path: _readings(parts[path], given[path], len(parts) > 1, marks_padding(marks))
        for path in parts
    }

    def shared(paths: list[str]) -> list[Shape]:
        found = [x for x in readings[paths[0]] if all(x in readings[path] for path in paths)]
        return sorted(found, key=lambda axes: (len(axes) != 1, len(axes)))

    def take(paths: list[str], axes: Shape) -> Parts:
        return {path: readings[path][axes].reshape(axes + parts[path].shape) for path in paths}

    for axes in shared(list(parts)):
        return axes, take(list(parts), axes)
    obs, action = ([x for x in parts if x.startswith(f"[{key!r}]")] for key in (OBS, ACTION))
    if obs and action and len(obs + action) == len(parts):
        for longer in shared(obs):
            has_own_axis = any(np.ndim(given[path]) > len(longer) for path in obs)
            for axes in shared(action):
                if index := _answered(longer, axes, marks, has_own_axis):
                    answered = {path: x[index] for path, x in take(obs, longer).items()}
                    return axes, answered | take(action, axes)
    raise Misfit(_misfit(name, parts, given, [path for path in parts if not readings[path]]))


def _readings(part: Space, x: Any, has_company: bool, is_padded: bool) -> dict[Shape, Any]:
    """By the leading axes that `x` may have, the values that it then holds."""
    found = []
    if isinstance(part, Discrete) and (numbers := _from_one_hot(part, x, is_padded)) is not None:
        found.append((x.shape[:-1], numbers))
    size = math.prod(part.shape)
    # With nothing beside it to agree, a table of single numbers is rows of the wrong width.
    may_be_bare = size == 1 and (has_company or x.ndim < 2)
    for own in (part.shape, (size,), *[()] * may_be_bare):
        if x.ndim >= len(own) and x.shape[x.ndim - len(own) :] == own:
            found.append((x.shape[: x.ndim - len(own)], x))
    readings: dict[Shape, Any] = {}
    for axes, values in found:
        readings.setdefault(axes, values)
        readings.setdefault(without_ones(axes), values)
    return readings


def _from_one_hot(part: Discrete, x: Any, is_padded: bool) -> Any:
    if part.n == 1 or x.shape[-1:] != (part.n,):
        return None
    if checks.is_traced(x):
        return jnp.argmax(x, -1) + part.start
    is_one_hot = ((x == 1).sum(-1) == 1) & ((x != 0).sum(-1) == 1)
    if is_one_hot.all():
        return np.asarray(x.argmax(-1) + part.start)
    if is_padded and (is_one_hot | (x == x[..., :1]).all(-1) | np.isnan(x).all(-1)).all():
        return np.where(is_one_hot, x.argmax(-1) + part.start, np.nan)
    return None


def _answered(obs: Shape, action: Shape, marks: Marks, has_own_axis: bool) -> tuple[Any, ...]:
    """An index that leaves out each episode's final observation, if that makes the axes agree."""
    if len(obs) != len(action) or not math.prod(action):
        return ()
    if len(obs) == 1:
        final = final_observations(marks, obs[0], action[0])
        return () if final is None else (np.delete(np.arange(obs[0]), final),)
    extra = np.subtract(obs, action)
    # Two numbers beside a column of actions are a row that is too wide, and not an episode.
    is_episode = has_own_axis or action[extra.argmax()] > 1
    return tuple(map(slice, action)) if extra.min() == 0 and extra.sum() == 1 and is_episode else ()


def _misfit(name: str, parts: Parts, given: Parts, unfit: list[str]) -> str:
    found = ", and ".join(
        f"{name}{path} has shape {given[path].shape} where the space is {parts[path]}"
        for path in unfit or parts
    )
    if unfit:
        return f"{found}; give rows of shape {' and '.join(str(parts[x].shape) for x in unfit)}."
    one_hot = any(
        isinstance(part, Discrete) and given[path].shape[1:][-1:] == (part.n,)
        for path, part in parts.items()
    )
    return (
        f"{found}; give one action for each obs, each in its space's shape. "
        + "A one-hot row has one 1, and zeros. " * one_hot
        + "If each episode has one more obs, give a list of episodes, or their 'lengths'."
    )
