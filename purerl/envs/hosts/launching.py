"""What launching any simulator needs, such as GPU memory that JAX has not taken."""

import importlib
import os
import re
import warnings
from collections.abc import Mapping
from numbers import Real
from types import ModuleType
from typing import Any

import jax

from purerl.core import checks
from purerl.core.env import unwrapped_id

_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_FRACTIONS = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
GPU_SUITES = ("isaacgym", "isaaclab", "mjlab")


def require(module: str, simulator: str, remedy: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ValueError(f"{simulator} cannot be imported ({error}); {remedy}") from error


def chosen_device(device: Any) -> str:
    if device is None:
        return "cuda:0" if importlib.import_module("torch").cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(device)):
        raise ValueError(f"device is {device!r}; use 'cpu', or a GPU such as 'cuda:0'.")
    return str(device)


def change_task(cfg: Any, changes: Any, where: str = "task_config") -> None:
    """Set attributes of a task's config from a nested dict, whose names may have dots."""
    if not isinstance(changes, Mapping):
        raise ValueError(f"{where} is {changes!r}; use a dict, such as {{'episode_length_s': 5}}.")
    for path, value in changes.items():
        name, _, rest = str(path).partition(".")
        entries = cfg if isinstance(cfg, dict) else getattr(cfg, "__dict__", {})
        if name.startswith("_") or name not in entries:
            names = [str(entry) for entry in entries if not str(entry).startswith("_")]
            raise ValueError(f"{where} has no entry {name!r}. {checks.suggest(name, names)}")
        if rest or isinstance(value, Mapping):
            change_task(entries[name], {rest: value} if rest else value, f"{where}.{name}")
        else:
            entries[name] = _plain(f"{where}.{name}", value, entries[name])


def _plain(name: str, value: Any, old: Any) -> Any:
    """Isaac Lab evaluates some text and loads some paths, and this may come from a file."""
    if isinstance(value, list | tuple):
        return tuple(_plain(name, entry, None) for entry in value)
    if isinstance(old, Real) and isinstance(value, str):
        raise ValueError(f"{name} is {value!r}; use a value like its default, {old!r}.")
    if (
        value is None
        or isinstance(value, Real)
        or (isinstance(value, str) and value.isidentifier())
    ):
        return value
    raise ValueError(
        f"{name} is {value!r}, which could name code; use a number or a single word, or launch "
        "the environment yourself and pass it as env."
    )


def stop_preallocating() -> None:
    """It has an effect only before JAX starts. The user's own settings stand."""
    if not any(name in os.environ for name in _FRACTIONS):
        os.environ.setdefault(_PREALLOCATE, "false")


def prepare_for(env: object) -> None:
    """For what starts JAX ahead of the simulator that `env` names."""
    if isinstance(env := unwrapped_id(env), str) and env.partition("/")[0] in GPU_SUITES:
        stop_preallocating()


def share_gpu(device: object) -> None:
    """With a simulator on `device`. It warns if it comes too late."""
    stop_preallocating()
    if str(device).startswith("cuda") and os.environ.get(_PREALLOCATE) == "false":
        stats = jax.devices()[0].memory_stats() or {}
        if 2 * stats.get("pool_bytes", 0) > stats.get("bytes_limit", float("inf")):
            warnings.warn(
                f"JAX has already taken {stats['pool_bytes'] / 1e9:.1f} GB of the GPU, which may "
                f"starve the simulator; set {_PREALLOCATE}=false before starting Python.",
                stacklevel=1,
            )
