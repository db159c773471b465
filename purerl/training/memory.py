"""Refusing a replay that cannot fit, before anything compiles."""

import os
from pathlib import Path
from typing import Any

import jax
from jax.custom_batching import custom_vmap

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.ops.packing import size_in_bytes

# Indices are int32, and look up to one iteration ahead.
_MAX_ROWS = 2**30

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_replay_fits(state: TrainState, runs: int = 1, *, copied: bool = False) -> None:
    """`state` is one run's, and may hold shapes for arrays. Callbacks and saves get it `copied`."""
    if not _has_replay(state):
        return
    rows = len(state.extras["replay"]["valid"])
    needed, available = (1 + copied) * runs * size_in_bytes(state.extras), device_memory()
    if available is not None and needed > available:
        each = f" for each of {runs:,} runs" if runs > 1 else ""
        each += ", with a copy for callbacks and checkpoints" if copied else ""
        raise ValueError(
            f"buffer_size is {rows:,}{each}, so the replay needs {needed / 1e9:,.1f} GB, and the "
            f"device has {available / 1e9:,.1f} GB; lower buffer_size to well under "
            f"{rows * available // needed:,}{', or train fewer at once' if runs > 1 else ''}."
        )
    if rows > _MAX_ROWS:
        raise ValueError(f"buffer_size is {rows:,}; lower it to at most {_MAX_ROWS:,}.")


def check_replay_fits_in_lanes(state: TrainState, inputs: Any, runs: int = 1) -> Any:
    """Returns a run's `inputs`, and checks again for each `vmap` that is applied to them."""

    @custom_vmap
    def watched(inputs: Any) -> Any:
        return inputs

    @watched.def_vmap
    def in_lanes(lanes: int, batched: list[Any], inputs: Any) -> tuple[Any, Any]:
        check_replay_fits(state, runs * lanes)
        return check_replay_fits_in_lanes(state, inputs, runs * lanes), batched[0]

    return watched(inputs) if _has_replay(state) and checks.is_traced(inputs) else inputs


def _has_replay(state: TrainState) -> bool:
    ring = state.extras.get("replay")
    return isinstance(ring, dict) and "valid" in ring


def device_memory() -> int | None:
    """In bytes, or None where the platform does not say."""
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        return (device.memory_stats() or {}).get("bytes_limit")
    if not hasattr(os, "sysconf"):
        return None
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])
