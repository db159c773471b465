"""What the adapters of suites share: checking names and options, and making a task."""

import contextlib
import dataclasses
import inspect
import numbers
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from purerl.core import checks
from purerl.core.spaces import Box

_COUNTS = re.compile(r"^n(um)?_|steps|episode_length")


def keywords(factory: Callable[..., Any], skip: int = 0) -> dict[str, Any]:
    """The named parameters of `factory` after the first `skip`, with their defaults."""
    parameters = list(inspect.signature(factory).parameters.values())[skip:]
    return {
        p.name: p.default for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }


def check_options(env_name: str, options: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if name not in defaults:
            raise ValueError(f"{env_name} has no option {name!r}. {checks.suggest(name, defaults)}")
        label, default = f"{env_name}'s option {name}", defaults[name]
        if isinstance(default, bool):
            if not checks.is_traced(value):
                checks.flag(label, value)
        elif isinstance(default, numbers.Real):
            is_number = isinstance(value, numbers.Real) or checks.is_array(value)
            # A word such as `off` arrives as a bool, which Python would take for 0.
            is_number &= not isinstance(value, bool) or (type(default) is int and default in (0, 1))
            if not is_number or np.ndim(value) or not (checks.is_traced(value) or value == value):
                raise ValueError(
                    f"{label} is {value!r}; use one number, such as {default!r}. "
                    "To try several, jax.vmap over them."
                )
            is_count = isinstance(default, int) and _COUNTS.search(name)
            if is_count and isinstance(value, float) and value % 1 > 0:
                raise ValueError(
                    f"{label} is {value!r}; use a whole number with no separator in it, "
                    f"such as {default!r}."
                )


def check_name(suite: str, name: str, names: Iterable[str]) -> None:
    if name not in (names := list(names)):
        raise ValueError(f"{suite} has no environment {name!r}. {checks.suggest(name, names)}")


def fields_of(params: Any) -> dict[str, Any]:
    return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}


@contextlib.contextmanager
def making(env_name: str, options: Mapping[str, Any]) -> Iterator[None]:
    """Around a suite's constructor, which may refuse its options in any way it likes."""
    try:
        with jax.ensure_compile_time_eval():
            yield
    except Exception as error:
        raise ValueError(f"{env_name} cannot be made with {dict(options)}: {error!r}") from error


def space_like(value: Any) -> Any:
    """An unbounded Box for each array. The spaces that suites declare are often wrong."""
    return jax.tree.map(lambda x: Box(-np.inf, np.inf, x.shape, x.dtype), value)
