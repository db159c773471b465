"""Between torch and JAX: on the same device, with one copy, and sharing no memory.

The copy is always torch's. JAX's own are asynchronous, so a simulator could overwrite the source
first, and `from_dlpack(copy=True)` may still share.
"""

import functools
import warnings
from typing import Any

import jax
import numpy as np
import torch


def from_torch(tensor: torch.Tensor) -> Any:
    """A copy for JAX. On a CPU it is a NumPy array, which a compiled call takes more cheaply."""
    copy = tensor.detach().clone(memory_format=torch.contiguous_format)
    if copy.dtype == torch.bfloat16:  # NumPy has none.
        copy = copy.float()
    if copy.is_cpu or not _is_shared_with_jax(copy.device):
        return np.from_dlpack(copy.cpu())
    # Torch exports only from its current device.
    with torch.cuda.device(copy.device):
        array = jax.dlpack.from_dlpack(copy)
    return jax.device_put(array, jax.devices()[0])


def to_torch(array: Any, device: Any) -> torch.Tensor:
    """A copy on `device`, which the simulator may write to."""
    if not isinstance(array, jax.Array) or torch.device(device).type == "cpu":
        return torch.from_dlpack(np.array(array)).to(device)
    return torch.from_dlpack(array).to(device, copy=True)


@functools.cache
def _is_shared_with_jax(device: torch.device) -> bool:
    if device.type == "cuda" and jax.default_backend() == "gpu":
        return True
    warnings.warn(
        f"The simulator is on {device} and JAX is on {jax.default_backend()}, so every step goes "
        "through the host. Install JAX for the CUDA version that torch uses, as jax[cuda12].",
        stacklevel=1,
    )
    return False
