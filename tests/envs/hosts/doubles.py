"""Stand-ins for Isaac Lab and mjlab, on real tensors, with every habit that could harm an adapter.

A policy observation is [episode, step, row, position]. The position begins at random, and each
action is added to it. The reward is minus the action's squared distance from 0.5.
"""

import contextlib
import dataclasses
import sys
import types

import gymnasium
import jax
import numpy as np
import torch

import purerl

STEP_DT = 0.05


def lab_config(num_envs=4, device="cpu", *, final_obs=None, **changes):
    """`final_obs` None is Isaac Lab 2.3, whose config has no such flag."""
    cfg = types.SimpleNamespace(
        scene=types.SimpleNamespace(num_envs=num_envs),
        device=device,
        seed=None,
        episode_length_s=0.25,
        is_finite_horizon=False,
        has_critic=True,
        falls_at=None,  # For each row, the step at which it terminates.
        crashes_at=None,
    )
    vars(cfg).update(changes, **({} if final_obs is None else {"compute_final_obs": final_obs}))
    return cfg


class LabTask:
    actor_group, log_name = "policy", "Episode_Reward/near"

    def __init__(self, cfg, events=None):
        self.cfg, self.events = cfg, [] if events is None else events
        self.num_envs, self.device, self.step_dt = cfg.scene.num_envs, cfg.device, STEP_DT
        widths = {self.actor_group: 4} | ({"critic": 9} if cfg.has_critic else {})
        self.single_observation_space = self._dict({k: self._box(n) for k, n in widths.items()})
        self.single_action_space = self._box(1)
        self.observation_space = self._box(self.num_envs, 4)
        self.action_space = self._box(self.num_envs, 1)

        self.episode, self.time, self.position = torch.zeros(3, self.num_envs).unbind()
        self.reward = torch.zeros(self.num_envs)
        self.terminated = torch.zeros(self.num_envs, dtype=torch.bool)
        self.truncated = torch.zeros(self.num_envs, dtype=torch.bool)
        self._policy = torch.zeros(self.num_envs, 4)
        self._critic = torch.zeros(self.num_envs, 18)
        self.obs, self.extras = {}, {}
        self.episode_length_buf = self.time
        self.resets = self.steps = self.common_step_counter = 0
        self.is_closed = False

    @property
    def unwrapped(self):
        return self

    @property
    def max_episode_length(self):
        return round(self.cfg.episode_length_s / STEP_DT)

    def reset(self, *, seed=None, options=None):
        assert 0 <= seed < 2**31
        torch.manual_seed(seed)
        self.resets += 1
        self.episode[:] = -1
        self._reset_rows(torch.ones(self.num_envs, dtype=torch.bool))
        return self._observe(), self.extras

    def step(self, action):
        ended = self._move(action)
        if ended.any():
            if getattr(self.cfg, "compute_final_obs", False):
                self.extras["final_obs"] = {k: x.clone() for k, x in self._observe().items()}
            self._reset_rows(ended)
        return self._observe(), self.reward, self.terminated, self.truncated, self.extras

    def close(self):
        if not self.is_closed:
            self.events.append("close env")
            self.is_closed = True
            self.single_action_space = self.single_observation_space = None
            self.obs.clear()

    def _move(self, action):
        assert isinstance(action, torch.Tensor)
        assert (action.dtype, action.shape) == (torch.float32, (self.num_envs, 1))
        assert not torch.is_grad_enabled()
        self.steps += 1
        self.common_step_counter += 1
        if self.steps == self.cfg.crashes_at:
            raise RuntimeError("The physics blew up.")
        self.time += 1
        self.position += action[:, 0]
        self.reward[:] = -torch.square(action[:, 0] - 0.5)
        action.fill_(99.0)
        falls_at = torch.tensor(self.cfg.falls_at or [10**9] * self.num_envs)
        self.terminated[:] = self.time >= falls_at
        self.truncated[:] = self.time >= self.max_episode_length
        return self.terminated | self.truncated

    def _reset_rows(self, rows):
        self.extras["log"] = {self.log_name: self.time[rows].mean(), "rows": float(rows.sum())}
        self.episode[rows] += 1
        self.time[rows] = 0
        self.position[rows] = torch.rand(int(rows.sum()))

    def _observe(self):
        row = torch.arange(self.num_envs)
        self._policy[:] = torch.stack([self.episode, self.time, row, self.position], 1)
        self.obs[self.actor_group] = self._policy
        if self.cfg.has_critic:
            self._critic[:] = self.time[:, None]
            with torch.enable_grad():
                self.obs["critic"] = self._critic[:, ::2].detach().requires_grad_()
        return self.obs

    def _box(self, *shape):
        return gymnasium.spaces.Box(-np.inf, np.inf, shape)

    def _dict(self, spaces):
        return gymnasium.spaces.Dict(spaces)


class StackTask(LabTask):
    """Its policy sees the steps of its last four frames, oldest first."""

    def __init__(self, cfg, events=None):
        super().__init__(cfg, events)
        self._frames = torch.zeros(self.num_envs, 4)

    def _get_observations(self):
        self._frames[:] = torch.cat([self._frames[:, 1:], self.time[:, None]], 1)
        return super()._observe() | {"policy": self._frames.clone()}

    def _observe(self):
        return self._get_observations()


class HiddenStackTask(LabTask):
    """Its last two frames are where no look at its attributes finds them."""

    def __init__(self, cfg, events=None):
        super().__init__(cfg, events)
        frames = [torch.zeros(self.num_envs)]

        def stack():
            frames.append(self.time.clone())
            return torch.stack(frames[-2:] * 2, 1)

        self._stack = stack

    def _get_observations(self):
        return super()._observe() | {"policy": self._stack()}

    def _observe(self):
        return self._get_observations()


class ScratchTask(LabTask):
    """Observing writes its buffers and adds noise, and keeps nothing."""

    def _get_observations(self):
        self.last_position = self.position + torch.rand(self.num_envs)
        return super()._observe()


class AmpTask(LabTask):
    """Its features are the steps of the last two observations, newest first. A reference is -1."""

    def __init__(self, cfg, events=None):
        super().__init__(cfg, events)
        self.amp_observation_space = self._box(2)
        self._frames = torch.zeros(self.num_envs, 2)

    def collect_reference_motions(self, num_samples, current_times=None):
        return torch.from_numpy(np.random.random((num_samples, 2))).float()

    def _reset_rows(self, rows):
        super()._reset_rows(rows)
        self._frames[rows] = -1

    def _observe(self):
        self._frames[:, 1] = self._frames[:, 0]
        self._frames[:, 0] = self.time
        self.extras = {"amp_obs": self._frames.view(-1, 2)}
        return super()._observe()


@dataclasses.dataclass
class Box:
    shape: tuple
    low: float = -np.inf
    high: float = np.inf
    dtype: str = "float32"


@dataclasses.dataclass
class Dict:
    spaces: dict


class MjlabTask(LabTask):
    actor_group = "actor"

    def __init__(self, cfg, device):
        super().__init__(cfg)
        self._waiting = torch.zeros(self.num_envs, dtype=torch.bool)

    def reset(self, *, seed=None, env_ids=None, options=None):
        if env_ids is None:
            self._waiting[:] = False
            return super().reset(seed=seed)
        rows = torch.zeros_like(self._waiting).index_fill(0, env_ids, True)
        self._reset_rows(rows)
        self._waiting &= ~rows
        return self._observe(), self.extras

    def step(self, action):
        self.extras["log"] = {}
        if self.cfg.auto_reset:
            return super().step(action)
        if self._waiting.any():
            raise RuntimeError("Reset the finished environments first.")
        self._waiting = self._move(action)
        return self._observe(), self.reward, self.terminated, self.truncated, self.extras

    def _box(self, *shape):
        return Box(shape)

    def _dict(self, spaces):
        return Dict(spaces)


def install_isaaclab(patch, version):
    """Stub modules, with the tasks Double and Double-<kind>. Returns the calls and the tasks."""
    events, tasks = [], []

    def entry_point(kind):
        class Task(kind, gymnasium.Env):
            pass

        def make(cfg, **_):
            if any(not task.is_closed for task in tasks):
                raise RuntimeError("Simulation context already exists.")
            events.append("make env")
            tasks.append(Task(cfg, events))
            return tasks[-1]

        return make

    def parse_env_cfg(task, device, num_envs, **overrides):
        events.append("parse config")
        amp = {"amp_observation_space": 1} if "AMP" in task else {}
        return lab_config(num_envs, device, final_obs=False if version == 3 else None, **amp)

    @contextlib.contextmanager
    def launch_simulation(cfg, arguments):
        events.append("launch")
        try:
            yield
        finally:
            events.append("close app")

    class AppLauncher:
        def __init__(self, arguments):
            assert version == 2
            events.append("launch")
            self.app = types.SimpleNamespace(close=lambda: events.append("close app"))

    launchers = {"launch_simulation": launch_simulation} if version == 3 else {}
    _module(patch, "isaaclab")
    _module(patch, "isaaclab.app", AppLauncher=AppLauncher, **launchers)
    _module(patch, "isaaclab_tasks")
    _module(patch, "isaaclab_tasks.utils", parse_env_cfg=parse_env_cfg)
    kinds = {"AMP": AmpTask, "Stack": StackTask, "Hidden": HiddenStackTask, "Scratch": ScratchTask}
    for name, kind in ({"Double": LabTask} | {f"Double-{k}": x for k, x in kinds.items()}).items():
        options = {"kwargs": {"env_cfg_entry_point": name}, "disable_env_checker": True}
        spec = gymnasium.envs.registration.EnvSpec(name, entry_point(kind), **options)
        patch.setitem(gymnasium.registry, name, spec)
    return events, tasks


def install_mjlab(patch):
    _module(patch, "mjlab")
    _module(patch, "mjlab.tasks")
    _module(patch, "mjlab.envs", ManagerBasedRlEnv=MjlabTask)
    _module(
        patch,
        "mjlab.tasks.registry",
        list_tasks=lambda: ["Double"],
        load_env_cfg=lambda task: lab_config(1, auto_reset=True),
    )


def check_amp_trains(env):
    """Closes it. The policy's pairs are a step apart, and references are within [0, 1]."""
    sizes = {"hidden_sizes": (4,), "discriminator_hidden_sizes": (4,), "buffer_size": 48}
    cfg = purerl.AMPConfig(env=env, num_envs=2, num_steps=12, total_timesteps=48, **sizes)
    with env:
        state, metrics = purerl.make_train(cfg)(jax.random.key(0))
    ring = jax.device_get(state.extras["replay"])
    newer, older = ring["inputs"][ring["valid"]].T
    assert len(newer) >= 24
    np.testing.assert_array_equal(newer - older, 1)
    middle = (np.array([newer.mean(), older.mean()]) + 0.5) / 2
    np.testing.assert_allclose(state.normalizers["features"].mean, middle, atol=0.1)
    assert np.isfinite(metrics["discriminator_loss"]).all()


def _module(patch, name, **attributes):
    module = types.ModuleType(name)
    vars(module).update(attributes)
    patch.setitem(sys.modules, name, module)
