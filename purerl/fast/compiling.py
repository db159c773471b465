"""Steering XLA's compiler: on a CPU, where compiling is most of a small run, and on a GPU."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from purerl.fast.switch import uses_accelerator_tricks, uses_cpu_tricks

# Where each thread has a core of its own, splitting a kernel over threads only adds waiting.
_ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}

_UNOPTIMIZED: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):  # The older code generator starts sooner. Later ones lack it.
    _UNOPTIMIZED["xla_cpu_use_fusion_emitters"] = False

# Kernels that do not depend on each other run side by side.
_CONCURRENT = {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"}
# The GPU itself tests whether a loop goes on. That costs each turn of an inner loop a little.
_IN_GRAPHS = "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CUDNN,DYNAMIC_SLICE_FUSION,WHILE,CONDITIONAL"
_LOOPS_ON_GPU = {"xla_gpu_enable_command_buffer": _IN_GRAPHS}


def cpu_options(*, quick: bool, one_core: bool) -> dict[str, Any]:
    """The `compiler_options` of a `jax.jit` that is inside no other."""
    return (_UNOPTIMIZED if quick else {}) | (_ONE_CORE if one_core else {})


def gpu_options(devices: Sequence[Any], *, short_iterations: bool) -> dict[str, Any]:
    """Likewise for the training loop, and only where they have been run: on one NVIDIA GPU."""
    is_nvidia = len(devices) == 1 and devices[0].device_kind.startswith("NVIDIA")
    if not (is_nvidia and uses_accelerator_tricks() and jax.__version_info__ >= (0, 11)):
        return {}
    return _CONCURRENT | (_LOOPS_ON_GPU if short_iterations else {})


def computed_once(x: Any) -> Any:
    """`x`, for floats that take many operations to make and have several readers, such as draws.

    XLA copies cheap operations into every kernel that reads them, even across an
    `optimization_barrier`, and compiles each copy. It never copies a division.
    """
    if not (uses_cpu_tricks() and jnp.issubdtype(x.dtype, jnp.floating)):
        return x
    return x / jnp.where(jnp.isnan(x), 2, 1).astype(x.dtype)
