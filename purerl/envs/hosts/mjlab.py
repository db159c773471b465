"""Launching mjlab's tasks."""

import dataclasses
import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from purerl.core import checks
from purerl.core.env import HostEnv
from purerl.envs.hosts import spaces
from purerl.envs.hosts.isaaclab import from_object
from purerl.envs.hosts.launching import change_task, chosen_device, require, share_gpu
from purerl.envs.suites.options import check_options, keywords

_INSTALL = 'install it with `pip install mjlab "mujoco-mjx~=3.11.0"`.'
_USUAL_ENVS = 4096  # Its tasks leave the number to the command line, where its guide gives this.


def from_name(name: str, options: Mapping[str, Any]) -> HostEnv:
    check_options(f"mjlab/{name}", options, keywords(_launch, skip=1))
    return _launch(name, **options)


def tuned_settings(name: str) -> dict[str, Any]:
    """Those that the task registers for rsl_rl, and its `num_envs`."""
    registry = _registry_with(name)
    own = registry.load_env_cfg(name).scene.num_envs
    return dataclasses.asdict(registry.load_rl_cfg(name)) | {
        "num_envs": own if own > 1 else _USUAL_ENVS
    }


def _registry_with(task: str) -> ModuleType:
    require("mjlab.tasks", "mjlab", _INSTALL)
    registry = importlib.import_module("mjlab.tasks.registry")
    if task not in (tasks := registry.list_tasks()):
        raise ValueError(f"mjlab has no task {task!r}. {checks.suggest(task, tasks)}")
    return registry


def _launch(
    task: str,
    num_envs: int = 1,
    device: str | None = None,
    seed: int = 0,
    action_bounds: Any = None,
    task_config: Mapping[str, Any] | None = None,
    stagger_episodes: bool = False,
) -> HostEnv:
    num_envs, seed = checks.count("num_envs", num_envs), checks.whole(0)("seed", seed)
    checks.optional(lambda _, bounds: spaces.check_bounds(bounds))("action_bounds", action_bounds)
    cfg = _registry_with(task).load_env_cfg(task)
    cfg.scene.num_envs, cfg.seed = num_envs, seed
    cfg.auto_reset = False  # Its own would lose the final observations.
    change_task(cfg, task_config or {})
    share_gpu(device := chosen_device(device))
    env = importlib.import_module("mjlab.envs").ManagerBasedRlEnv(cfg, device=device)
    return from_object(env, {"action_bounds": action_bounds, "stagger_episodes": stagger_episodes})
