"""Copying a user's simulator, where the copy is sure to share no state with it."""

import collections
import copy
import enum
import functools
import itertools
import logging
import numbers
import pathlib
import random
import re
import types
from typing import Any

import jax
import numpy as np

_CONSTANTS = (
    *(type(None), numbers.Number, str, bytes, range, slice, np.generic, np.dtype, np.ufunc),
    *(type, enum.Enum, pathlib.PurePath, re.Pattern, logging.Logger, jax.Array),
)
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState
_SHARED = types.ModuleType, types.GeneratorType
_OWN_WAYS = {"__del__", "__deepcopy__", "__getstate__", "__reduce__", "__reduce_ex__"}


def plain_copy(env: Any) -> Any:
    """None unless it is all Python data and arrays.

    One with a `close` of its own may hold something outside Python, even by a plain number. One
    that pickles in its own way, as MuJoCo's do, is built anew and loses what was changed in it.
    """
    found: dict[int, Any] = {}
    waiting = [env]
    while waiting:
        if id(value := waiting.pop()) not in found and not isinstance(value, _CONSTANTS):
            found[id(value)] = value
            if (parts := _parts(value)) is None:
                return None
            waiting += parts
    if _any_overlap([x for x in found.values() if type(x) is np.ndarray]):
        return None

    # deepcopy refuses these, and shares closures, which often hold the environment itself.
    memo: dict[int, Any] = {key: x for key, x in found.items() if isinstance(x, _SHARED)}
    cells = {key: x for key, x in found.items() if isinstance(x, types.CellType)}
    memo |= {key: types.CellType() for key in cells}
    functions = [x for x in found.values() if isinstance(x, types.FunctionType)]
    twins = [_with_cells(function, memo) for function in functions]
    memo |= dict(zip(map(id, functions), twins, strict=True))
    for key, cell in cells.items():
        memo[key].cell_contents = copy.deepcopy(cell.cell_contents, memo)
    for function, twin in zip(functions, twins, strict=True):
        twin.__defaults__, twin.__kwdefaults__ = copy.deepcopy(_defaults(function), memo)
    return copy.deepcopy(env, memo)


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, (*_GENERATORS, types.ModuleType)):
        return []
    if isinstance(value, types.GeneratorType):  # As one that made a vector's environments.
        return [] if value.gi_frame is None else None
    if type(value) is np.ndarray:
        return list(value.flat) if value.dtype == object else []
    if isinstance(value, types.BuiltinFunctionType):
        return [] if isinstance(value.__self__, types.ModuleType | None) else None
    if isinstance(value, types.FunctionType):
        return [*(value.__closure__ or ()), _defaults(value)]
    if isinstance(value, types.CellType):
        return None if value == types.CellType() else [value.cell_contents]
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    attributes = getattr(value, "__dict__", {})
    if isinstance(value, dict):
        return [*value, *value.values(), *attributes.values()]
    if isinstance(value, list | tuple | set | frozenset | collections.deque):
        return [*value, *attributes.values()]
    return list(attributes.values()) if _is_plain_instance(value) else None


def _is_plain_instance(value: Any) -> bool:
    cls: Any = type(value)
    if cls is types.SimpleNamespace:
        return True
    if cls.__new__ is not object.__new__ or not hasattr(value, "__dict__"):
        return False
    for ancestor in cls.__mro__[:-1]:
        members = vars(ancestor)
        is_known = ancestor.__module__.partition(".")[0] in ("gymnasium", "purerl")
        if _OWN_WAYS & members.keys() or members.get("__slots__"):
            return False
        if "close" in members and not is_known:
            return False
    return "close" not in vars(value)


def _any_overlap(arrays: list[np.ndarray]) -> bool:
    """The copies of two views of the same numbers would come apart."""
    by_owner = collections.defaultdict(list)
    for array in arrays:
        owner = id(array if array.base is None else array.base)
        by_owner[owner].append(np.lib.array_utils.byte_bounds(array))
    spans = (itertools.pairwise(sorted(bounds)) for bounds in by_owner.values())
    return any(later[0] < earlier[1] for pairs in spans for earlier, later in pairs)


def _defaults(function: types.FunctionType) -> tuple[Any, Any]:
    return function.__defaults__, function.__kwdefaults__


def _with_cells(function: types.FunctionType, memo: dict[int, Any]) -> types.FunctionType:
    cells = tuple(memo[id(cell)] for cell in function.__closure__ or ())
    twin = types.FunctionType(function.__code__, function.__globals__, closure=cells)
    return functools.update_wrapper(twin, function)  # type: ignore[return-value]
