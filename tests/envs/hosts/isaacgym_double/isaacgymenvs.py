"""A stand-in for IsaacGymEnvs, for Python 3.8. An observation is [step, position].

Row 0 falls at step 2, and the others reach the time limit at step 3.
"""

import os
import types

import numpy as np
import torch


def make(seed, task, num_envs, sim_device, rl_device, graphics_device_id=-1, headless=False):
    if task == "Paths":
        raise SystemExit(" ".join(os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH")))
    return {"Late": VecTask, "AMP": AmpTask, "Terrain": TerrainTask}[task](num_envs)


def box(size, bound=np.inf):
    high = np.full(size, bound, np.float32)
    return types.SimpleNamespace(shape=(size,), low=-high, high=high)


class VecTask:
    """It resets a row during the step after its end."""

    num_states, clip_actions, max_episode_length = 3, 1.0, 4

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.observation_space, self.state_space, self.action_space = box(2), box(3), box(1, 1)
        self.reset_buf = torch.ones(num_envs, dtype=torch.int64)
        self.rew_buf, self.time, self.position = torch.zeros(3, num_envs).unbind()
        self.progress_buf, self.obs_dict, self.extras = self.time, {}, {}

    def reset(self):
        return self._observe()

    def step(self, action):
        assert (action.dtype, action.shape) == (torch.float32, (self.num_envs, 1))
        if action[0, 0] == 13:
            print("Segmentation fault in PhysX", flush=True)
            os._exit(139)
        self.time += 1
        self.position += action[:, 0]
        self._reset_late()
        self.rew_buf[:] = 1
        self.fell = (self.time == 2) & (torch.arange(self.num_envs) == 0)
        self.extras["time_outs"] = self.time >= 3
        self.extras["episode"] = {"height": torch.tensor(0.5)}
        self.extras["successes"] = self.fell
        self.reset_buf[:] = self.fell | self.extras["time_outs"]
        return self._observe(), self.rew_buf, self.reset_buf, self.extras

    def _reset_late(self):
        self._reset_flagged()

    def _reset_flagged(self):
        rows = self.reset_buf.nonzero().squeeze(-1)
        self.time[rows], self.position[rows] = 0, torch.rand(len(rows))
        self.reset_buf[rows] = 0
        return rows

    def _observe(self):
        self.obs_dict["obs"] = torch.stack([self.time, self.position], 1)
        if self.num_states:
            self.obs_dict["states"] = self.time[:, None].repeat(1, 3)
        return self.obs_dict


class TerrainTask(VecTask):
    """As AnymalTerrain: it works out its flags anew, resets at once, and clips no action."""

    clip_actions, common_step_counter = np.inf, 0

    def step(self, action):
        self.time += 1
        self.common_step_counter += 1
        self.position += action[:, 0]
        self.rew_buf[:] = action[:, 0]
        fell = (self.time == 2) & (torch.arange(self.num_envs) == 0)
        self.reset_buf = fell | (self.time >= self.max_episode_length - 1)
        rows = self._reset_flagged()
        self.reset_buf[rows] = True
        self.extras["time_outs"] = (self.time >= self.max_episode_length - 1) & self.reset_buf
        self.extras["steps"] = self.common_step_counter
        return self._observe(), self.rew_buf, self.reset_buf, self.extras


class AmpTask(VecTask):
    """It never resets itself."""

    num_states = 0
    amp_observation_space = box(2)
    _demo = None

    def __init__(self, num_envs):
        super().__init__(num_envs)
        self.extras["amp_obs"] = torch.zeros(num_envs, 2)

    def step(self, action):
        result = super().step(action)
        self.extras["amp_obs"][:] = torch.stack([self.time, self.time - 1], 1)
        self.extras["terminate"] = self.fell.long()
        return result

    def reset_done(self):
        rows = self._reset_flagged()
        self.extras["amp_obs"][rows] = -1
        return self._observe(), rows

    def fetch_amp_obs_demo(self, count):
        self._demo = torch.zeros(count, 2) if self._demo is None else self._demo
        assert len(self._demo) == count
        self._demo[:] = torch.from_numpy(np.random.random((count, 2)))
        return self._demo

    def _reset_late(self):
        pass
