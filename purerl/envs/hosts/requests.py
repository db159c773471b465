"""Asking for a simulator outside JAX: launching one, or copying a user's."""

import collections
import contextlib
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
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from purerl.core import checks
from purerl.core.fingerprint import file_stamps, fingerprint, named_files
from purerl.core.frozen import Static
from purerl.envs.hosts.contract import CheckedHost, GlobalGenerators
from purerl.envs.hosts.filtered import wrapped_host
from purerl.envs.hosts.launching import GPU_SUITES
from purerl.envs.ids import registration_of, suite_of

_TRACED = (
    "env is a simulator outside JAX, which cannot be traced; call this without jax.jit or "
    "jax.vmap. Acting and updating are still compiled, and train_seeds runs seeds in turn."
)


_CONSTANTS = (
    *(type(None), numbers.Number, str, bytes, range, slice, np.generic, np.dtype, np.ufunc),
    *(type, enum.Enum, pathlib.PurePath, re.Pattern, logging.Logger, jax.Array),
)
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState
_SHARED = types.ModuleType, types.GeneratorType
_OWN_WAYS = {"__del__", "__deepcopy__", "__getstate__", "__reduce__", "__reduce_ex__"}


class Contents(NamedTuple):
    """What an id and its options stand for. The folders are apart, since logs grow in them."""

    settings: Any
    folders: Any


class Request:
    """An id or a user's object, with its options."""

    def __init__(self, id: Any, options: Mapping[str, Any], num_envs: int) -> None:
        if checks.is_traced(dict(options)):
            raise ValueError(_TRACED)
        if "num_envs" in options:
            raise ValueError("env_options has num_envs; set the config's own num_envs instead.")
        self.id, self.options, self.num_envs = id, dict(options), num_envs
        self.is_id = isinstance(id, str)
        self.may_fill_gpu = self.is_id and suite_of(id) in GPU_SUITES
        self.key = Static((id, options, num_envs if self.is_id else None, jax.enable_x64.value))

    def contents(self) -> Contents:
        if self.may_fill_gpu:  # Their options are plain values, and name no files.
            return Contents(None, None)
        made_of = self.options, registration_of(self.id)
        files = named_files(made_of)
        return Contents((fingerprint(made_of), file_stamps(files)), file_stamps(made_of))

    def open(self) -> CheckedHost:
        """An id is launched anew. An object is wrapped, as it is now."""
        if not self.is_id:
            return CheckedHost(wrapped_host(self.id, self.options))
        # So that what one launch draws, such as a maze, does not depend on the launches before it.
        with GlobalGenerators(), contextlib.ExitStack() as on_failure:
            env = wrapped_host(self.id, self.options | {"num_envs": self.num_envs})
            on_failure.callback(env.close)
            host = CheckedHost(env)
            on_failure.pop_all()
        return host

    def open_copy(self) -> CheckedHost | None:
        """Of an object that can be copied."""
        copy = plain_copy(self.id)
        return None if copy is None else CheckedHost(wrapped_host(copy, self.options))

    def __str__(self) -> str:
        return repr(self.id) if self.is_id else f"an object of class {type(self.id).__name__}"


def check_not_traced(arguments: Any) -> None:
    # The new array is a tracer inside any jit, even one that closes over its arguments.
    if checks.is_traced((arguments, jax.device_put(0))):
        raise ValueError(_TRACED)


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
