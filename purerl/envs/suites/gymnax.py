"""gymnax environments, stepped beneath their own auto-reset."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnax
import jax
import numpy as np
from gymnax.environments import environment, spaces

from purerl.core import checks
from purerl.core.env import Env, TimeStep
from purerl.core.spaces import Box, Discrete
from purerl.envs.suites.gymnax_pictures import painter
from purerl.envs.suites.options import check_name, check_options, fields_of, keywords


def names() -> list[str]:
    return list(gymnax.registered_envs)


def registration(name: str) -> Any:
    return gymnax.registration._registry.get(name)


def from_name(name: str, options: Mapping[str, Any]) -> Env:
    """An option goes to the constructor if that takes it, and otherwise into the parameters."""
    check_name("gymnax", name, names())
    factory = gymnax.registration._registry[name]
    takes = keywords(factory)
    arguments = {key: value for key, value in options.items() if key in takes}
    for key, value in arguments.items():
        if type(takes[key]) is int:
            arguments[key] = checks.whole(0)(f"gymnax/{name}'s option {key}", value)
    with jax.ensure_compile_time_eval():
        env, params = gymnax.make(name, **arguments)
    check_options(f"gymnax/{name}", options, takes | fields_of(params))
    changes = {key: value for key, value in options.items() if key not in takes}
    return GymnaxEnv(env, dataclasses.replace(params, **changes))


def from_object(source: Any, options: Mapping[str, Any]) -> Env:
    """`source` is an environment, or the pair that `gymnax.make` returns."""
    with jax.ensure_compile_time_eval():
        env, params = source if isinstance(source, tuple) else (source, source.default_params)
    if not isinstance(env, environment.Environment):
        raise ValueError(
            f"env is a {type(env).__name__}, a gymnax wrapper, which hides the end of each episode "
            "behind a reset; pass the bare environment, and wrap it with a purerl.Wrapper."
        )
    check_options(env.name, options, fields_of(params))
    return GymnaxEnv(env, dataclasses.replace(params, **options))


class GymnaxEnv(Env):
    def __init__(self, env: environment.Environment, params: Any) -> None:
        self.env, self.params = env, params
        self.max_episode_steps = checks.count("max_steps_in_episode", params.max_steps_in_episode)
        # The declared dtypes are not always the real ones.
        obs = jax.eval_shape(lambda: env.reset_env(jax.random.key(0), params)[0])
        with jax.ensure_compile_time_eval():
            self.observation_space = _observation_space(env.observation_space(params), obs)
            self.action_space = _action_space(env.name, env.action_space(params))
        if (paint := painter(env)) is not None:
            self.render = partial(paint, params=params)
            self.render_fps = 50 if env.name == "CartPole-v1" else 15

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        obs, state = self.env.reset_env(key, self.params)
        return state, obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        obs, state, reward, terminated, info = self.env.step_env(key, state, action, self.params)
        extras = {name: value for name, value in info.items() if name != "discount"}
        # The usual rule is the time limit, which the library applies and a wrapper may change.
        has_own_rule = type(self.env).is_truncated is not environment.Environment.is_truncated
        truncated = has_own_rule and self.env.is_truncated(state, self.params)
        return state, TimeStep(obs, reward, terminated, truncated, extras)


def _observation_space(space: Any, obs: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: _observation_space(part, obs[name]) for name, part in space.spaces.items()}
    if isinstance(space, spaces.Discrete):
        return Discrete(space.n)
    if not isinstance(space, spaces.Box):
        raise ValueError(f"The observation space is {space!r}; use a Box, a Discrete or a Dict.")
    dtype = np.float32 if np.issubdtype(obs.dtype, np.floating) else obs.dtype
    low, high = space.low, space.high
    if checks.is_traced((low, high)) or not np.all(np.asarray(low) <= np.asarray(high)):
        low, high = -np.inf, np.inf  # Nothing depends on an observation's bounds.
    return Box(low, high, obs.shape, dtype)


def _action_space(env_name: str, space: Any) -> Box | Discrete:
    if isinstance(space, spaces.Discrete):
        return Discrete(space.n)
    if not isinstance(space, spaces.Box):
        raise ValueError(f"{env_name}'s action space is {space!r}; use a Box or a Discrete.")
    low, high = checks.concrete(
        f"An option that bounds {env_name}'s actions", (space.low, space.high)
    )
    return Box(low, high, space.shape)
