"""What this process may use of its machine: cores, and memory on a device and on the host."""

import os
import sys
from pathlib import Path
from typing import Any

import jax

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
    return host_memory()


def host_memory() -> int | None:
    if not hasattr(os, "sysconf"):
        return None
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])
