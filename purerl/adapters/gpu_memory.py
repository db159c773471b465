"""Keeping JAX from taking the GPU's memory before a simulator can."""

import os
import warnings

import jax

_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_FRACTIONS = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
GPU_SUITES = ("isaacgym", "isaaclab", "mjlab")


def stop_preallocating() -> None:
    """It has an effect only before JAX starts. The user's own settings stand."""
    if not any(name in os.environ for name in _FRACTIONS):
        os.environ.setdefault(_PREALLOCATE, "false")


def prepare_for(env: object) -> None:
    """For what starts JAX ahead of the simulator that `env` names."""
    if isinstance(env, str) and env.partition("/")[0] in GPU_SUITES:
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
