"""The process that holds an Isaac Gym task. Python 3.8 runs it as a script, with no purerl."""

from __future__ import annotations

import contextlib
import os
import random
import sys
from typing import Any

# isort: off
import isaacgym  # noqa: F401  It refuses to be imported after torch.
import isaacgymenvs
import numpy as np
import torch
from wire import receive, send
# isort: on

# A task keeps one buffer for reference motions, of the size that was first asked for.
_MOTIONS_A_FETCH = 512
_FLAGS = ("time_outs", "terminate")
_NUMBERS = (int, float, np.number, np.ndarray, torch.Tensor)


class Task:
    """Each public method answers the request of its name."""

    def launch(
        self, task: str, num_envs: int, device: str, headless: bool, seed: int
    ) -> dict[str, Any]:
        _seed(seed)
        graphics = -1 if headless else 0
        env = isaacgymenvs.make(seed, task, num_envs, device, device, graphics, headless)
        self._env, self._device = env, device
        # These never reset themselves. Most others reset a row during the step after its end.
        self._is_amp = hasattr(env, "fetch_amp_obs_demo")
        self._resets_at_once = False
        self._groups = {"obs": env.observation_space.shape}
        if env.num_states:
            self._groups["states"] = env.state_space.shape
        return {
            "groups": self._groups,
            "actions": env.action_space.shape,
            "clip": float(getattr(env, "clip_actions", np.inf)),  # Its space says 1 in any case.
            "features": env.amp_observation_space.shape if self._is_amp else None,
        }

    def reset(self, seed: int) -> dict[str, Any]:
        """The task's own `reset` resets nothing."""
        env = self._env
        _seed(seed)
        env.reset_buf[:] = 1
        obs = env.reset_done()[0] if self._is_amp else self._step_into_reset()
        self._waiting = (_copy(env.reset_buf) != 0) & (not self._resets_at_once)
        self._obs = self._observed(obs)
        return self._obs

    def step(self, action: np.ndarray) -> dict[str, Any]:
        env = self._env
        if self._resets_at_once:  # Its own `time_outs` is read off clocks that it has just zeroed.
            at_limit = _copy(env.progress_buf) + 1 >= env.max_episode_length - 1
        obs, reward, done, extras = env.step(torch.from_numpy(action).to(self._device))
        ended = _copy(done) != 0
        terminated = ended & ~_copy(extras["time_outs"]).astype(bool)
        if self._resets_at_once:
            terminated &= ~at_limit
        if "terminate" in extras:
            terminated |= _copy(extras["terminate"]) != 0
        answer = self._observed(obs, "final_")
        answer.update(reward=_copy(reward), ended=ended, terminated=terminated)
        answer.update(reset_only=self._waiting, lacks_final=self._resets_at_once)
        answer.update(log=dict(_entries(extras, ())), **_metrics(extras, len(ended)))
        if self._is_amp:
            answer["features"] = _copy(extras["amp_obs"])
            answer.update(self._observed(env.reset_done()[0]))
        elif self._resets_at_once:  # The observation before the step stands in for the lost one.
            for name, before in self._obs.items():
                answer[f"final_{name}"][ended] = before[ended]
            self._obs = self._observed(obs)
            answer.update(self._obs)
        else:
            self._waiting = ended
        return answer

    def set_step_count(self, steps: int) -> dict[str, Any]:
        for name in ("control_steps", "common_step_counter"):
            if hasattr(self._env, name):
                setattr(self._env, name, steps)
        return {}

    def demonstrations(self, seed: int, count: int) -> dict[str, Any]:
        before = np.random.get_state()
        np.random.seed(seed)
        fetches = range(0, count, _MOTIONS_A_FETCH)
        motions = [_copy(self._env.fetch_amp_obs_demo(_MOTIONS_A_FETCH)) for _ in fetches]
        np.random.set_state(before)
        return {"motions": np.concatenate(motions)[:count]}

    def _step_into_reset(self) -> dict[str, Any]:
        """AnymalTerrain ignores the flags, so time is up too. It resets, and still says done."""
        env = self._env
        has_clocks = hasattr(env, "progress_buf") and hasattr(env, "max_episode_length")
        if has_clocks:
            env.progress_buf[:] = int(env.max_episode_length)
        zeros = torch.zeros(env.num_envs, *env.action_space.shape)
        obs, _, done, _ = env.step(zeros.to(self._device))
        self._resets_at_once = has_clocks and bool(done.all() and not env.progress_buf.any())
        return obs

    def _observed(self, obs: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        return {prefix + name: _copy(obs[name]) for name in self._groups}


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def _copy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()


def _entries(extras: dict[str, Any], shape: tuple[int, ...], prefix: str = "") -> Any:
    """Those of one shape, as floats."""
    for name, value in extras.items():
        if isinstance(value, dict):
            yield from _entries(value, shape, f"{prefix}{name}/")
        elif isinstance(value, _NUMBERS) and np.shape(value) == shape and name not in _FLAGS:
            array = _copy(value) if torch.is_tensor(value) else np.asarray(value)
            if array.dtype.kind in "biuf":
                yield f"{prefix}{name}", array.astype(np.float32) if shape else float(array)


def _metrics(extras: dict[str, Any], num_envs: int) -> dict[str, Any]:
    found = dict(_entries(extras, (num_envs,)))
    return {"metric_names": list(found), "metrics": np.array(list(found.values()), np.float32)}


def serve(requests_fd: str, answers_fd: str) -> None:
    """On pipes of its own, since Isaac Gym prints."""
    requests, answers = os.fdopen(int(requests_fd), "rb"), os.fdopen(int(answers_fd), "wb")
    task = Task()
    with requests, answers, torch.no_grad(), contextlib.suppress(EOFError):
        while True:
            request = receive(requests)
            send(answers, **getattr(task, request.pop("request"))(**request))


if __name__ == "__main__":
    serve(*sys.argv[1:])
