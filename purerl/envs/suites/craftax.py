"""Craftax and Craftax-Classic, with a new world for each episode."""

import contextlib
import functools
import importlib
import io
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from craftax.craftax_env import make_craftax_env_from_name

from purerl.core import checks
from purerl.core.env import Env, TimeStep
from purerl.core.spaces import Box, Discrete
from purerl.envs.suites.options import check_name, check_options, fields_of

_NO_LIMIT = 2**31 - 1


def names() -> list[str]:
    return [
        f"Craftax-{game}{view}-v1" for game in ("", "Classic-") for view in ("Symbolic", "Pixels")
    ]


def from_name(name: str, options: Mapping[str, Any]) -> Env:
    """Takes the fields of the parameters."""
    check_name("Craftax", name, names())
    with jax.ensure_compile_time_eval(), contextlib.redirect_stdout(io.StringIO()):
        return from_object(make_craftax_env_from_name(name, auto_reset=False), options)


def from_object(env: Any, options: Mapping[str, Any]) -> Env:
    check_options(env.name, options, fields_of(env.default_params))
    return CraftaxEnv(env, env.default_params.replace(**options))


class CraftaxEnv(Env):
    """Its metrics are the achievements, as 0 or 1."""

    staggered_resets, render_fps = True, 8

    def __init__(self, env: Any, params: Any) -> None:
        self.max_episode_steps = checks.count("max_timesteps", params.max_timesteps)
        # Its `done` includes the time limit, which the library applies.
        self.env, self.params = env, params.replace(max_timesteps=_NO_LIMIT)
        game = "craftax_classic" if "Classic" in env.name else "craftax"
        with jax.ensure_compile_time_eval():
            self._constants = importlib.import_module(f"craftax.{game}.constants")
            self._renderer = importlib.import_module(f"craftax.{game}.renderer")
        obs = jax.eval_shape(self.reset, jax.eval_shape(jax.random.key, 0))[1]
        self.observation_space, self.action_space = Box(0, 1, obs.shape), Discrete(env.num_actions)

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        obs, state = self.env.reset_env(key, self.params)
        return state, obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        obs, state, reward, done, _ = self.env.step_env(key, state, action, self.params)
        achieved = {
            x.name.lower(): state.achievements[x.value] for x in self._constants.Achievement
        }
        return state, TimeStep(obs, reward, done, metrics=achieved)

    def render(self, state: Any) -> np.ndarray:
        return np.asarray(self._draw(state)).astype(np.uint8)

    @functools.cached_property
    def _draw(self) -> Any:
        size = self._constants.BLOCK_PIXEL_SIZE_IMG
        with contextlib.redirect_stdout(io.StringIO()):  # It reports on its cache of textures.
            return jax.jit(self._renderer.make_craftax_pixel_renderer(size))
