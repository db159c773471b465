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


class Task:
    """Each public method answers the request of its name."""

    def launch(
        self, task: str, num_envs: int, device: str, headless: bool, seed: int
    ) -> dict[str, Any]:
        _seed(seed)
        graphics = -1 if headless else 0
        env = isaacgymenvs.make(seed, task, num_envs, device, device, graphics, headless)
        self._env, self._device = env, device
        # These never reset themselves. The others reset a row during the step after its end.
        self._is_amp = hasattr(env, "fetch_amp_obs_demo")
        self._groups = {"obs": env.observation_space.shape}
        if env.num_states:
            self._groups["states"] = env.state_space.shape
        return {
            "groups": self._groups,
            "low": env.action_space.low,
            "high": env.action_space.high,
            "features": env.amp_observation_space.shape if self._is_amp else None,
        }

    def reset(self, seed: int) -> dict[str, Any]:
        """The task's own `reset` resets nothing."""
        env = self._env
        _seed(seed)
        env.reset_buf[:] = 1
        if self._is_amp:
            obs = env.reset_done()[0]
        else:
            obs = env.step(torch.zeros(env.num_envs, *env.action_space.shape).to(self._device))[0]
        self._waiting = _copy(env.reset_buf) != 0
        return self._observed(obs)

    def step(self, action: np.ndarray) -> dict[str, Any]:
        obs, reward, done, extras = self._env.step(torch.from_numpy(action).to(self._device))
        ended = _copy(done) != 0
        terminated = ended & ~_copy(extras["time_outs"]).astype(bool)
        if "terminate" in extras:
            terminated |= _copy(extras["terminate"]) != 0
        answer = self._observed(obs, "final_")
        answer.update(reward=_copy(reward), ended=ended, terminated=terminated)
        answer.update(reset_only=self._waiting, log=dict(_scalars(extras)))
        if self._is_amp:
            answer["features"] = _copy(extras["amp_obs"])
            answer.update(self._observed(self._env.reset_done()[0]))
        else:
            self._waiting = ended
        return answer

    def demonstrations(self, seed: int, count: int) -> dict[str, Any]:
        before = np.random.get_state()
        np.random.seed(seed)
        fetches = range(0, count, _MOTIONS_A_FETCH)
        motions = [_copy(self._env.fetch_amp_obs_demo(_MOTIONS_A_FETCH)) for _ in fetches]
        np.random.set_state(before)
        return {"motions": np.concatenate(motions)[:count]}

    def _observed(self, obs: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        return {prefix + name: _copy(obs[name]) for name in self._groups}


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def _copy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()


def _scalars(extras: dict[str, Any], prefix: str = "") -> Any:
    for name, value in extras.items():
        if isinstance(value, dict):
            yield from _scalars(value, f"{prefix}{name}/")
        elif isinstance(value, (int, float)) or getattr(value, "shape", None) == ():
            yield prefix + name, float(value)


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
