"""Between torch and JAX: on the same device, and sharing no memory.

The first copy is always torch's. JAX's own are asynchronous, so a simulator could overwrite the
source first, and `from_dlpack(copy=True)` may still share.
"""

import functools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

_being_read: list[tuple[Any, Any]] = []  # Each import, and JAX's copy of it.


def from_torch(tensor: torch.Tensor) -> Any:
    """A copy for JAX. On a CPU it is a NumPy array, which a compiled call takes more cheaply."""
    copy = tensor.detach().clone(memory_format=torch.contiguous_format)
    if copy.dtype == torch.bfloat16:  # NumPy has none.
        copy = copy.float()
    if copy.is_cpu or not _is_shared_with_jax(copy.device):
        return np.from_dlpack(copy.cpu())
    # Torch exports only from its current device.
    with torch.cuda.device(copy.device):
        imported = jax.dlpack.from_dlpack(copy)
    return jax.device_put(_in_jax_memory(imported), jax.local_devices()[0])


def to_torch(array: Any, device: Any) -> torch.Tensor:
    """A copy on `device`, which the simulator may write to."""
    if not isinstance(array, jax.Array) or torch.device(device).type == "cpu":
        return torch.from_dlpack(np.array(array)).to(device)
    return torch.from_dlpack(array).to(device, copy=True)


def _in_jax_memory(imported: jax.Array) -> jax.Array:
    """XLA lets go of a buffer once its last use is queued, and torch might then write to it.

    So an import has one use, a copy, and is held until that is done. A device works in order.
    """
    done = [i for i, (_, x) in enumerate(_being_read) if not x.is_deleted() and x.is_ready()]
    del _being_read[: max(done, default=-1) + 1]
    _being_read.append((imported, own := jnp.copy(imported)))
    return own


@functools.cache
def _is_shared_with_jax(device: torch.device) -> bool:
    if device.type == "cuda" and jax.default_backend() == "gpu":
        return True
    warnings.warn(
        f"The simulator is on {device} and JAX is on {jax.default_backend()}, so every step goes "
        "through the host. Install JAX for the CUDA version that torch uses, as purerl[cuda].",
        stacklevel=1,
    )
    return False
