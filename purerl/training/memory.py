"""Refusing a replay that cannot fit, before anything compiles."""

import os
from pathlib import Path

import jax

from purerl.core.agent import TrainState
from purerl.ops.packing import size_in_bytes

# Indices are int32, and look up to one iteration ahead.
_MAX_ROWS = 2**30

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_replay_fits(state: TrainState, runs: int = 1) -> None:
    """`state` is one run's, and may hold shapes for arrays."""
    if "replay" not in state.extras or not hasattr(state.extras["replay"], "keys"):
        return
    rows = len(jax.tree.leaves(state.extras["replay"])[0])
    needed, available = runs * size_in_bytes(state.extras), device_memory()
    if available is not None and needed > available:
        each = f" for each of {runs:,} runs" if runs > 1 else ""
        raise ValueError(
            f"buffer_size is {rows:,}{each}, so the replay needs {needed / 1e9:,.1f} GB, and the "
            f"device has {available / 1e9:,.1f} GB; lower buffer_size to well under "
            f"{rows * available // needed:,}{', or train fewer at once' if runs > 1 else ''}."
        )
    if rows > _MAX_ROWS:
        raise ValueError(f"buffer_size is {rows:,}; lower it to at most {_MAX_ROWS:,}.")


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
