"""PettingZoo's parallel environments as teams, stepped one after another."""

import importlib
import importlib.util
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import pettingzoo

from purerl.core import checks
from purerl.core.env import HostEnv, TimeStep, set_attributes
from purerl.core.spaces import MASK, as_numpy, conformed, stand_in
from purerl.envs.hosts import spaces
from purerl.envs.hosts.infos import as_columns, numbers_of
from purerl.envs.roster import WORLD_STATE, Roster
from purerl.envs.suites.options import check_name, check_options, making

_MPE = "mpe2"  # The particle tasks have moved to a package of their own.


def registration(name: str) -> Any:
    return pettingzoo.parallel_registry.get(name)


def from_name(name: str, options: Mapping[str, Any]) -> HostEnv:
    """Takes `world_state`, and the constructor's arguments."""
    check_name("PettingZoo", name, [*pettingzoo.parallel_registry, *_particle_tasks()])
    arguments = dict(options)
    num_envs = checks.count("num_envs", arguments.pop("num_envs", 1))
    world_state = arguments.pop(WORLD_STATE, False)
    with making(f"pettingzoo/{name}", options):
        envs = [_maker(name)(**arguments) for _ in range(num_envs)]
    return ZooEnv(envs, world_state)


def from_object(env: Any, options: Mapping[str, Any]) -> HostEnv:
    return from_copies([env], options)


def from_copies(envs: list[Any], options: Mapping[str, Any]) -> HostEnv:
    check_options("A finished PettingZoo environment", options, {WORLD_STATE: False})
    return ZooEnv(envs, options.get(WORLD_STATE, False))


def _particle_tasks() -> list[str]:
    found = importlib.util.find_spec(_MPE)
    modules = pkgutil.iter_modules(found.submodule_search_locations) if found else ()
    return [f"{_MPE}/{x.name}" for x in modules if x.name.rpartition("_v")[2].isdecimal()]


def _maker(name: str) -> Callable[..., Any]:
    if name in pettingzoo.parallel_registry:
        return lambda **arguments: pettingzoo.make("parallel", name, **arguments)
    return importlib.import_module(name.replace("/", ".")).parallel_env


class ZooEnv(HostEnv):
    """An episode ends when no agent is left. One that is absent sees zeros and earns nothing."""

    def __init__(self, envs: list[Any], world_state: Any) -> None:
        self._envs, self.num_envs, first = envs, len(envs), envs[0]
        if not isinstance(first, pettingzoo.ParallelEnv):
            raise ValueError(
                f"env is a {type(first).__name__}, whose agents take turns; use its parallel_env."
            )
        agents = first.possible_agents
        self._declared = {x: spaces.observation_space(first.observation_space(x)) for x in agents}
        self._actions = {x: spaces.action_space(first.action_space(x)) for x in agents}
        self._has_state = checks.flag(WORLD_STATE, world_state) and hasattr(first, "state_space")
        self._roster = Roster(
            {agent: _without_mask(space) for agent, space in self._declared.items()},
            self._actions,
            has_masks=True,  # One may come in an info, of which nothing is known before a reset.
            has_deaths=True,
            world_state=spaces.observation_space(first.state_space)
            if self._has_state
            else world_state,
        )
        self._roster.declare(self)
        if getattr(first, "render_mode", None) == "rgb_array":
            self.render, self.render_fps = first.render, first.metadata.get("render_fps", 15)

    def reset(self, seed: int) -> Any:
        return _stacked([self._begin(env, seed + row) for row, env in enumerate(self._envs)])

    def step(self, action: Any) -> tuple[Any, TimeStep]:
        actions, rows, told = self._roster.actions(jax.device_get(action)), [], []
        for row, env in enumerate(self._envs):
            own = {x: jax.tree.map(lambda x, row=row: x[row], actions[x]) for x in env.agents}
            obs, rewards, terminations, truncations, infos = env.step(
                {agent: as_numpy(self._actions[agent], x) for agent, x in own.items()}
            )
            cut = [x for x in truncations if truncations[x] and not terminations.get(x)]
            is_over = not env.agents
            final = self._observe(env, obs, infos, cut if is_over else env.agents)
            reward = np.array([rewards.get(agent, 0) for agent in self._roster.agents], np.float32)
            following = self._begin(env, None) if is_over else final
            rows.append((following, final, reward, is_over and not cut, is_over and bool(cut)))
            told.append(numbers_of(infos))
        following, *outcome = _stacked(rows)
        metrics = as_columns(enumerate(told), self.num_envs)
        return following, TimeStep(*outcome).replace(metrics=metrics)

    def set_options(self, options: Mapping[str, Any]) -> None:
        for env in self._envs:
            set_attributes(env.unwrapped, options)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _begin(self, env: Any, seed: int | None) -> Any:
        obs, infos = env.reset(seed=seed)
        return self._observe(env, obs, infos, env.agents)

    def _observe(self, env: Any, obs: Any, infos: Any, living: Any) -> Any:
        seen, masks = {}, {}
        for agent, space in self._declared.items():
            given = stand_in(space)
            if agent in obs:
                given = conformed(f"{agent}'s obs", space, obs[agent])
            given = jax.tree.map(lambda part, x: np.array(x, part.dtype), space, given)
            source = given if isinstance(given, dict) and MASK in given else infos.get(agent, {})
            allowed = source.get(MASK, np.ones(getattr(self._actions[agent], "n", 1)))
            seen[agent], masks[agent] = _without_mask(given), np.asarray(allowed)
        alive = np.array([agent in living for agent in self._declared])
        state = np.asarray(env.state()) if self._has_state else None
        return self._roster.observation(seen, masks, alive, state)


def _without_mask(obs: Any) -> Any:
    return {name: x for name, x in obs.items() if name != MASK} if isinstance(obs, dict) else obs


def _stacked(rows: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.stack(parts), *rows)
