"""An Isaac Gym task, seen through its worker."""

import os
import shutil
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from purerl.adapters import spaces
from purerl.adapters.gpu_memory import share_gpu
from purerl.adapters.isaacgym.process import WorkerProcess
from purerl.adapters.launching import chosen_device
from purerl.adapters.motions import motion_extras, motion_spec
from purerl.adapters.task_log import TaskLog
from purerl.core import checks
from purerl.core.env import TimeStep
from purerl.core.host_env import HostEnv
from purerl.core.rollout import NO_REPLAY, RESET_ONLY
from purerl.core.spaces import Box
from purerl.core.suite_options import check_options, keywords

# Not an option, since options are stored in run folders, and a file must not choose a program.
_PYTHON = "PURERL_ISAACGYM_PYTHON"


def from_name(name: str, options: Mapping[str, Any]) -> HostEnv:
    check_options(f"isaacgym/{name}", options, keywords(IsaacGymEnv, skip=1))
    return IsaacGymEnv(name, **options)


class IsaacGymEnv(HostEnv):
    def __init__(
        self,
        task: str,
        num_envs: int = 1,
        device: str = "cuda:0",
        headless: bool = True,
        seed: int = 0,
        action_bounds: Any = None,
    ) -> None:
        self.num_envs, seed = checks.count("num_envs", num_envs), checks.whole(0)("seed", seed)
        bounds = None if action_bounds is None else spaces.check_bounds(action_bounds)
        if not task.isidentifier():  # Hydra would read more into it.
            raise ValueError(f"Isaac Gym has no task {task!r}; use a name such as 'Ant'.")
        if (python := shutil.which(os.environ.get(_PYTHON, ""))) is None:
            raise ValueError(
                f"{_PYTHON} is {os.environ.get(_PYTHON)!r}; set it to a Python 3.8 in which you "
                "have installed Isaac Gym preview 4, from NVIDIA's site, and IsaacGymEnvs."
            )
        share_gpu(device := chosen_device(device))

        self._worker, self._log = WorkerProcess(python), TaskLog()
        found = self._worker.ask(
            "launch", task=task, num_envs=self.num_envs, device=device, headless=headless, seed=seed
        )
        self._groups = groups = found["groups"]
        self.observation_space = {name: Box(-np.inf, np.inf, groups[name]) for name in groups}
        self.obs_groups = {"actor": "obs", "critic": "states" if "states" in groups else "obs"}
        low, high = bounds or (-found["clip"], found["clip"])
        self.action_space = Box(low, high, found["actions"])
        if found["features"]:
            self.extras = motion_spec(found["features"])

    def reset(self, seed: int) -> Any:
        return self._worker.ask("reset", seed=seed)

    def step(self, action: jax.Array) -> tuple[Any, TimeStep]:
        answer = self._worker.ask("step", action=np.asarray(action, np.float32))
        final = {name: answer[f"final_{name}"] for name in self._groups}
        following = {name: answer.get(name, final[name]) for name in self._groups}
        self._log.add(answer["log"])
        terminated, extras = answer["terminated"], {RESET_ONLY: answer["reset_only"]}
        if self.extras:
            extras |= motion_extras(answer["features"], ~answer["reset_only"])
        truncated = answer["ended"] & ~terminated
        if answer["lacks_final"]:
            extras[NO_REPLAY] = truncated
        metrics = dict(zip(answer["metric_names"], answer["metrics"], strict=True))
        outcome = answer["reward"], terminated, truncated
        return following, TimeStep(final, *outcome, extras, metrics=metrics)

    def set_step_count(self, steps: int) -> None:
        self._worker.ask("set_step_count", steps=steps)

    def metrics(self) -> Mapping[str, float]:
        return self._log.report()

    def demonstrations(self, key: jax.Array, n: int) -> jax.Array:
        """`n` reference motions of an AMP task, laid out as its features are."""
        if not self.extras:
            raise ValueError("This task has no reference motions; use an AMP task.")
        seed, count = int(jax.random.bits(key, dtype=np.uint32)), checks.count("n", n)
        return jax.device_put(self._worker.ask("demonstrations", seed=seed, count=count)["motions"])

    def close(self) -> None:
        self._worker.close()
