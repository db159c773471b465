"""From records of demonstrations to one row for each step, in the environment's own values."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.agents.imitation.axes import Misfit, Parts, on_shared_axes
from purerl.agents.imitation.episodes import (
    Marks,
    check_not_padded,
    marks_of,
    marks_padding,
    real_steps,
)
from purerl.agents.imitation.records import ACTION, OBS, all_stacked, stacked
from purerl.core import checks, spaces
from purerl.core.rollout import FEATURES, FEATURES_VALID
from purerl.core.spaces import MASK, Box, Discrete, Space, check_within
from purerl.ops.actions import from_env_units

# Of a Box's radius. A policy's unclipped draws stay within it, and other units do not.
_FARTHEST = 10


class RowReader:
    """`layout` has the spaces of one row: the environment's features, or "obs" and "action"."""

    def __init__(self, layout: Any, *, of_features: bool) -> None:
        self._layout, self._of_features = layout, of_features
        self._has_pairs = isinstance(layout, dict) and layout.keys() == {OBS, ACTION}
        self._parts = {jax.tree_util.keystr(p): x for p, x in jax.tree.leaves_with_path(layout)}

    def __call__(self, named_records: Iterable[tuple[str, Any]]) -> Any:
        """Traced values are shaped alike, and pass unchecked."""
        batches = [rows for name, x in named_records for rows in self._of_records(name, x)]
        join = jnp.concatenate if checks.is_traced(batches) else np.concatenate
        columns = [join([rows[path] for rows in batches]) for path in self._parts if batches]
        if not columns or not len(columns[0]):
            raise ValueError("demonstrations has no steps; give at least one that no mask hides.")
        return jax.tree.unflatten(jax.tree.structure(self._layout), columns)

    def _of_records(self, name: str, x: Any) -> list[Parts]:
        if isinstance(x, dict):
            return self._of_record(name, x)
        if checks.is_array(x):
            return self._of_record(name, {FEATURES: x})
        readings: list[Callable[[], list[Parts]]] = []
        if checks.is_array(table := all_stacked(x)):
            readings.append(lambda: self._of_records(name, table))
        if isinstance(x, list):
            readings.append(lambda: self._of_list(name, x))
        if isinstance(x, tuple) or (len(x) == 2 and not any(map(_as_pair, x))):
            readings.append(lambda: self._of_record(name, {OBS: x[0], ACTION: x[1]}))
        # Arrays in a tuple are an observation and an action, before they are a table's rows.
        is_pair = isinstance(x[0], tuple) if isinstance(x, list) else len(x) == 2
        if is_pair and checks.is_array(table) and table.ndim > 2:
            readings.reverse()
        return _first_that_fits(readings)

    def _of_list(self, name: str, records: list[Any]) -> list[Parts]:
        pairs = [_as_pair(x) for x in records]
        if self._has_pairs and all(x and FEATURES not in x and not marks_padding(x) for x in pairs):
            # Together, since one step is too little to tell its form by, and slow to check.
            return self._of_record(name, {key: [x[key] for x in pairs] for key in (OBS, ACTION)})
        parts = (self._of_records(f"{name}[{index}]", x) for index, x in enumerate(records))
        return [rows for part in parts for rows in part]

    def _of_record(self, name: str, record: dict[str, Any]) -> list[Parts]:
        marks = all_stacked(marks_of(record))
        if FEATURES in record and (self._of_features or OBS not in record):
            value = record[FEATURES]
            if self._has_pairs and not isinstance(jax.tree.leaves(value, _is_dict)[0], dict):
                value = self._split_table(name, all_stacked(value))
        elif self._has_pairs:
            value = {key: record[key] for key in (OBS, ACTION)}
            marks.pop(FEATURES_VALID, None)
        else:
            raise Misfit(
                f"{name} has observations and actions, and this environment is imitated by its "
                f"features; give 'features', as rows of shape {spaces.shapes(self._layout)}."
            )
        return self._of_parts(name, _by_part(name, "", self._layout, value), marks)

    def _split_table(self, name: str, table: Any) -> Any:
        """Columns of the flat observation and then of the action, whose category may be one-hot."""
        if isinstance(table, list):
            return [self._split_table(f"{name}[{index}]", x) for index, x in enumerate(table)]
        left, action = _size(self._layout[OBS]), self._layout[ACTION]
        widths = [left + _size(action)] + (
            [left + action.n] if isinstance(action, Discrete) else []
        )
        if table.ndim < 2 or table.shape[-1] not in widths:
            raise Misfit(
                f"{name} has rows of shape {table.shape[1:]}; for this environment, give "
                f"{spaces.shapes(self._layout)}, or {widths[0]} columns, with the action last."
            )
        return {OBS: table[..., :left], ACTION: table[..., left:]}

    def _of_parts(self, name: str, given: Parts, marks: Marks) -> list[Parts]:
        if any(isinstance(x, list) for x in (*given.values(), *marks.values())):
            return self._of_unequal_episodes(name, given, marks)
        axes, values = on_shared_axes(name, self._parts, given, marks)
        if not math.prod(axes):
            return []
        kept: Any = slice(None)
        if not checks.is_traced(values):
            is_real = self._real_steps(name, axes, values, marks)
            for path, part in self._parts.items() if is_real.any() else ():
                x = _without_padding(values[path], is_real)
                check_values(name + path, part, x, is_action=path.startswith(f"[{ACTION!r}]"))
            kept = kept if is_real.all() else is_real.ravel()
        elif marks_padding(marks):
            raise ValueError(f"{name} has {sorted(marks)}; have a function give only real steps.")
        return [
            {
                path: values[path].reshape(-1, *part.shape)[kept].astype(_dtype(part))
                for path, part in self._parts.items()
            }
        ]

    def _of_unequal_episodes(self, name: str, given: Parts, marks: Marks) -> list[Parts]:
        counts = {f"{name}{path}": _length(x) for path, x in given.items()}
        count = max(counts.values())
        if len(set(counts.values())) > 1:
            found = ", and ".join(f"{where} has {n} parts" for where, n in counts.items())
            raise Misfit(
                f"{found}, some of unequal shape; give each the same episodes, or join the "
                "episodes with np.concatenate."
            )
        for key, x in marks.items():
            if _length(x) != count and marks_padding({key: x}):
                raise ValueError(f"{name}[{key!r}] has {_length(x)} parts; give {count}.")
        marks = {key: x for key, x in marks.items() if _length(x) == count}
        return [
            rows
            for i in range(count)
            for rows in self._of_parts(
                f"{name}[{i}]", *({key: x[i] for key, x in of.items()} for of in (given, marks))
            )
        ]

    def _real_steps(self, name: str, axes: tuple[int, ...], values: Parts, marks: Marks) -> Any:
        blanks = [((x == 0) | (x != x)).reshape(*axes, -1).all(-1) for x in values.values()]
        is_blank = np.asarray(np.all(blanks, 0))
        # A row of nothing but zeros is no rarity among categories.
        amounts = [x for x in self._parts.values() if isinstance(x, Box) and spaces.is_float(x)]
        if not marks_padding(marks) and amounts:
            check_not_padded(name, is_blank)
        return real_steps(name, marks, is_blank)


def _by_part(name: str, path: str, space: Any, value: Any) -> Parts:
    """The values of each part of `space`: an array, or a list if its episodes are unequal."""
    if isinstance(space, Space):
        if isinstance(first := jax.tree.leaves(value, _is_dict)[0], dict):
            raise Misfit(f"{name}{path} has entries {sorted(first)}; give rows of one {space}.")
        return {path: all_stacked(value)}
    keys = list(space) if isinstance(space, dict) else list(range(len(space)))
    is_positional = {str(key) for key in keys} == {str(index) for index in range(len(keys))}
    keys = sorted(keys, key=int) if is_positional else keys

    def of_entries(entries: Iterable[Any]) -> Parts:
        pairs = zip(keys, entries, strict=True)
        found = (_by_part(name, f"{path}[{key!r}]", space[key], x) for key, x in pairs)
        return {where: x for parts in found for where, x in parts.items()}

    def of_steps() -> Parts:
        steps = [_by_part(name, path, space, x) for x in value]
        return {where: stacked([step[where] for step in steps]) for where in steps[0]}

    if isinstance(value, dict):
        return of_entries(_entries(name + path, space, keys, value))
    if isinstance(value, list | tuple):
        may_be_entries = is_positional and len(value) == len(keys)
        readings = [of_steps, *[lambda: of_entries(value)] * may_be_entries]
        return _first_that_fits(readings[::-1] if isinstance(value, tuple) else readings)
    if len(keys) == 1:
        return of_entries([value])
    if is_positional and value.shape[-1:] == (_size(space),):
        edges = np.cumsum([0, *(_size(space[key]) for key in keys)])
        return of_entries(value[..., a:b] for a, b in itertools.pairwise(edges))
    if is_positional and value.shape[:1] == (len(keys),):
        return of_entries(value)
    raise Misfit(
        f"{name}{path} has shape {value.shape}; give the entries of {spaces.shapes(space)}. "
        "In a file, their names are such as 'obs/NAME'."
    )


def _entries(name: str, space: Any, keys: list[Any], value: dict[str, Any]) -> list[Any]:
    """In the order of `keys`. A name such as "arm/angle" is an entry of "arm"."""
    entries, unused = {}, dict(value)
    for key in map(str, keys):
        if key in unused:
            entries[key] = unused.pop(key)
    for key in map(str, keys):
        if key not in entries and (inner := [x for x in unused if x.startswith(f"{key}/")]):
            entries[key] = {x.removeprefix(f"{key}/"): unused.pop(x) for x in inner}
    if len(entries) < len(keys) or unused.keys() - {MASK}:
        raise Misfit(f"{name} has entries {sorted(value)}; give those of {spaces.shapes(space)}.")
    return [entries[str(key)] for key in keys]


def _first_that_fits(readings: list[Callable[[], Any]]) -> Any:
    misfits = []
    for read in readings:
        try:
            return read()
        except Misfit as misfit:
            misfits.append(misfit)
    raise misfits[0]


def _as_pair(x: Any) -> Any:
    if isinstance(x, tuple):
        return {OBS: x[0], ACTION: x[1]}
    return x if isinstance(x, dict) else None


def _without_padding(x: np.ndarray, is_real: np.ndarray) -> np.ndarray:
    """With a real row in its place, so that rows keep their numbers."""
    if is_real.all():
        return x
    return np.where(np.expand_dims(is_real, tuple(range(is_real.ndim, x.ndim))), x, x[is_real][0])


def _dtype(part: Space) -> Any:
    return spaces.array_dtype(part) if isinstance(part, Box) else np.int32


def _size(space: Any) -> int:
    return sum(math.prod(part.shape) for part in jax.tree.leaves(space))


def _length(x: Any) -> int:
    return len(x) if isinstance(x, list) or x.ndim else 0


def _is_dict(x: Any) -> bool:
    return isinstance(x, dict)


def check_values(name: str, part: Space, x: np.ndarray, *, is_action: bool) -> None:
    """`x` has any leading axes. A message counts rows along the last of them."""
    try:
        _check_rows(name, part, x.reshape(-1, *part.shape), is_action)
    except ValueError:
        for index in np.ndindex(x.shape[: max(x.ndim - len(part.shape) - 1, 0)]):
            where = name + "".join(f"[{i}]" for i in index)
            _check_rows(where, part, x[index].reshape(-1, *part.shape), is_action)
        raise


def _check_rows(name: str, part: Space, x: np.ndarray, is_action: bool) -> None:
    def fault(is_wrong: np.ndarray) -> str:
        index = np.unravel_index(is_wrong.argmax(), is_wrong.shape)
        return f"{name} has {x[index]:g} in row {index[0]}"

    if x.dtype.kind == "f" and not (is_finite := abs(x) <= np.finfo(np.float32).max).all():
        raise ValueError(f"{fault(~is_finite)}; leave that row out, or give a 'mask' of good rows.")
    if not isinstance(part, Box):
        check_within(name, part, x)
    elif not spaces.is_float(part):
        is_outside = (x < part.low) | (x > part.high) | (x.dtype.kind == "f" and x % 1 != 0)
        if is_outside.any():
            raise ValueError(
                f"{fault(is_outside)}, and the space is {part}; give whole numbers within it."
            )
    elif part.bounded.any():
        is_far = part.bounded & (abs(from_env_units(part, x)) > _FARTHEST)
        if is_far.any():
            message = f"{fault(is_far)}, and the space is {part}; give the environment's units."
            if is_action:
                raise ValueError(message)
            warnings.warn(message, stacklevel=1)  # Some environments leave their own bounds.
