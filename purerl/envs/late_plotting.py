"""Importing a package without the plotting libraries that it imports and seldom uses.

gymnax's take longer than JAX, flax and optax together: seaborn brings pandas and most of SciPy.
"""

import builtins
import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

_PLOTTING = ("matplotlib", "matplotlib.colors", "matplotlib.pyplot", "seaborn")


@contextlib.contextmanager
def plotting_imported_late(package: str) -> Iterator[None]:
    """Only that package's own modules get stand-ins, and `sys.modules` gets none."""
    usual = builtins.__import__

    def late(name: str, globals: Any = None, locals: Any = None, *rest: Any, **named: Any) -> Any:
        importer = (globals or {}).get("__name__", "")
        if name in _PLOTTING and str(importer).startswith(f"{package}.") and rest:
            wanted = [f"{name}.{member}" for member in rest[0] or ()]
            if set(wanted) <= set(_PLOTTING):  # Anything else may be a module yet to be loaded.
                return _AtFirstUse(name if wanted else name.partition(".")[0])
        return usual(name, globals, locals, *rest, **named)

    builtins.__import__ = late
    try:
        yield
    finally:
        builtins.__import__ = usual


class _AtFirstUse:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # As `inspect` and `copy` ask for.
            raise AttributeError(name)
        if (within := f"{self._module}.{name}") in _PLOTTING:
            return _AtFirstUse(within)
        return getattr(importlib.import_module(self._module), name)
