"""EnvPool's tasks, which step in C++ threads."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import envpool
import jax
import numpy as np

from purerl.core import checks
from purerl.core.env import HostEnv, TimeStep
from purerl.core.spaces import Box, Space, is_float
from purerl.envs.hosts.gymnasium import GymnasiumEnv
from purerl.envs.hosts.gymnasium.atari import Arcade
from purerl.envs.suites.options import check_name, check_options, making

_BOOKKEEPING = "env_id", "players/env_id", "elapsed_step"
_HIDDEN = "batch_size", "seed", "env_seed", "max_num_players", "base_path"


def from_name(name: str, options: Mapping[str, Any]) -> HostEnv:
    """Takes `action_bounds`, `render_mode` and the entries of the task's config."""
    check_name("EnvPool", name, envpool.list_all_envs())
    with making(f"envpool/{name}", options):
        config = envpool.make_spec(name).config._asdict()
    if config["max_num_players"] > 1:
        raise ValueError(f"envpool/{name} has several players; use a task with one.")
    takes = {option: x for option, x in config.items() if option not in _HIDDEN}
    check_options(f"envpool/{name}", options, takes | {"action_bounds": None, "render_mode": None})
    arguments = {**options, "num_envs": checks.count("num_envs", options.get("num_envs", 1))}
    bounds, is_atari = arguments.pop("action_bounds", None), "zero_discount_on_life_loss" in config
    learning = [arguments.pop(x, True) for x in ("reward_clip", "episodic_life") if is_atari]
    with making(f"envpool/{name}", options):
        pool = Pool(partial(envpool.make, name, "gymnasium", **arguments), bounds)
    if not is_atari:
        return pool
    game = Arcade(pool, *learning)
    game.stacks_frames = arguments.get("gray_scale", True)  # Colours share the frames' axis.
    return game


def _with_true_low(part: Space) -> Space:
    """For no lower bound, its DM Control tasks declare the smallest float above 0."""
    if isinstance(part, Box) and is_float(part) and (part.low == np.finfo(part.dtype).tiny).all():
        return Box(-np.inf, part.high, part.shape, part.dtype)
    return part


class Pool(GymnasiumEnv):
    """A pool takes its seed only as it is made, so each reset makes another."""

    def __init__(self, make: Callable[..., Any], action_bounds: Any, seed: int = 0) -> None:
        self._make, self._bounds = make, action_bounds
        with warnings.catch_warnings(action="ignore"):  # Gymnasium's, about the pool's own spaces.
            super().__init__(make(seed=seed), action_bounds)
        self.observation_space = jax.tree.map(_with_true_low, self.observation_space)

    def reset(self, seed: Any) -> Any:
        self.close()
        Pool.__init__(self, self._make, self._bounds, seed % 2**30)
        return super().reset(None)

    def step(self, action: Any) -> tuple[Any, TimeStep]:
        obs, step = super().step(action)
        metrics = {name: x for name, x in step.metrics.items() if name not in _BOOKKEEPING}
        return obs, step.replace(metrics=metrics)
