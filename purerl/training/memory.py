"""How much memory there is, and refusing a replay that cannot fit before anything compiles."""

import os
import sys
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


def check_replay_fits(
    state: TrainState, runs: int = 1, *, copied: bool = False, devices: int | None = None
) -> None:
    """`state` is one run's, and may hold shapes for arrays. Callbacks and saves get it `copied`.

    The runs must be on that many `devices` at once. With None, they may wait in the host's memory.
    """
    if not _has_replay(state):
        return
    rows = state.extras["replay"]["valid"].size
    needed = (1 + copied) * runs * size_in_bytes(state.extras)
    holder, available = _room(devices)
    if available is not None and needed > available:
        each = f" for each of {runs:,} runs" if runs > 1 else ""
        each += ", with a copy for callbacks and checkpoints" if copied else ""
        raise ValueError(
            f"buffer_size is {rows:,}{each}, so the replay needs {needed / 1e9:,.1f} GB, and "
            f"{holder} {available / 1e9:,.1f} GB; lower buffer_size to well under "
            f"{rows * available // needed:,}{', or train fewer at once' if runs > 1 else ''}."
        )
    if rows > _MAX_ROWS:
        raise ValueError(f"buffer_size is {rows:,}; lower it to at most {_MAX_ROWS:,}.")


def check_replay_fits_in_lanes(state: TrainState, devices: int, inputs: Any, runs: int = 1) -> Any:
    """Returns a run's `inputs`, and checks again for each `vmap` that is applied to them."""

    @custom_vmap
    def watched(inputs: Any) -> Any:
        return inputs

    @watched.def_vmap
    def in_lanes(lanes: int, batched: list[Any], inputs: Any) -> tuple[Any, Any]:
        check_replay_fits(state, runs * lanes, devices=devices)
        return check_replay_fits_in_lanes(state, devices, inputs, runs * lanes), batched[0]

    return watched(inputs) if _has_replay(state) and checks.is_traced(inputs) else inputs


def _has_replay(state: TrainState) -> bool:
    ring = state.extras.get("replay")
    return isinstance(ring, dict) and "valid" in ring


def _room(devices: int | None) -> tuple[str, int | None]:
    each = device_memory()
    if each is None or devices == 1 or jax.default_backend() == "cpu":
        return "the device has", each
    if devices is not None:
        return f"{devices} devices have", devices * each
    return "the machine has", max(each, _host_memory() or 0)


def is_small_on_device(size: int) -> bool:
    return jax.default_backend() == "cpu" or 10 * size < usable_device_memory()


def kept_where_it_fits(tree: Any, total_size: int) -> Any:
    """On the default device if all that is kept is small there, and otherwise on the host."""
    if is_small_on_device(total_size):
        return jax.device_put(tree)
    try:
        return jax.device_put(tree, jax.local_devices(backend="cpu")[0])
    except RuntimeError:  # JAX_PLATFORMS has left the CPU out.
        return tree


def working_bytes(program: jax.stages.Compiled) -> int:
    """What it needs on each device beside its arguments and results."""
    return getattr(program.memory_analysis(), "temp_size_in_bytes", 0)


def usable_device_memory() -> int:
    """A fifth is left for copies, and for gaps between arrays."""
    return (device_memory() or sys.maxsize) * 4 // 5


def device_memory() -> int | None:
    """In bytes, or None where the platform does not say."""
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        return (device.memory_stats() or {}).get("bytes_limit")
    return _host_memory()


def _host_memory() -> int | None:
    if not hasattr(os, "sysconf"):
        return None
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])
