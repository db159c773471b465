"""Checks of single values. Each returns the value in its normal form, or says what to change."""

import contextlib
import difflib
import math
import numbers
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict

Check = Callable[[str, Any], Any]
"""`(name, value) -> value`, where the name is for the error message."""


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray | np.generic)


def same_structure(*trees: Any) -> bool:
    return len({jax.tree.structure(tree) for tree in trees}) == 1


def suggest(name: Any, choices: Iterable[str]) -> str:
    """The remedy for a wrong name: the nearest right one, then all of them if few."""
    by_lower_case = {choice.lower(): choice for choice in sorted(choices)}
    if not by_lower_case:
        return "There are none to choose from; leave it out."
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    nearest = nearest or [x for x in reversed(by_lower_case) if str(name).lower().startswith(x)]
    if nearest and len(by_lower_case) > 10:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    guess = f"Did you mean {by_lower_case[nearest[0]]!r}? " if nearest else ""
    return f"{guess}Choose from: {', '.join(by_lower_case.values())}."


def anything(name: str, value: Any) -> Any:
    return value


def concrete(name: str, value: Any) -> Any:
    if is_traced(value):
        raise ValueError(
            f"{name} sets the shape of the program, so it cannot be traced by jit or vmap. "
            "Loop over its values in Python instead."
        )
    return value


def whole(minimum: int) -> Check:
    """An integer of at least `minimum`. A whole float, such as 1e6, counts as one."""

    def check(name: str, value: Any) -> int:
        scalar: Any = concrete(name, value)
        if is_array(scalar) and scalar.ndim == 0:
            scalar = scalar.item()
        is_number = isinstance(scalar, numbers.Real) and not isinstance(scalar, bool)
        if not (is_number and math.isfinite(scalar) and scalar == int(scalar) >= minimum):
            raise ValueError(f"{name} is {value!r}; use a whole number of at least {minimum}.")
        return int(scalar)

    return check


def number(wanted: str, holds: Callable[[np.ndarray], Any]) -> Check:
    """A finite number, or an array of them, for which `holds`. Tracers pass unchecked."""

    def check(name: str, value: Any) -> Any:
        if isinstance(value, jax.core.Tracer):
            return value
        if isinstance(value, numbers.Real) or is_array(value):
            array = np.asarray(value)
            numeric = jnp.issubdtype(array.dtype, jnp.number)
            if numeric and np.all(np.isfinite(array) & holds(array)):
                return float(array) if array.ndim == 0 else value
        raise ValueError(f"{name} is {value!r}; use {wanted}.")

    return check


def array(name: str, value: Any) -> Any:
    """A list or a number becomes an array, of the type that JAX would give it."""
    if isinstance(value, jax.Array) or is_traced(value):
        return jnp.asarray(value)
    with contextlib.suppress(ValueError):
        if (given := np.array(value)).dtype.kind in "biuf":
            return given.astype(jax.dtypes.canonicalize_dtype(given.dtype))
    raise ValueError(f"{name} is {value!r}; use an array of numbers, such as [0.5, 1.0].")


def flag(name: str, value: Any) -> bool:
    if not isinstance(concrete(name, value), bool | np.bool_):
        raise ValueError(f"{name} is {value!r}; use True or False.")
    return bool(value)


def one_of(*names: str) -> Check:
    def check(name: str, value: Any) -> str:
        if str(value).lower() not in names:
            raise ValueError(f"{name} is {value!r}. {suggest(value, names)}")
        return str(value).lower()

    return check


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def sequence_of(check: Check, example: str) -> Check:
    def check_all(name: str, values: Any) -> tuple[Any, ...]:
        if not isinstance(values, list | tuple) and np.ndim(concrete(name, values)) != 1:
            raise ValueError(f"{name} is {values!r}; use a sequence, such as {example}.")
        return tuple(check(f"{name}[{index}]", value) for index, value in enumerate(values))

    return check_all


def one_or_more(name: str, value: Any, check: Check) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple | range) and not np.ndim(value):
        return (check(name, value),)
    if not len(value):
        raise ValueError(f"{name} is empty; give one or more.")
    return tuple(check(f"{name}[{index}]", entry) for index, entry in enumerate(value))


def mapping_of(check: Check, example: str) -> Check:
    def check_all(name: str, values: Any) -> Mapping[str, Any]:
        if not isinstance(values, Mapping) or not all(isinstance(key, str) for key in values):
            raise ValueError(f"{name} is {values!r}; use a dict by name, such as {example}.")
        return FrozenDict({key: check(f"{name}[{key!r}]", values[key]) for key in values})

    return check_all


def one_or_by_role(check: Check) -> Check:
    by_role = mapping_of(check, "{'actor': ..., 'critic': ...}")
    return lambda name, value: (by_role if isinstance(value, Mapping) else check)(name, value)


def random_key(name: str, key: Any, shape: tuple[int, ...] = ()) -> jax.Array:
    """A typed key, made from a raw one if need be."""
    if is_array(key) and key.dtype == np.uint32 and key.shape[-1:] == (2,):
        key = jax.random.wrap_key_data(key)
    if not (is_array(key) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)):
        raise TypeError(f"{name} is {key!r}; use a random key, such as jax.random.key(0).")
    if key.shape not in ((), shape):
        raise ValueError(
            f"{name} holds keys of shape {key.shape}; pass one key, or jax.vmap over them."
        )
    return key


count = whole(1)
fraction = number("a number from 0 to 1", lambda x: (x >= 0) & (x <= 1))
non_negative = number("a number of at least 0", lambda x: x >= 0)
positive = number("a number above 0", lambda x: x > 0)
positive_or_off = optional(number("a number above 0, or None to turn it off", lambda x: x > 0))
finite = number("a finite number", np.isfinite)


def host_and_port(address: str) -> tuple[str, int] | None:
    """None unless it is HOST:PORT."""
    host, _, port = address.rpartition(":")
    return (host, int(port)) if host and port.isdecimal() and int(port) < 2**16 else None


def without_addresses(text: str) -> str:
    """Of a `repr`, so that it is the same in another process."""
    return re.sub(r" at 0x\w+", "", text)


def is_nnx_module(value: Any) -> bool:
    """Without importing nnx, which is slow."""
    return "flax.nnx" in sys.modules and isinstance(value, sys.modules["flax.nnx"].Module)
