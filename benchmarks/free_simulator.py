"""A simulator with Isaac Lab's contract that costs next to nothing: steer a point to the origin."""

import types

import gymnasium
import torch

SIZE, EPISODE_STEPS = 8, 50


class FreeSimulator:
    state_space = None
    cfg = types.SimpleNamespace(compute_final_obs=True)
    single_action_space = gymnasium.spaces.Box(-1, 1, (SIZE,))
    single_observation_space = gymnasium.spaces.Dict(policy=gymnasium.spaces.Box(-2, 2, (SIZE,)))

    def __init__(self, num_envs, device="cpu"):
        self.num_envs, self.device, self.unwrapped, self._extras = num_envs, device, self, {}
        self._never = torch.zeros(num_envs, dtype=torch.bool, device=device)
        self._always = ~self._never

    def reset(self, *, seed=None):
        if seed is not None:
            torch.manual_seed(seed)
        self._position = 2 * torch.rand(self.num_envs, SIZE, device=self.device) - 1
        self._time = 0
        return {"policy": self._position}, self._extras

    def step(self, action):
        self._position = (self._position + 0.1 * action.clamp(-1, 1)).clamp(-2, 2)
        self._time += 1
        reward, truncated = -self._position.square().mean(1), self._never
        if self._time == EPISODE_STEPS:
            self._extras["final_obs"], truncated = {"policy": self._position}, self._always
            self.reset()
        return {"policy": self._position}, reward, self._never, truncated, self._extras

    def close(self):
        pass
