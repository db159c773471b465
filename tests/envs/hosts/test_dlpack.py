import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from purerl.envs.hosts import dlpack
from purerl.envs.hosts.dlpack import from_torch, to_torch

GRID = torch.arange(24.0).reshape(4, 6)
TENSORS = {
    "plain": GRID,
    "transposed": GRID.T,
    "columns": GRID[:, 1:3],
    "every other": GRID[::2, ::2],
    "expanded": GRID[:1].expand(3, 6),
    "boolean": GRID.T > 7,
    "bytes": GRID.to(torch.uint8),
    "half": GRID.half(),
    "with a gradient": GRID.clone().requires_grad_(),
}


@pytest.mark.parametrize("name", TENSORS)
def test_a_tensor_crosses_both_ways(name):
    tensor = TENSORS[name]
    back = to_torch(jnp.asarray(from_torch(tensor)), "cpu")
    assert back.dtype == tensor.dtype
    assert torch.equal(back, tensor)


def test_writes_to_one_tensor_leave_what_was_taken():
    tensor, taken = torch.zeros(64), []
    for value in (1, 2, 3):
        taken.append(jax.device_put(from_torch(tensor.fill_(value))))
    assert [float(x[0]) for x in taken] == [1, 2, 3]


@pytest.mark.parametrize("ones", [jnp.ones, np.ones])
def test_a_simulator_may_write_to_its_action(ones):
    action = ones(64)
    to_torch(action, "cpu").zero_()
    assert action.sum() == 64


def test_a_gpu_that_jax_lacks_warns_once():
    if jax.default_backend() == "gpu":
        pytest.skip("JAX has a GPU.")
    dlpack._is_shared_with_jax.cache_clear()
    with pytest.warns(UserWarning, match="through the host") as warnings:
        shared = [dlpack._is_shared_with_jax(torch.device("cuda:0")) for _ in range(2)]
    assert (shared, len(warnings)) == ([False, False], 1)


def test_an_import_is_held_until_jax_has_read_it(monkeypatch):
    class Queued:
        ready = False
        is_deleted, is_ready = lambda self: False, lambda self: self.ready

    monkeypatch.setattr(dlpack, "_being_read", [])
    monkeypatch.setattr(jnp, "copy", lambda _: Queued())
    imports = [np.zeros(1) for _ in range(4)]
    references = list(map(weakref.ref, imports))
    copies = [dlpack._in_jax_memory(imports.pop(0)) for _ in range(3)]
    assert all(reference() is not None for reference in references)
    copies[1].ready = True
    dlpack._in_jax_memory(imports.pop())
    assert [reference() is None for reference in references] == [True, True, False, False]
