"""Gymnasium's environments, through its vector API."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from purerl.core import checks
from purerl.core.env import HostEnv, TimeStep, set_attributes
from purerl.core.rollout import RESET_ONLY
from purerl.core.spaces import as_numpy, conformed
from purerl.envs.hosts import spaces
from purerl.envs.hosts.gymnasium.values import PlainValues, VectorInfos
from purerl.envs.hosts.infos import on_cpu
from purerl.envs.suites.options import check_options, making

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
        manual = {"autoreset_mode": AutoresetMode.DISABLED}
        own = checks.mapping_of(checks.anything, "{'copy': False}")
        given = own("vector_kwargs", arguments.get("vector_kwargs", {}))
        arguments["vector_kwargs"] = manual | dict(given)
        registered = gymnasium.registry[name].kwargs.get("wrappers")
        wrappers = arguments.get("wrappers", registered) or ()
        listed = checks.sequence_of(checks.anything, "[gymnasium.wrappers.ClipAction]")
        arguments["wrappers"] = [*listed("wrappers", wrappers), PlainValues]
    with making(f"gymnasium/{name}", options):
        env = gymnasium.make_vec(name, num_envs, mode, **arguments)
    return GymnasiumEnv(env, bounds)


def from_object(env: Any, options: Mapping[str, Any]) -> HostEnv:
    check_options("A finished Gymnasium environment", options, {"action_bounds": None})
    if not isinstance(env, VectorEnv):
        plain = PlainValues(env)
        env = _Borrowing([lambda: plain], autoreset_mode=AutoresetMode.DISABLED)
    return GymnasiumEnv(env, **options)


def from_copies(envs: list[gymnasium.Env[Any, Any]], options: Mapping[str, Any]) -> HostEnv:
    check_options("A Gymnasium environment", options, {})
    makers = [functools.partial(PlainValues, env) for env in envs]
    return GymnasiumEnv(SyncVectorEnv(makers, autoreset_mode=AutoresetMode.DISABLED))


class _Borrowing(SyncVectorEnv):
    if hasattr(SyncVectorEnv, "__del__"):  # Gymnasium 1.1 would close the user's environment.

        def __del__(self) -> None:
            pass


class GymnasiumEnv(HostEnv):
    """A vector environment in any auto-reset mode."""

    def __init__(self, env: VectorEnv, action_bounds: Any = None) -> None:
        self._env, self.num_envs = env, env.num_envs
        self.observation_space = spaces.observation_space(env.single_observation_space)
        self.action_space = spaces.action_space(env.single_action_space, action_bounds)
        # The attribute first: vectors of one class share their metadata, and the last one wins.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._infos = VectorInfos(env)
        base = env.unwrapped
        rows = base.envs if isinstance(base, SyncVectorEnv) else []
        are_raw = [isinstance(x, gymnasium.Env) and not isinstance(x, PlainValues) for x in rows]
        self._plain_rows = list(map(PlainValues, rows)) if rows and all(are_raw) else None
        if getattr(env, "render_mode", None) == "rgb_array":
            self.render = lambda: np.asarray(env.render()[0])  # type: ignore[index]
            self.render_fps = env.metadata.get("render_fps", 25)

    def reset(self, seed: int | None) -> Any:
        self._ended = np.zeros(self.num_envs, bool)
        return self._copy(self._call(self._env.reset, seed=seed)[0])

    def step(self, action: Any) -> tuple[Any, TimeStep]:
        obs, *outcome, info = self._call(self._env.step, as_numpy(self.action_space, action))
        reward, terminated, truncated = map(_one_a_row, outcome)
        final = following = self._copy(obs)
        ended, extras = np.logical_or(terminated, truncated), {}
        metrics = self._infos.numbers(info, ended)

        if self._mode is AutoresetMode.NEXT_STEP:
            extras[RESET_ONLY], self._ended = self._ended, ended
        elif ended.any() and self._mode is AutoresetMode.DISABLED:
            following = self._copy(self._call(self._env.reset, options={"reset_mask": ended})[0])
        elif ended.any():
            final = self._copy(obs)
            for row in np.flatnonzero(ended):
                given = info[row]["final_obs"] if isinstance(info, list) else info["final_obs"][row]
                last = jax.tree.leaves(self._copy(given))
                for batch, part in zip(jax.tree.leaves(final), last, strict=True):
                    batch[row] = part
        return following, TimeStep(final, reward, terminated, truncated, extras, metrics=metrics)

    def set_options(self, options: Mapping[str, Any]) -> None:
        base = self._env.unwrapped
        if isinstance(base, AsyncVectorEnv):
            base.call("set_options", options)  # That of PlainValues.
            return
        for env in base.envs if isinstance(base, SyncVectorEnv) else [base]:
            set_attributes(env.unwrapped, options)

    def close(self) -> None:
        self._env.close()

    def _call(self, method: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """A user's vector is as it was afterwards."""
        base: Any = self._env.unwrapped
        with self._infos:
            if self._plain_rows is None:
                return method(*arguments, **named)
            rows, base.envs = base.envs, self._plain_rows
            try:
                return method(*arguments, **named)
            finally:
                base.envs = rows

    def _copy(self, obs: Any) -> Any:
        space = self.observation_space
        if type(obs) is np.ndarray and not isinstance(space, dict):
            return obs.copy()
        return jax.tree.map(lambda _, x: np.array(on_cpu(x)), space, conformed("obs", space, obs))


def _one_a_row(values: Any) -> np.ndarray:
    array = np.asarray(on_cpu(values))
    return array[:, 0] if array.shape[1:] == (1,) else array
