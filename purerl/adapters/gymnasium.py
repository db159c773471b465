"""Gymnasium's environments, through its vector API."""

import contextlib
import importlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from purerl.adapters import spaces
from purerl.core import checks
from purerl.core.env import TimeStep
from purerl.core.host_env import HostEnv
from purerl.core.rollout import RESET_ONLY
from purerl.core.space_values import as_numpy, conformed
from purerl.core.suite_options import check_options

_MODES = ("sync", "async", "vector_entry_point")


def registration(name: str) -> Any:
    if (spec := gymnasium.registry.get(name)) is None:
        return None
    make = spec.entry_point
    if isinstance(make, str):
        module, _, attribute = make.partition(":")
        with contextlib.suppress(Exception):  # Making the environment will report it.
            make = getattr(importlib.import_module(module), attribute)
    wrappers = [(wrapper.entry_point, wrapper.kwargs) for wrapper in spec.additional_wrappers]
    return make, spec.kwargs, spec.max_episode_steps, wrappers


def from_name(name: str, options: Mapping[str, Any]) -> HostEnv:
    # Gymnasium would import a module that the name gives, and the name may come from a file.
    if name not in gymnasium.registry:
        raise ValueError(
            f"Gymnasium has no environment {name!r}. {checks.suggest(name, gymnasium.registry)} "
            "If a package registers it, import that first."
        )
    arguments = dict(options)
    num_envs = checks.count("num_envs", arguments.pop("num_envs", 1))
    bounds = arguments.pop("action_bounds", None)
    mode = checks.one_of(*_MODES)("vectorization_mode", arguments.pop("vectorization_mode", "sync"))
    if mode != "vector_entry_point":
        # In the same-step mode, an environment that reuses its array loses the final observation.
        manual = {"autoreset_mode": AutoresetMode.DISABLED}
        own = checks.mapping_of(checks.anything, "{'copy': False}")
        given = own("vector_kwargs", arguments.get("vector_kwargs", {}))
        arguments["vector_kwargs"] = manual | dict(given)
    try:
        env = gymnasium.make_vec(name, num_envs, mode, **arguments)
    except Exception as error:  # Environments refuse their options in any way they like.
        raise ValueError(
            f"gymnasium/{name} cannot be made with {dict(options)}: {error!r}"
        ) from error
    return GymnasiumEnv(env, bounds)


def from_object(env: Any, options: Mapping[str, Any]) -> HostEnv:
    check_options("A finished Gymnasium environment", options, {"action_bounds": None})
    if not isinstance(env, VectorEnv):
        env = SyncVectorEnv([lambda single=env: single], autoreset_mode=AutoresetMode.DISABLED)
    return GymnasiumEnv(env, **options)


class GymnasiumEnv(HostEnv):
    """A vector environment in any auto-reset mode."""

    def __init__(self, env: VectorEnv, action_bounds: Any = None) -> None:
        self._env, self.num_envs = env, env.num_envs
        self.observation_space = spaces.observation_space(env.single_observation_space)
        self.action_space = spaces.action_space(env.single_action_space, action_bounds)
        # The attribute first: vectors of one class share their metadata, and the last one wins.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))

    def reset(self, seed: int) -> Any:
        self._ended = np.zeros(self.num_envs, bool)
        return self._copy(self._env.reset(seed=seed)[0])

    def step(self, action: Any) -> tuple[Any, TimeStep]:
        theirs = as_numpy(self.action_space, action)
        obs, reward, terminated, truncated, info = self._env.step(theirs)
        final = following = self._copy(obs)
        ended, extras = np.logical_or(terminated, truncated), {}

        if self._mode is AutoresetMode.NEXT_STEP:
            extras[RESET_ONLY], self._ended = self._ended, ended
        elif ended.any() and self._mode is AutoresetMode.DISABLED:
            following = self._copy(self._env.reset(options={"reset_mask": ended})[0])
        elif ended.any():
            final = self._copy(obs)
            for row in np.flatnonzero(ended):
                last = jax.tree.leaves(self._copy(info["final_obs"][row]))
                for batch, part in zip(jax.tree.leaves(final), last, strict=True):
                    batch[row] = part
        return following, TimeStep(final, reward, terminated, truncated, extras)

    def close(self) -> None:
        self._env.close()

    def _copy(self, obs: Any) -> Any:
        return jax.tree.map(np.array, conformed("obs", self.observation_space, obs))
