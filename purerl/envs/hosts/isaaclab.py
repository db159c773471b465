"""Launching Isaac Lab's tasks: 3.0, and the older order of 2.3."""

import contextlib
import functools
import importlib
import io
from collections.abc import Mapping
from typing import Any

import gymnasium

from purerl.core import checks
from purerl.core.env import HostEnv
from purerl.envs.hosts import spaces
from purerl.envs.hosts.isaac_app import App, flush_output
from purerl.envs.hosts.launching import change_task, chosen_device, require, share_gpu
from purerl.envs.suites.options import check_options, keywords

_INSTALL = (
    "install Isaac Lab 3.0 in this environment, as isaac-sim.github.io/IsaacLab describes. "
    "It needs Python 3.12."
)
_RSL_RL = "rsl_rl_cfg_entry_point"


def from_name(name: str, options: Mapping[str, Any]) -> HostEnv:
    check_options(f"isaaclab/{name}", options, keywords(_launch, skip=1))
    return _launch(name, **options)


def from_object(env: Any, options: Mapping[str, Any]) -> HostEnv:
    takes = {"action_bounds": None, "stagger_episodes": False, "world_state": False}
    check_options("A launched environment", options, takes)
    return _lab_env(env, **options)


def tuned_settings(name: str) -> dict[str, Any]:
    """Those that the task registers for rsl_rl, and its `num_envs`."""
    require("isaaclab_tasks", "Isaac Lab's tasks", _INSTALL)
    entries = gymnasium.registry[task := _registered(name)].kwargs
    if _RSL_RL not in entries:
        others = [x.removesuffix("_cfg_entry_point") for x in entries if x.endswith("_entry_point")]
        others = [x for x in others if x != "env"] or ["no library"]
        raise ValueError(f"{task} has no settings for rsl_rl's PPO, but for {', '.join(others)}.")
    utils, presets = (importlib.import_module(f"isaaclab_tasks.utils{x}") for x in ("", ".hydra"))
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # It prints what it reads.
            agent = presets.resolve_presets(utils.load_cfg_from_registry(task, _RSL_RL))
            num_envs = utils.parse_env_cfg(task, device="cpu").scene.num_envs
    except ImportError as error:
        remedy = "install that module. rsl_rl and tensordict come with rsl-rl-lib"
        raise ValueError(
            f"The settings of {task} cannot be imported ({error}); {remedy}."
        ) from None
    return agent.to_dict() | {"num_envs": num_envs}


def _launch(
    task: str,
    num_envs: int = 1,
    device: str | None = None,
    headless: bool = True,
    seed: int = 0,
    action_bounds: Any = None,
    final_obs: bool | None = None,
    physics: str | None = None,
    task_config: Mapping[str, Any] | None = None,
    stagger_episodes: bool = False,
    world_state: bool = False,
) -> HostEnv:
    num_envs, seed = checks.count("num_envs", num_envs), checks.whole(0)("seed", seed)
    checks.optional(lambda _, bounds: spaces.check_bounds(bounds))("action_bounds", action_bounds)
    final_obs = checks.optional(checks.flag)("final_obs", final_obs)
    if physics is not None and not str(physics).isidentifier():
        raise ValueError(f"physics is {physics!r}; use a name such as 'newton_mjwarp'.")
    app = require("isaaclab.app", "Isaac Lab", _INSTALL)
    device, is_version_3 = chosen_device(device), hasattr(app, "launch_simulation")
    if physics is not None and not is_version_3:
        raise ValueError(f"physics is {physics!r}, and Isaac Lab 2 has only PhysX; leave it out.")
    share_gpu(device)

    with contextlib.ExitStack() as launched:
        if not is_version_3:  # Its tasks cannot be imported until the app runs.
            running = app.AppLauncher({"headless": headless, "device": device}).app
            launched.push(functools.partial(_close_unless_failed, running))
        require("isaaclab_tasks", "Isaac Lab's tasks", _INSTALL)
        task = _registered(task)
        overrides = {} if physics is None else {"overrides": [f"physics={physics}"]}
        cfg = importlib.import_module("isaaclab_tasks.utils").parse_env_cfg(
            task, device=device, num_envs=num_envs, **overrides
        )
        cfg.seed = seed
        if hasattr(cfg, "compute_final_obs"):
            # Observing twice would shift an AMP task's history twice.
            is_amp = hasattr(cfg, "amp_observation_space")
            cfg.compute_final_obs = final_obs is not False and not is_amp
        change_task(cfg, task_config or {})
        if is_version_3:
            window = {} if headless else {"visualizer": ["kit"]}
            launched.enter_context(app.launch_simulation(cfg, {"device": device} | window))
        launched.callback(flush_output)

        env = gymnasium.make(task, cfg=cfg, disable_env_checker=True)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(env.close)
            adapter = _lab_env(
                env,
                action_bounds=action_bounds,
                stagger_episodes=stagger_episodes,
                world_state=world_state,
            )
            # The first reset can differ: 3.0 has no velocity limits yet, and clamps to zero.
            adapter.reset(seed)
            if final_obs is None:
                adapter.observe_twice_only_if_harmless()
            on_failure.pop_all()
        adapter.app = App(launched.pop_all())
        return adapter


def _lab_env(env: Any, world_state: bool = False, **options: Any) -> Any:
    # They import torch, which comes with Isaac Lab.
    from purerl.envs.hosts.lab_env import LabEnv
    from purerl.envs.hosts.lab_team import LabTeam

    if hasattr(env.unwrapped, "possible_agents"):
        return LabTeam(env, world_state=world_state, **options)
    if world_state:
        raise ValueError("world_state is True, and the task has one agent; leave it out.")
    return LabEnv(env, **options)


def _close_unless_failed(app: Any, error_type: Any, *_: Any) -> None:
    """2.3 would end the process with status 0, and before Python has shown the error."""
    if error_type is None:
        app.close()


def _registered(task: str) -> str:
    """3.0 has dropped the "-v0" of most ids, moved some to "IsaacContrib", and joined words."""

    def bare(id: str) -> str:
        return id.removesuffix("-v0").replace("IsaacContrib", "Isaac").replace("-", "")

    tasks = [id for id, spec in gymnasium.registry.items() if "env_cfg_entry_point" in spec.kwargs]
    if task in tasks:
        return task
    renamed = [id for id in tasks if bare(id) == bare(task)] if task.endswith("-v0") else []
    if len(renamed) != 1:
        raise ValueError(f"Isaac Lab has no task {task!r}. {checks.suggest(task, tasks)}")
    return renamed[0]
