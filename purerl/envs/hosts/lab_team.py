"""Isaac Lab's multi-agent tasks as teams, stepped by the adapter of its other tasks."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import torch

from purerl.core import checks
from purerl.core.env import TimeStep
from purerl.envs.hosts import spaces
from purerl.envs.hosts.lab_env import LabEnv
from purerl.envs.roster import WORLD_STATE, Roster


class LabTeam(LabEnv):
    """Its tasks reset only when all agents are done, and until then all act."""

    def __init__(
        self,
        env: Any,
        action_bounds: Any = None,
        stagger_episodes: bool = False,
        world_state: bool = False,
    ) -> None:
        task = env.unwrapped
        # Any other state is the observations side by side, which are known at a time limit too.
        is_derived = isinstance(task.cfg.state_space, int) and task.cfg.state_space < 0
        has_own = (
            checks.flag(WORLD_STATE, world_state) and bool(task.cfg.state_space) and not is_derived
        )
        super().__init__(_AsOneAgent(env, has_own), None, stagger_episodes)
        self.task, agents = task, task.possible_agents
        self._roster = Roster(
            {agent: self._groups[agent] for agent in agents},
            {x: spaces.action_space(task.action_spaces[x], action_bounds) for x in agents},
            world_state=self._groups[WORLD_STATE] if has_own else world_state,
        )
        self._roster.declare(self)

    def reset(self, seed: int) -> Any:
        return self._joined(super().reset(seed))

    def step(self, action: Any) -> tuple[Any, TimeStep]:
        obs, step = super().step(self._roster.actions(action))
        return self._joined(obs), step.replace(obs=self._joined(step.obs))

    def observe_twice_only_if_harmless(self) -> None:
        super().observe_twice_only_if_harmless()
        self._is_watching &= WORLD_STATE not in self._groups  # Its last value is a step old.

    def _joined(self, obs: Mapping[str, Any]) -> Any:
        return self._roster.observation(obs, world_state=obs.get(WORLD_STATE))


class _AsOneAgent:
    """The contract of a Direct task, with a group of observations and a reward for each agent."""

    def __init__(self, env: Any, has_state: bool) -> None:
        self._env, self._task, self._has_state = env, env.unwrapped, has_state
        task, self.unwrapped = self._task, self
        self.cfg, self.device, self.num_envs = task.cfg, task.device, task.num_envs
        groups = {
            **task.observation_spaces,
            **({WORLD_STATE: task.state_space} if has_state else {}),
        }
        self.single_observation_space = gymnasium.spaces.Dict(groups)
        self._actions = {agent: task.action_spaces[agent] for agent in task.possible_agents}
        self.single_action_space = gymnasium.spaces.Dict(list(self._actions.items()))

    def reset(self, seed: int) -> Any:
        obs, extras = self._env.reset(seed=seed)
        return self._with_state(obs), extras

    def step(self, action: torch.Tensor) -> Any:
        widths = [math.prod(space.shape) for space in self._actions.values()]
        actions = dict(zip(self._actions, action.split(widths, 1), strict=True))
        obs, *by_agent, extras = self._env.step(actions)
        reward, terminated, truncated = (
            torch.stack([x[agent].reshape(self.num_envs) for agent in actions], 1) for x in by_agent
        )
        told = {name: x for name, x in extras.items() if name not in actions}
        if all("final_obs" in extras.get(agent, ()) for agent in actions):
            # The task gives no state from before its reset, so the one before the step stands in.
            told["final_obs"] = {
                agent: extras[agent]["final_obs"] for agent in actions
            } | self._state
        return self._with_state(obs), reward, terminated.all(1), truncated.all(1), told

    def close(self) -> None:
        self._env.close()

    def _with_state(self, obs: Mapping[str, Any]) -> dict[str, Any]:
        self._state = {WORLD_STATE: self._task.state().clone()} if self._has_state else {}
        return {**obs, **self._state}
