"""From the suites' dicts by agent to a team's arrays, padded where the agents differ."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from purerl.core import spaces
from purerl.core.env import Team
from purerl.core.spaces import ALIVE, MASK, Box, Discrete, Space

OBS, WORLD_STATE = "obs", "world_state"


class Roster:
    """Values may have leading axes, and are NumPy's or JAX's as they come.

    Observations that differ are flattened and padded with zeros. So are continuous actions, which
    then go from -1 to 1. A mask hides the discrete actions that an agent lacks.

    Args:
        seen: Each agent's observation space.
        actions: Each agent's action space.
        has_masks: The suite says which actions are allowed.
        has_deaths: Agents may leave before the episode ends.
        world_state: Its space, or True for all observations side by side. The critic then sees it.
    """

    def __init__(
        self,
        seen: Mapping[Any, Any],
        actions: Mapping[Any, Any],
        *,
        shared_reward: bool = False,
        has_masks: bool = False,
        has_deaths: bool = False,
        world_state: Any = False,
    ) -> None:
        self.agents, self._seen, self._actions = list(actions), seen, actions
        self.team = Team(self.agents, shared_reward=shared_reward)
        self._are_alike = all(_same_form(x, seen[self.agents[0]]) for x in seen.values())
        widths = [_width(x) for x in seen.values()]
        own = {OBS: seen[self.agents[0]] if self._are_alike else _floats(max(widths))}
        self._width, self._action = max(widths), _common_action(actions)
        if isinstance(self._action, Discrete) and (has_masks or len({*actions.values()}) > 1):
            own[MASK] = Box(0, 1, (self._action.n,), bool)
        if has_deaths:
            own[ALIVE] = Box(0, 1, (), bool)
        self.obs_groups: dict[str, Any] = {}
        if world_state:
            visible = tuple(name for name in own if name != MASK)
            self.obs_groups = {"actor": visible, "critic": (*visible, WORLD_STATE)}
            own[WORLD_STATE] = _floats(sum(widths)) if world_state is True else world_state
        self._own = own
        self.observation_space, self.action_space = self.team.stack((own, self._action))

    def declare(self, env: Any) -> None:
        """Gives an adapter its spaces, its team and its observation groups."""
        for name in ("observation_space", "action_space", "team", "obs_groups"):
            setattr(env, name, getattr(self, name))

    def observation(
        self, obs: Mapping[Any, Any], masks: Any = None, alive: Any = None, world_state: Any = None
    ) -> dict[str, Any]:
        """`obs` and `masks` are by agent, and `alive` has the agents as its last axis."""
        first = jax.tree.leaves(obs[self.agents[0]])[0]
        batch = first.shape[
            : first.ndim - len(jax.tree.leaves(self._seen[self.agents[0]])[0].shape)
        ]
        xp, axis = first.__array_namespace__(), len(batch)

        def flat(agent: Any) -> Any:
            parts = zip(*map(jax.tree.leaves, (self._seen[agent], obs[agent])), strict=True)
            return xp.concat(
                [_as_floats(part, x).reshape(*batch, -1) for part, x in parts], axis=-1
            )

        def mask(agent: Any) -> Any:
            given = xp.ones((*batch, self._actions[agent].n)) if masks is None else masks[agent]
            return _padded(given != 0, self._own[MASK].shape[0])

        parts = [obs[x] if self._are_alike else _padded(flat(x), self._width) for x in self.agents]
        joined = {OBS: jax.tree.map(lambda *x: xp.stack(x, axis=axis), *parts)}
        if MASK in self._own:
            joined[MASK] = xp.stack([mask(agent) for agent in self.agents], axis=axis)
        if ALIVE in self._own:
            joined[ALIVE] = alive
        if WORLD_STATE in self._own:
            if world_state is None:
                world_state = xp.concat([flat(agent) for agent in self.agents], axis=-1)
            joined[WORLD_STATE] = xp.stack([world_state] * self.team.size, axis=axis)
        return joined

    def actions(self, action: Any) -> dict[Any, Any]:
        """By agent, each in its own space."""
        return {agent: self._action_of(i, agent, action) for i, agent in enumerate(self.agents)}

    def _action_of(self, index: int, agent: Any, action: Any) -> Any:
        def taken(part: Space, x: Any) -> Any:
            return x[(..., index, *[slice(None)] * len(part.shape))]

        x, own = jax.tree.map(taken, self._action, action), self._actions[agent]
        if own == self._action:
            return x
        if isinstance(own, Discrete):  # A sample of the team's space ignores the mask.
            return x.clip(0, own.n - 1) + own.start
        x = x[..., : math.prod(own.shape)].reshape(*x.shape[:-1], *own.shape)
        return (
            x if self._action.bounded.sum() == 0 else own.low + (x + 1) / 2 * (own.high - own.low)
        )


def _common_action(actions: Mapping[Any, Any]) -> Any:
    first, *others = every = list(actions.values())
    if all(other == first for other in others):
        return first
    if all(isinstance(x, Discrete) for x in every):
        return Discrete(max(x.n for x in every))
    if all(isinstance(x, Box) and spaces.is_float(x) for x in every):
        size = max(math.prod(x.shape) for x in every)
        return Box(-1, 1, (size,)) if all(x.bounded.all() for x in every) else _floats(size)
    raise ValueError(
        f"The agents' action spaces are {dict(actions)}; wrap the environment so that they are "
        "equal, or all Discrete, or all a Box of floats."
    )


def _same_form(space: Any, other: Any) -> bool:
    def form(part: Space) -> Any:
        return (part.shape, part.dtype) if isinstance(part, Box) else part

    return jax.tree.map(form, space) == jax.tree.map(form, other)


def _width(space: Any) -> int:
    parts = jax.tree.leaves(space)
    return sum(x.n if isinstance(x, Discrete) else math.prod(x.shape) for x in parts)


def _as_floats(part: Space, x: Any) -> Any:
    if isinstance(part, Discrete):
        x = x[..., None] == np.arange(part.start, part.start + part.n)
    return x.astype(np.float32)


def _floats(size: int) -> Box:
    return Box(-np.inf, np.inf, (size,))


def _padded(x: Any, size: int) -> Any:
    return x.__array_namespace__().pad(x, [(0, 0)] * (x.ndim - 1) + [(0, size - x.shape[-1])])
