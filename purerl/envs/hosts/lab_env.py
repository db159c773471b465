"""Stepping an environment with Isaac Lab's contract, which mjlab shares."""

import collections
import types
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import torch

from purerl.core import checks
from purerl.core.env import HostEnv, TimeStep
from purerl.core.rollout import NO_REPLAY
from purerl.core.spaces import entries
from purerl.envs.hosts import spaces
from purerl.envs.hosts.dlpack import from_torch, to_torch
from purerl.envs.hosts.infos import AMP_OBS, TaskLog, columns_of, motion_extras, motion_spec
from purerl.envs.hosts.isaac_app import App
from purerl.envs.hosts.launching import change_task, share_gpu

_CLOSED = "env has been closed; launch another."
_NOT_METRICS = {AMP_OBS, "final_obs", "log", "observations", "time_outs"}


# The simulation has timestamps and caches, which no second look in one step moves.
_OF_THE_SIMULATION = {"assets", "scene", "sensors", "sim"}
_MANAGERS = {f"{x}s": f"{x}_manager" for x in ("command", "event", "reward", "termination")}
_ENGINES = {"carb", "mujoco", "mujoco_warp", "newton", "omni", "pxr", "warp"}
_WITHOUT_STATE = type, types.ModuleType, types.FunctionType

Held = dict[tuple[Any, ...], Any]


class LabEnv(HostEnv):
    """A launched task.

    Attributes:
        task: The simulator's own environment, unwrapped.
        app: What must be closed after it.
    """

    def __init__(self, env: Any, action_bounds: Any = None, stagger_episodes: bool = False) -> None:
        self._staggers = checks.flag("stagger_episodes", stagger_episodes)
        self._env, self.task = env, env.unwrapped
        self.app: App | None = None
        task = self.task
        if task.single_action_space is None:
            raise ValueError(_CLOSED)
        share_gpu(task.device)

        self.num_envs = task.num_envs
        groups: Any = spaces.observation_space(task.single_observation_space)
        self.observation_space = self._groups = groups
        self._actions = spaces.action_space(task.single_action_space, action_bounds)
        self.action_space = self._actions
        if actor := next((x for x in ("policy", "actor") if x in groups), None):
            critic = "critic" if "critic" in groups else actor
            self.obs_groups = {"actor": actor, "critic": critic}
        if hasattr(task, "amp_observation_space"):
            self.extras = motion_spec(task.amp_observation_space.shape)
        self._log, self._has_warned, self._is_closed = TaskLog(), False, False
        self._obs: Any = None
        self._is_watching = False

    @torch.no_grad()
    def reset(self, seed: int) -> Any:
        if self._is_closed:
            raise ValueError(_CLOSED)
        obs, extras = self._env.reset(seed=seed)
        self._log.skip(extras.get("log"))  # It is of episodes that were cut short.
        if self._staggers:  # Otherwise all environments would reach their time limits together.
            clocks = self.task.episode_length_buf
            clocks[:] = torch.randint_like(clocks, int(self.task.max_episode_length))
        self._obs = self._copy(obs)
        return self._obs

    @torch.no_grad()
    def step(self, action: Any) -> tuple[Any, TimeStep]:
        # These tasks take the parts of a Dict or a Tuple side by side.
        parts = [to_torch(x, self.task.device) for x in _in_order(self._actions, action)]
        parts = [x.reshape(self.num_envs, -1) for x in parts]
        tensor = parts[0] if len(parts) == 1 else torch.cat([x.float() for x in parts], 1)
        obs, reward, terminated, truncated, extras = self._env.step(tensor)
        ended = terminated | truncated
        if getattr(self.task.cfg, "is_finite_horizon", False):
            terminated = ended
        truncated = ended & ~terminated
        self._log.add(extras.get("log"))
        told = {name: x for name, x in extras.items() if name not in _NOT_METRICS}
        metrics = columns_of(told, self.num_envs)

        outcome = from_torch(reward), from_torch(terminated), from_torch(truncated)
        marks = (
            motion_extras(from_torch(extras[AMP_OBS]), from_torch(~ended)) if self.extras else {}
        )
        if (exact := self._around_resets(obs, ended, extras)) is not None:
            final, following = exact
        else:
            following = self._copy(obs)
            final = self._where(ended, self._as_tensors(self._obs), obs)
            marks[NO_REPLAY] = outcome[2]
            self._warn_once(truncated)
        self._obs = following
        return following, TimeStep(final, *outcome, marks, metrics=metrics)

    def metrics(self) -> Mapping[str, float]:
        return self._log.report()

    def set_step_count(self, steps: int) -> None:
        if hasattr(self.task, "common_step_counter"):
            if steps and self._obs is None:
                self.reset(0)  # A terrain's curriculum knows the first reset by a count of 0.
            self.task.common_step_counter = steps

    def set_options(self, options: Mapping[str, Any]) -> None:
        for name, value in options.items():
            option, _, path = name.partition(".")
            section, _, rest = path.partition(".")
            # A manager works on its own copy of its section.
            manager = getattr(self.task, _MANAGERS.get(section, ""), None)
            is_copied = rest and hasattr(self.task, "reward_manager") and manager is None
            if option != "task_config" or not path or is_copied or section in _OF_THE_SIMULATION:
                raise ValueError(
                    f"schedules has 'env_options.{name}', which is read only at the launch; "
                    f"schedule an entry of task_config, in {', '.join(_MANAGERS)} or at its top."
                )
            change_task(self.task.cfg, {path: value})
            if manager is not None:
                change_task(manager.cfg, {rest: value} if rest else value, f"{option}.{section}")

    def zero_episode_clocks(self) -> None:
        if hasattr(self.task, "episode_length_buf"):
            self.task.episode_length_buf[:] = 0

    def observe_twice_only_if_harmless(self) -> None:
        """Turns `compute_final_obs` off if observing keeps state. Call it between two resets."""
        cfg = self.task.cfg
        if getattr(cfg, "compute_final_obs", False):
            cfg.compute_final_obs = not keeps_state(self.task)
            # A Direct task may keep state out of that check's sight, as in a Warp array.
            is_noisy = getattr(cfg, "observation_noise_model", None)
            self._is_watching = not (is_noisy or hasattr(self.task, "observation_manager"))

    def demonstrations(self, key: jax.Array, n: int) -> jax.Array:
        """`n` reference motions of an AMP task, laid out as its features are."""
        if not self.extras:
            raise ValueError("This task has no reference motions; use an AMP task.")
        # The task draws from NumPy's global generator.
        before = np.random.get_state()
        np.random.seed(np.asarray(jax.random.key_data(key)))
        try:
            return jax.device_put(from_torch(self.task.collect_reference_motions(n)))
        finally:
            np.random.set_state(before)

    def close(self) -> None:
        self._is_closed = True
        try:
            self._env.close()
        finally:
            if self.app:
                self.app.close()

    def _around_resets(self, obs: Any, ended: torch.Tensor, extras: Any) -> tuple[Any, Any] | None:
        """The observations before and after this step's resets, if the task gives both."""
        if not getattr(self.task.cfg, "auto_reset", True):
            final = self._copy(obs)
            if not len(rows := ended.nonzero().squeeze(-1)):
                return final, final
            fresh, extras = self._env.reset(env_ids=rows)
            self._log.add(extras.get("log"))
            return final, self._where(ended, fresh, self._as_tensors(final))
        if not getattr(self.task.cfg, "compute_final_obs", False) or "final_obs" not in extras:
            return None
        # It has every row, and is stale but for those that have just ended.
        final, following = self._where(ended, extras["final_obs"], obs), self._copy(obs)
        if self._is_watching and ended.any() and not ended.all():
            self._is_watching = False
            first_look = self._where(~ended, extras["final_obs"], obs)
            if not jax.tree.all(jax.tree.map(np.array_equal, first_look, following)):
                self.task.cfg.compute_final_obs = False
                return self._copy(extras["final_obs"]), first_look
        return final, following

    def _warn_once(self, truncated: torch.Tensor) -> None:
        if not self._has_warned and truncated.any():
            self._has_warned = True
            warnings.warn(
                "This task gives no final observation at a time limit, so on-policy agents "
                "bootstrap from the one before it, and off-policy agents leave that step out. "
                "Isaac Lab 3.0 gives it with cfg.compute_final_obs, which suits only a task whose "
                "observing keeps no state, and mjlab with cfg.auto_reset off.",
                stacklevel=1,
            )

    def _copy(self, obs: Any) -> Any:
        return _by_entry(from_torch, self._groups, obs)

    def _as_tensors(self, obs: Any) -> Any:
        return _by_entry(lambda x: to_torch(x, self.task.device), self._groups, obs)

    def _where(self, rows: torch.Tensor, chosen: Any, otherwise: Any) -> Any:
        def choose(x: torch.Tensor, y: torch.Tensor) -> Any:
            return from_torch(torch.where(rows.reshape(-1, *[1] * (y.ndim - 1)), x, y))

        return _by_entry(choose, self._groups, chosen, otherwise)


def _in_order(space: Any, action: Any) -> list[Any]:
    """That of the space, where JAX would sort the names."""
    if not isinstance(space, dict | tuple):
        return [action]
    parts = entries(action)
    return [x for name, part in entries(space).items() for x in _in_order(part, parts[name])]


def _by_entry(function: Any, space: Any, *trees: Any) -> Any:
    """Only for the entries that the space declares."""
    if not isinstance(space, dict):
        return function(*trees)
    parts = [entries(tree) for tree in trees]
    return {name: _by_entry(function, space[name], *(x[name] for x in parts)) for name in space}


@torch.no_grad()
def keeps_state(task: Any) -> bool:
    """As a frame stack, a filter or a counter does. Call it after a reset, and reset again.

    What one look writes is disturbed. If the next look repairs it all, none of it was state.
    """
    manager = getattr(task, "observation_manager", None)
    observe = manager.compute if manager else getattr(task, "_get_observations", None)
    if observe is None:
        return False
    before = _after_a_look(task, observe)
    versions = {path: (id(x), x._version) for path, x in before.items() if torch.is_tensor(x)}
    held = _after_a_look(task, observe)
    written = {
        id(x): x
        for path, x in held.items()
        if torch.is_tensor(x) and (id(x), x._version) != versions.get(path)
    }
    copies = {key: x.clone() for key, x in written.items()}
    try:
        for key, x in written.items():
            x.copy_(~copies[key] if x.dtype == torch.bool else copies[key] + 1)
        after = _after_a_look(task, observe)
        return after.keys() != held.keys() or not all(
            _are_equal(after[path], copies.get(id(x), x)) for path, x in held.items()
        )
    except RuntimeError:  # A tensor that cannot be written, so nothing is known.
        return True
    finally:
        for key, x in written.items():
            if not _are_equal(x, copies[key]):
                x.copy_(copies[key])


def _after_a_look(task: Any, observe: Callable[[], Any]) -> Held:
    """The tensors and numbers in the observation and in the task, by path."""
    torch.manual_seed(0)  # For the same noise each time.
    np.random.seed(0)
    held: Held = {}
    seen = {}
    waiting: Any = collections.deque([(("obs",), observe()), (("task",), task)])
    while waiting:
        path, value = waiting.popleft()
        if torch.is_tensor(value) or isinstance(value, int | float):
            held[path] = value
        elif isinstance(value, np.ndarray):
            held[path] = hash(value.tobytes())
        elif id(value) not in seen:
            seen[id(value)] = value
            waiting += [((*path, name), part) for name, part in _entries(value)]
    return held


def _entries(value: Any) -> Any:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple | collections.deque):
        return enumerate(value)
    package, _, within = type(value).__module__.partition(".")
    is_simulation = package.startswith("isaaclab") and within.split(".")[0] in _OF_THE_SIMULATION
    if is_simulation or package in _ENGINES or isinstance(value, _WITHOUT_STATE):
        return ()
    return getattr(value, "__dict__", {}).items()


def _are_equal(x: Any, y: Any) -> bool:
    if not (torch.is_tensor(x) and torch.is_tensor(y)):
        return type(x) is type(y) and repr(x) == repr(y)
    return x is y or (x.shape == y.shape and bool(((x == y) | ((x != x) & (y != y))).all()))
