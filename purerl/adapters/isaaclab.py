"""Launching Isaac Lab's tasks: 3.0, and 2.3 as far as it goes."""

import contextlib
import importlib
from collections.abc import Mapping
from typing import Any

import gymnasium

from purerl.adapters import spaces
from purerl.adapters.gpu_memory import share_gpu
from purerl.adapters.launching import change_task, chosen_device, require
from purerl.core import checks
from purerl.core.host_env import HostEnv
from purerl.core.suite_options import check_options, keywords

_INSTALL = (
    "install Isaac Lab 3.0 in this environment, as isaac-sim.github.io/IsaacLab describes. "
    "It needs Python 3.12."
)


def from_name(name: str, options: Mapping[str, Any]) -> HostEnv:
    check_options(f"isaaclab/{name}", options, keywords(_launch, skip=1))
    return _launch(name, **options)


def from_object(env: Any, options: Mapping[str, Any]) -> HostEnv:
    check_options("A launched environment", options, {"action_bounds": None})
    return _lab_env(env, **options)


def _launch(
    task: str,
    num_envs: int = 1,
    device: str | None = None,
    headless: bool = True,
    seed: int = 0,
    action_bounds: Any = None,
    final_obs: bool = True,
    physics: str | None = None,
    task_config: Mapping[str, Any] | None = None,
) -> HostEnv:
    num_envs, seed = checks.count("num_envs", num_envs), checks.whole(0)("seed", seed)
    checks.optional(lambda _, bounds: spaces.check_bounds(bounds))("action_bounds", action_bounds)
    if physics is not None and not str(physics).isidentifier():
        raise ValueError(f"physics is {physics!r}; use a name such as 'newton_mjwarp'.")
    app = require("isaaclab.app", "Isaac Lab", _INSTALL)
    device, is_version_3 = chosen_device(device), hasattr(app, "launch_simulation")
    if physics is not None and not is_version_3:
        raise ValueError(f"physics is {physics!r}, and Isaac Lab 2 has only PhysX; leave it out.")
    share_gpu(device)

    with contextlib.ExitStack() as launched:
        if not is_version_3:  # Its tasks cannot be imported until the app runs.
            launched.callback(app.AppLauncher({"headless": headless, "device": device}).app.close)
        require("isaaclab_tasks", "Isaac Lab's tasks", _INSTALL)
        _check_registered(task)
        overrides = {} if physics is None else {"overrides": [f"physics={physics}"]}
        cfg = importlib.import_module("isaaclab_tasks.utils").parse_env_cfg(
            task, device=device, num_envs=num_envs, **overrides
        )
        cfg.seed = seed
        if hasattr(cfg, "compute_final_obs"):
            # Observing twice would shift an AMP task's history twice.
            cfg.compute_final_obs = final_obs and not hasattr(cfg, "amp_observation_space")
        change_task(cfg, task_config or {})
        if is_version_3:
            window = {} if headless else {"visualizer": ["kit"]}
            launched.enter_context(app.launch_simulation(cfg, {"device": device} | window))

        env = gymnasium.make(task, cfg=cfg, disable_env_checker=True)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(env.close)
            adapter = _lab_env(env, action_bounds)
            # The first reset can differ: 3.0 has no velocity limits yet, and clamps to zero.
            adapter.reset(seed)
            on_failure.pop_all()
        adapter.launched = launched.pop_all()
        return adapter


def _lab_env(env: Any, action_bounds: Any = None) -> Any:
    from purerl.adapters.lab_env import LabEnv  # It imports torch, which comes with Isaac Lab.

    return LabEnv(env, action_bounds)


def _check_registered(task: str) -> None:
    tasks = [id for id, spec in gymnasium.registry.items() if "env_cfg_entry_point" in spec.kwargs]
    if task not in tasks:
        raise ValueError(f"Isaac Lab has no task {task!r}. {checks.suggest(task, tasks)}")
