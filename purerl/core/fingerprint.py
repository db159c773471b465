"""What a Python value holds, as a digest, so that a changed object is not taken for the old one.

The digest covers attributes, arrays, closures and the user's own code, with the globals that this
code names. It is the same in another process. An installed library's code counts by its name.
"""

import collections
import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import itertools
import logging
import os
import random
import site
import sys
import sysconfig
import types
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from purerl.core.env import HostEnv, is_of, is_simulator

_SCALARS = type(None), bool, int, float, complex, str, bytes, range, slice, np.dtype, np.generic
_PLAIN = tuple, list, dict, set, np.ndarray, types.FunctionType, functools.partial
_IN_PLACE = {"append", "clear", "extend", "fill", "insert", "pop", "popleft", "remove"}
_IN_PLACE_IF_UNUSED = {"add", "update"}  # Those of JAX and optax return the changed value.
_WITHOUT_SETTINGS = logging.Logger, random.Random, np.random.Generator, np.random.RandomState
# On Windows, the interpreter's whole prefix is listed too, and a project may lie within it.
_INSTALL_FOLDERS = [
    x for x in (*site.getsitepackages(), site.getusersitepackages()) if x.endswith("-packages")
]
_LIBRARIES = (
    *(sysconfig.get_path(kind) + os.sep for kind in ("stdlib", "purelib", "platlib")),
    *(folder + os.sep for folder in _INSTALL_FOLDERS),
    f"{Path(__file__).parents[1]}{os.sep}",
    "<frozen",
)
_GYMNASIUM_SETTINGS = "spec", "envs", "P"  # Its options, a vector's copies, a table of transitions.
_STORES = "STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"
# Uses of a name, besides Python's own. `(_READS, variable)` is that of a variable's attribute.
_READS, _USES_OWN = "reads without changing", "uses of self"
_MAX_DEPTH = 48

_starts: dict[int, dict[str, Any]] = {}


def fingerprint(value: Any, *, with_files: bool = False) -> str:
    """Of a simulator outside JAX, it covers the settings, and not the state that stepping moves.

    `with_files` adds the stamps of the files that the attributes of the user's objects name.
    """
    walk = _Walk(with_files)
    walk.add(value, 0, is_live=False)
    return walk.digest.hexdigest()[:16]


def file_stamps(value: Any) -> tuple[Any, ...]:
    """Changes when a file that `value` names is written, or one directly in a folder it names."""
    stamps = []
    for path in named_paths(value):
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            if file.is_file():
                stat = file.stat()
                stamps.append((str(file), stat.st_ino, stat.st_size, stat.st_ctime_ns))
    return tuple(stamps)


def named_files(value: Any) -> list[Path]:
    """`named_paths`, without the folders."""
    return [path for path in named_paths(value) if path.is_file()]


def named_paths(value: Any) -> Iterator[Path]:
    """The texts and paths, in any lists, dicts and partials, that lead to something readable."""
    if isinstance(value, Mapping | list | tuple):
        for entry in value.values() if isinstance(value, Mapping) else value:
            yield from named_paths(entry)
    elif isinstance(value, functools.partial):
        yield from named_paths((value.func, value.args, value.keywords))
    elif isinstance(value, str | os.PathLike):
        path = os.path.expanduser(value)
        if os.path.exists(path) and os.access(path, os.R_OK):
            yield Path(path)


class _Walk:
    def __init__(self, with_files: bool) -> None:
        self.digest, self._with_files = hashlib.sha256(), with_files
        # The values are held, so that no id is used again.
        self._seen: dict[int, tuple[int, Any]] = {}

    def add(self, value: Any, depth: int, *, is_live: bool) -> None:
        if isinstance(value, _SCALARS):
            return self._write(repr(value))
        if isinstance(value, jax.core.Tracer):
            return self._write(f"tracer {id(value)}")
        if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
            return self._write_array(value)
        if not isinstance(value, tuple | frozenset):  # Python shares equal ones as it pleases.
            if id(value) in self._seen:
                return self._write(f"again {self._seen[id(value)][0]}")
            self._seen[id(value)] = len(self._seen), value
        is_live = is_live or is_simulator(value)
        parts = _parts(value, is_live) if depth < _MAX_DEPTH else []
        self._write(f"{type(value).__qualname__} of {len(parts)}")
        if self._with_files and not _is_library(sys.modules.get(type(value).__module__)):
            texts = [x for x in _attributes(value).values() if isinstance(x, str | os.PathLike)]
            self._write(repr(file_stamps(named_files(texts))))
        for part in parts:
            self.add(part, depth + 1, is_live=is_live)

    def _write_array(self, array: Any) -> None:
        self._write(f"{array.dtype}{array.shape}")
        if isinstance(array, jax.Array):
            if array.is_deleted() or not array.is_fully_addressable:
                return
            if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
                with jax.ensure_compile_time_eval():
                    array = jax.random.key_data(array)
        self.digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def _write(self, text: str) -> None:
        self.digest.update(text.encode(errors="backslashreplace") + b"\0")


def _parts(value: Any, is_live: bool) -> list[Any]:
    """What `value` is made of."""
    if isinstance(value, Mapping):
        return [part for key in sorted(value, key=str) for part in (key, value[key])]
    if isinstance(value, list | tuple | collections.deque | np.ndarray):
        return list(value.flat if isinstance(value, np.ndarray) else value)
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, os.PathLike):
        return [os.fspath(value)]
    if isinstance(value, type):
        return _of_class(value)
    if isinstance(value, types.FunctionType):
        return _of_function(value)
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, types.BuiltinFunctionType) and value.__name__ not in _IN_PLACE:
        return [value.__name__, value.__self__]
    if isinstance(value, types.ModuleType | types.BuiltinFunctionType | np.ufunc):
        return [value.__name__]
    if isinstance(value, _WITHOUT_SETTINGS) or type(value).__module__ == "flax.nnx.tracers":
        return []
    if isinstance(value, staticmethod | classmethod) or "__wrapped__" in _attributes(value):
        return [value.__wrapped__]  # Such as a jitted function.
    return _of_instance(value, is_live)


def _of_class(cls: type) -> list[Any]:
    def is_written(name: str, member: Any) -> bool:
        """By the user, and not by Python as it made the class."""
        return not name.startswith("__") or isinstance(member, types.FunctionType)

    own = [
        {name: member for name, member in vars(ancestor).items() if is_written(name, member)}
        for ancestor in cls.__mro__
        if not _is_library(sys.modules.get(ancestor.__module__))
    ]
    return [[ancestor.__qualname__ for ancestor in cls.__mro__], *own]


def _of_function(function: types.FunctionType) -> list[Any]:
    code, names = function.__code__, _names(function.__code__)
    cells = dict(zip(code.co_freevars, map(_content, function.__closure__ or ()), strict=True))
    defaults = function.__defaults__, function.__kwdefaults__
    if code.co_filename.startswith(_LIBRARIES):
        return [code.co_qualname, *defaults, *cells.values()]
    read = {name: function.__globals__.get(name) for use, name in names if use == "LOAD_GLOBAL"}

    def used(value: Any, depth: int = 0) -> Any:
        if not isinstance(value, types.ModuleType) or _is_library(value) or depth > 4:
            return value
        entries = vars(value).keys() & {name for _, name in names}
        return {name: used(vars(value)[name], depth + 1) for name in entries}

    variables = {}
    for name, value in (read | cells).items():
        entries, held = {x for use, x in names if use == (_READS, name)}, _attributes(value)
        if entries <= held.keys() and not isinstance(value, type | types.ModuleType):
            value = {entry: held[entry] for entry in entries}  # As of parsed arguments.
        if entries:  # One that it only writes to, such as a log, changes nothing.
            variables[name] = value
    return [code, *defaults, {name: used(x) for name, x in variables.items()}]


def _of_instance(value: Any, is_live: bool) -> list[Any]:
    cls, attributes = type(value), _attributes(value)
    if isinstance(value, nn.Module):  # The rest is flax's, and differs for each instance.
        names = [field.name for field in dataclasses.fields(value) if field.name != "parent"]
        return [cls, {name: attributes.get(name) for name in names}]
    if dataclasses.is_dataclass(cls) and cls.__module__.startswith("purerl."):
        names = [field.name for field in dataclasses.fields(cls) if field.compare]
        return [cls, {name: attributes.get(name) for name in names}]
    if not attributes and not is_live:
        try:  # How a type that is written in C describes itself. Nothing is pickled.
            return [cls, *(x for x in value.__reduce_ex__(4)[1:3] if x is not None)]
        except Exception:
            return [cls]
    keeps = _is_setting if is_live else _is_lasting
    kept = {name: x for name, x in attributes.items() if keeps(cls, name, x)}
    return [cls, kept, *([_first_seen(value, kept)] if is_live else [])]


def _first_seen(simulator: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """The arguments that stepping moves, such as a curriculum's level, as they were at first."""
    if id(simulator) not in _starts:
        cls: type = type(simulator)
        attributes, arguments = _attributes(simulator), _arguments(cls)
        moved = {k for k in attributes.keys() - settings.keys() if k.lstrip("_") in arguments}
        with contextlib.suppress(TypeError):  # It may take no weak reference.
            if start := {k: attributes[k] for k in moved if isinstance(attributes[k], _SCALARS)}:
                weakref.finalize(simulator, _starts.pop, id(simulator))
                _starts[id(simulator)] = start
    return _starts.get(id(simulator), {})


def _is_lasting(cls: type, name: str, value: Any) -> bool:
    """Not a cache, and not what an environment notes while it is traced."""
    if isinstance(inspect.getattr_static(cls, name, None), functools.cached_property):
        return False
    if isinstance(value, list | dict | set | types.SimpleNamespace):
        uses = (names for method, names in _methods(cls) if method in _stepping(cls))
        if any((_READS, name) in names for names in uses):
            return True
    elif name.lstrip("_") in _arguments(cls):
        return True
    return not _stepping(cls) & _changers(cls).get(name, set())


def _is_setting(cls: type, name: str, value: Any) -> bool:
    """An argument of the constructor, or something of the user's that no other method changes."""
    changers = _changers(cls).get(name, set()) - {"__init__", "__post_init__"}
    if name.lstrip("_") in _arguments(cls) or isinstance(value, HostEnv):
        return not _stepping(cls) & changers
    if name in _GYMNASIUM_SETTINGS and is_of("gymnasium", cls):
        return not changers
    if _is_library(sys.modules.get(cls.__module__)):  # Its arrays may be views of a C library's.
        return isinstance(value, (*_SCALARS, tuple)) and not changers and not name.startswith("_")
    if hasattr(cls, "step"):  # What only a setter changes is a setting too.
        changers &= _stepping(cls)
    is_plain = isinstance(value, (*_SCALARS, *_PLAIN))
    return not changers and (is_plain or not _is_library(sys.modules.get(type(value).__module__)))


@functools.lru_cache(maxsize=256)
def _stepping(cls: type) -> set[str]:
    """The methods that a run calls, and those that they call on `self`."""
    reached = {"reset", "step", "render", "close", "seed", "set_step_count", "zero_episode_clocks"}
    while True:
        uses = (names for method, names in _methods(cls) if method in reached)
        called = {name for names in uses for use, name in names if use == _USES_OWN}
        if called <= reached:
            return reached
        reached |= called


@functools.lru_cache(maxsize=256)
def _changers(cls: type) -> dict[str, set[str]]:
    """By attribute, the methods that assign it or change it in place."""
    changers: dict[str, set[str]] = {}
    for method, names in _methods(cls):
        for use, name in names:
            if use == "STORE_ATTR":
                changers.setdefault(name, set()).add(method)
    return changers


def _methods(cls: type) -> Iterator[tuple[str, frozenset[tuple[Any, str]]]]:
    """Each one's name and `_names`, with those that it overrides."""
    for ancestor in cls.__mro__:
        for method, member in vars(ancestor).items():
            function = member.fget if isinstance(member, property) else member
            if isinstance(function, types.FunctionType):
                yield method, _names(getattr(inspect.unwrap(function), "__code__", None))


@functools.lru_cache(maxsize=256)
def _arguments(cls: type) -> set[str]:
    constructors = (vars(ancestor).get("__init__") for ancestor in cls.__mro__)
    codes = [x.__code__ for x in constructors if isinstance(x, types.FunctionType)]
    return {name for x in codes for name in x.co_varnames[: x.co_argcount + x.co_kwonlyargcount]}


@functools.lru_cache(maxsize=4096)
def _names(code: types.CodeType | None) -> frozenset[tuple[Any, str]]:
    """Each global or attribute that it uses, with the operation, also in its inner functions.

    An attribute that is changed in place counts as stored.
    """
    if code is None:
        return frozenset()
    instructions = list(dis.get_instructions(code))
    own_names = "self", *code.co_varnames[: min(code.co_argcount, 1)]
    own: set[Any] = {(x.opname, x.argval) for x in instructions if x.opcode in dis.hasname}

    def start(instruction: dis.Instruction) -> Any:
        """The parts of `self.grid[i]` and of `self.seen.append` all begin at `self`."""
        return instruction.positions and instruction.positions[::2]

    pairs = list(itertools.pairwise(instructions))
    unused = {start(x) for x, after in pairs if x.opname == "CALL" and after.opname == "POP_TOP"}
    named = [x for x in instructions if x.opcode in dis.hasname]
    changes = {start(x) for x in instructions if x.opname in _STORES}
    changes |= {start(x) for x in named if x.argval in _IN_PLACE}
    changes |= {start(x) for x in named if x.argval in _IN_PLACE_IF_UNUSED} & unused
    for x, after in pairs:
        is_changed = start(x) in changes
        if x.opname == "LOAD_ATTR":
            own.add(("STORE_ATTR" if is_changed else _READS, x.argval))
        elif x.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and not is_changed:
            # No attribute's name stands for all of it.
            own.add(((_READS, x.argval), after.argval if after.opname == "LOAD_ATTR" else ""))
        if x.argval in own_names and after.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            own.add((_USES_OWN, after.argval))
    return frozenset(own).union(*(_names(x) for x in code.co_consts if inspect.iscode(x)))


def _attributes(value: Any) -> dict[str, Any]:
    try:
        state = object.__getstate__(value) if hasattr(type(value), "__slots__") else None
        slots = state[1] if isinstance(state, tuple) else {}
        return dict(getattr(value, "__dict__", {})) | slots
    except ImportError:  # The stand-in for a package that is missing raises at any use.
        return {}


def _content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # It has not been assigned yet.
        return None


def _is_library(module: types.ModuleType | None) -> bool:
    """What a notebook or a script defines is the user's, wherever its launcher is installed."""
    if module is None or module.__name__ == "__main__":
        return False
    return (getattr(module, "__file__", None) or "<frozen").startswith(_LIBRARIES)
