"""What launching any simulator needs."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from purerl.core import checks


def require(module: str, simulator: str, remedy: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ValueError(f"{simulator} cannot be imported ({error}); {remedy}") from error


def default_device() -> str:
    return "cuda:0" if importlib.import_module("torch").cuda.is_available() else "cpu"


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
        elif ":" in str(value):
            # Isaac Lab imports or evaluates such text, and this may come from a file.
            raise ValueError(
                f"{where}.{name} is {value!r}, which could name code; "
                "launch the environment yourself, and pass it as env."
            )
        else:
            entries[name] = tuple(value) if isinstance(value, list) else value
