"""JAX's persistent compilation cache, for the length of a managed run."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache as jax_cache

_MAX_BYTES = 2 * 10**9


@contextlib.contextmanager
def compilation_cache() -> Iterator[None]:
    """A cache that the user has set up, or turned off, is left as it is."""
    folder, current = platformdirs.user_cache_path("purerl") / "xla", jax.config.values
    is_ours = current["jax_enable_compilation_cache"] and not current["jax_compilation_cache_dir"]
    if is_ours:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    if not (is_ours and os.access(folder, os.W_OK)):
        yield
        return

    _drop_unfinished_entries(folder)
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": _MAX_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0.0,
    }
    earlier = {name: current[name] for name in settings}
    _apply(settings)
    try:
        with warnings.catch_warnings():  # On a full disk. It costs a compilation, and no more.
            warnings.filterwarnings(
                "ignore", "Error (writing|reading) persistent compilation cache"
            )
            yield
    finally:
        _apply(earlier)


def _drop_unfinished_entries(folder: Path) -> None:
    """JAX writes an entry and then its time. One with no time would block all later writes."""
    names = set(os.listdir(folder))
    for name in names:
        if name.endswith("-cache") and name.removesuffix("cache") + "atime" not in names:
            (folder / name).unlink(missing_ok=True)


def _apply(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    jax_cache.reset_cache()  # JAX reads these settings only once.
