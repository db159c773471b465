"""A simulator in torch, on the GPU where torch has one."""

import jax
import numpy as np
import pytest
import torch

import purerl
from purerl.envs.hosts.dlpack import from_torch, to_torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def test_torch_has_the_gpu_that_jax_has():
    if jax.default_backend() == "cpu":
        pytest.skip("JAX has no GPU.")
    assert DEVICE == "cuda", "Install torch's build for CUDA, or these tests go through the host."


def test_tensors_cross_whole_while_torch_reuses_their_memory():
    busy = jax.jit(lambda x: jax.lax.fori_loop(0, 50, lambda _, x: (x @ x) / 256, x))
    tensor, sums = torch.zeros(4096, device=DEVICE), []
    for value in range(32):
        busy(np.ones((256, 256), np.float32))  # So that JAX reads well after it was asked to.
        sums.append(jax.numpy.sum(from_torch(tensor.fill_(value))))
    assert [to_torch(x, DEVICE).item() / 4096 for x in sums] == list(range(32))


class Guess(purerl.HostEnv):
    """One step, which pays for naming the observed bit. It overwrites its tensors."""

    observation_space, action_space, num_envs = purerl.Box(0, 1, (1,)), purerl.Discrete(2), 16

    def reset(self, seed):
        self.obs = torch.zeros(16, 1, device=DEVICE)
        return self.obs.bernoulli_(0.5)

    def step(self, action):
        reward = (to_torch(action, DEVICE) == self.obs[:, 0]).float()
        ended = torch.ones(16, dtype=torch.bool, device=DEVICE)
        return self.obs.bernoulli_(0.5), purerl.TimeStep(self.obs, reward, ended)


def test_ppo_learns_in_it():
    sizes = {"num_envs": 16, "num_steps": 4, "total_timesteps": 4096, "hidden_sizes": (8,)}
    cfg = purerl.PPOConfig(env=Guess(), learning_rate=1e-2, **sizes)
    assert purerl.make_train(cfg)(jax.random.key(0)).metrics["episode_return"][-1] > 0.95
