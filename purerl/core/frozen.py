"""The machinery under configs: frozen, checked, keyword-only dataclasses that are pytrees."""

import copy
import dataclasses
import inspect
import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np

from purerl.core import checks
from purerl.core.env import is_simulator
from purerl.core.fingerprint import file_stamps, fingerprint

LEAF = "leaf"
"""Marks an `Annotated` field as a leaf, where its type does not."""


class Static:
    """Holds `value`. Containers and arrays compare by content, unhashable objects by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = _key(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return repr(self.value)

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return Static, (self.value,)  # Identities do not survive a copy.


def _key(value: Any) -> Any:
    if isinstance(value, Mapping):
        return frozenset((name, _key(entry)) for name, entry in value.items())
    if type(value) in (list, tuple):
        return tuple(_key(entry) for entry in value)
    try:
        if checks.is_array(value):
            array = np.asarray(value)  # Tracers and random keys refuse.
            return array.dtype, array.shape, array.tobytes()
        hash(value)
    except TypeError:
        return id(value)
    return type(value), value


@jax.tree_util.register_pytree_with_keys_class
class Options(Mapping[str, Any]):
    """Options are sorted into leaves and static values once, so any value may replace a leaf."""

    def __init__(self, leaves: dict[str, Any], static: Static) -> None:
        self._leaves, self._static = leaves, static

    @property
    def static(self) -> dict[str, Any]:
        return self._static.value

    def __getitem__(self, name: str) -> Any:
        return self._leaves[name] if name in self._leaves else self._static.value[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted([*self._leaves, *self._static.value]))

    def __len__(self) -> int:
        return len(self._leaves) + len(self._static.value)

    def __repr__(self) -> str:
        return repr(dict(self))

    def tree_flatten_with_keys(self) -> tuple[list[Any], Any]:
        children = [(jax.tree_util.DictKey(name), x) for name, x in self._leaves.items()]
        return children, (tuple(self._leaves), self._static)

    @classmethod
    def tree_unflatten(cls, structure: Any, children: Any) -> "Options":
        names, static = structure
        return cls(dict(zip(names, children, strict=True)), static)


def as_options(name: str, options: Any) -> Options:
    if not isinstance(options, Mapping) or not all(isinstance(key, str) for key in options):
        raise ValueError(f"{name} is {options!r}; use a dict by name, such as {{'gravity': 9.8}}.")
    leaves = {key: options[key] for key in sorted(options) if _is_numeric(options[key])}
    return Options(leaves, Static({key: options[key] for key in options if key not in leaves}))


def _is_numeric(value: Any) -> bool:
    leaves = jax.tree.leaves(value)
    return bool(leaves) and all(isinstance(x, float) or checks.is_array(x) for x in leaves)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class FrozenTree:
    """Subclasses declare fields as a dataclass does, with no decorator.

    A field of floats or of a `jax.Array` is a pytree leaf, and the others are static. A field
    declared as `Annotated[type, check]` passes through that check, in subclasses too.
    """

    __slots__ = "__dict__", "__weakref__", "_pin"  # The pin stays out of `vars`.
    _pin: Any

    _leaves: ClassVar[tuple[str, ...]] = ()
    _arrays: ClassVar[tuple[str, ...]] = ()
    _checks: ClassVar[dict[str, checks.Check]] = {}
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        annotations = inspect.get_annotations(cls)
        inherited = dataclasses.fields(cls) if hasattr(cls, "__dataclass_fields__") else ()
        for name in (field.name for field in inherited):
            if name in vars(cls) and name not in annotations:
                raise TypeError(
                    f"{cls.__name__}.{name} has no type, so its new default would be ignored. "
                    f"Write it as `{name}: <type> = {vars(cls)[name]!r}`."
                )
        for name in annotations:  # A dataclass refuses an array as a default.
            if checks.is_array(default := vars(cls).get(name)):
                setattr(cls, name, dataclasses.field(default_factory=partial(copy.copy, default)))
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False)(cls)
        # Ours are inherited, and a subclass that adds @dataclass(frozen=True) is not refused.
        del cls.__setattr__, cls.__delattr__

        cls._checks = dict(cls._checks)
        for field in dataclasses.fields(cls):
            marks = getattr(field.type, "__metadata__", ())
            for check in filter(callable, marks):
                cls._checks[field.name] = check
            is_float = _names(field.type, "float")
            is_several = _names(field.type, "(?i:dict|list|tuple|mapping|sequence)")
            is_array = _names(field.type, "Array|jnp.ndarray") and not is_float and not is_several
            if is_array and field.name not in cls._arrays:
                cls._arrays += (field.name,)
                cls._checks.setdefault(field.name, checks.optional(checks.array))
            if (LEAF in marks or is_float or is_array) and field.name not in cls._leaves:
                cls._leaves += (field.name,)
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)

    def __new__(cls, *positional: Any, **values: Any) -> Self:
        if positional:
            raise TypeError(f"{cls.__name__} takes fields by name, as in env={positional[0]!r}.")
        names = [field.name for field in dataclasses.fields(cls)]
        for name in values:
            if name not in names:
                raise TypeError(
                    f"{cls.__name__} has no field {name!r}. {checks.suggest(name, names)}"
                )
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            default = checks.anything if field.name in self._leaves else checks.concrete
            check = self._checks.get(field.name, default)
            vars(self)[field.name] = check(field.name, getattr(self, field.name))

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some fields changed.

        A name with dots sets one entry within a field: `replace(**{"env_options.gravity": 3.7})`.
        """
        fields = {name: value for name, value in changes.items() if "." not in name}
        whole = dataclasses.replace(self, **fields)
        if len(fields) == len(changes):
            return whole
        for name in sorted(changes.keys() - fields.keys(), key=lambda name: name.count(".")):
            field, *path = name.split(".")
            if field not in vars(self):
                advice = checks.suggest(field, vars(self))
                raise TypeError(f"{type(self).__name__} has no field {field!r}. {advice}")
            path = self._path(field, path)
            entries = whole._entries(field, fields.get(field, getattr(whole, field)), path)
            fields[field] = _with_entry(entries, field, path, changes[name])
        return dataclasses.replace(self, **fields)

    def _path(self, field: str, parts: list[str]) -> list[str]:
        """The keys that the parts of a dotted name stand for."""
        return parts

    def _entries(self, field: str, value: Any, path: list[str]) -> Any:
        """The value of a field, in a form within which `path` can be set."""
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        raise dataclasses.FrozenInstanceError(
            f"A {type(self).__name__} cannot change; make another with .replace({name}=...)."
        )

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and Static(vars(self)) == Static(vars(other))

    def __hash__(self) -> int:
        return hash(Static(vars(self)))

    def __copy__(self) -> Self:
        return self._made_of(vars(self), getattr(self, "_pin", None))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def _pinned(self) -> Self:
        """A copy that keeps the programs of its objects and files as they are now.

        A run pins its config, so that it is not read through at each call, and so that a callback
        that changes a global cannot make it another in mid-run.
        """
        return self._made_of(vars(self), self._contents())

    def _contents(self) -> Any:
        """A change within an object or a file makes this another pytree, with its own programs."""
        return fingerprint(self._objects(), with_files=True), file_stamps(self._files())

    def _objects(self) -> Any:
        static = (x for name, x in sorted(vars(self).items()) if name not in self._leaves)
        objects = [x for x in static if not isinstance(x, int | str | None)]
        return type(self), [x for x in objects if not is_simulator(x)]  # Those are not compiled.

    def _files(self) -> Any:
        values = (x if isinstance(x, tuple) else [x] for x in vars(self).values())
        return [x for several in values for x in several if isinstance(x, os.PathLike)]

    def _flatten(self) -> tuple[list[Any], Any]:
        leaves = [(jax.tree_util.GetAttrKey(name), vars(self)[name]) for name in self._leaves]
        static = Static({k: v for k, v in vars(self).items() if k not in self._leaves})
        return leaves, (static, getattr(self, "_pin", None) or self._contents())

    @classmethod
    def _unflatten(cls, structure: tuple[Static, Any], leaves: Any) -> Self:
        static, pin = structure
        return cls._made_of(static.value | dict(zip(cls._leaves, leaves, strict=True)), pin)

    @classmethod
    def _made_of(cls, fields: dict[str, Any], pin: Any) -> Self:
        # No checks here: JAX unflattens with placeholders, as for eval_shape and in_axes.
        tree = object.__new__(cls)
        vars(tree).update(fields)
        object.__setattr__(tree, "_pin", pin)
        return tree


def _with_entry(tree: Any, where: str, path: list[str], value: Any) -> Any:
    if not path:
        return value
    key, *rest = path
    if isinstance(tree, Mapping):
        return {**tree, key: _with_entry(tree.get(key, {}), f"{where}.{key}", rest, value)}
    if isinstance(tree, list | tuple) and key in map(str, range(len(tree))):
        entry = _with_entry(tree[int(key)], f"{where}.{key}", rest, value)
        return [*tree[: int(key)], entry, *tree[int(key) + 1 :]]
    if not dataclasses.is_dataclass(tree) or isinstance(tree, type):
        raise ValueError(f"{where} has no entry {key!r}, as it is not a dict; set {where} whole.")
    if key not in (names := [field.name for field in dataclasses.fields(tree)]):
        raise ValueError(f"{where} has no entry {key!r}. {checks.suggest(key, names)}")
    entry = _with_entry(getattr(tree, key), f"{where}.{key}", rest, value)
    return dataclasses.replace(tree, **{key: entry})


def _names(annotation: Any, types: str) -> bool:
    # By its text, which is all there is under `from __future__ import annotations`.
    text = str(annotation.__origin__ if hasattr(annotation, "__metadata__") else annotation)
    return "Callable" not in text and re.search(rf"\b({types})\b", text) is not None
