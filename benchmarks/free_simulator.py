"""A simulator with Isaac Lab's contract that costs next to nothing: steer a point to the origin."""

import types

import gymnasium
import torch

SIZE, EPISODE_STEPS = 8, 50


class FreeSimulator:
    device, state_space = "cpu", None
    cfg = types.SimpleNamespace(compute_final_obs=True)
    single_action_space = gymnasium.spaces.Box(-1, 1, (SIZE,))
    single_observation_space = gymnasium.spaces.Dict(policy=gymnasium.spaces.Box(-2, 2, (SIZE,)))

    def __init__(self, num_envs):
        self.num_envs, self.unwrapped, self._extras = num_envs, self, {}
        self._never, self._always = (torch.full((num_envs,), flag) for flag in (False, True))

    def reset(self, *, seed=None):
        if seed is not None:
            torch.manual_seed(seed)
        self._position, self._time = 2 * torch.rand(self.num_envs, SIZE) - 1, 0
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
