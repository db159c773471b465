"""The factory's rules."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purerl.core import checks
from purerl.core.env import Env, TimeStep
from purerl.core.spaces import Box, Discrete
from purerl.envs.factory.picture import draw_factory
from purerl.envs.factory.plan import TWO_DOORS, parse_plan
from purerl.envs.factory.sight import CENTRE, IS_ADJACENT, OFFSETS, RADIUS, SIDE, lit
from purerl.ops.shuffle import random_subset

DOOR, CLEAN = 8, 9
_COMPASS = [(-1, 0), (0, 1), (1, 0), (0, -1), (-1, 1), (1, 1), (1, -1), (-1, -1)]
MOVES = np.array([*_COMPASS, (0, 0), (0, 0)], np.int32)

_FRAMES, _DIRT, _OPEN_FOR = 3, 0.1, 10
_DIRTY_SHARE = (0.25, 0.45)
# What is in a cell. A door is its own number, from 0.
_FLOOR, _WALL, _OFF_THE_MAP = -1, -2, -3


class FactoryState(struct.PyTreeNode):
    """Positions are (row, column).

    Attributes:
        previous: The cell that the robot last left.
        dirt: Booleans, with a margin of `RADIUS` around the plan.
        door_timer: For each door, -1 if it is closed.
        action: The last one, or -1.
        worked: Whether it had any effect.
        frames: The observation.
    """

    position: jax.Array
    previous: jax.Array
    dirt: jax.Array
    door_timer: jax.Array
    time: jax.Array
    action: jax.Array
    worked: jax.Array
    frames: jax.Array


class Factory(Env):
    observation_space = Box(-1.0, 2.0, (_FRAMES, 4, SIDE, SIDE))
    action_space = Discrete(len(MOVES))
    max_episode_steps: int
    render_fps = 8

    def __init__(
        self, plan: str = TWO_DOORS, max_episode_steps: int = 400, terminate_at_limit: bool = False
    ) -> None:
        self.plan = parse_plan(plan)
        self.max_episode_steps = checks.count("max_episode_steps", max_episode_steps)
        self._terminate_at_limit = checks.flag("terminate_at_limit", terminate_at_limit)

        cells = np.where(self.plan.walls, _WALL, _FLOOR).astype(np.int16)
        cells[tuple(self.plan.doors.T)] = np.arange(len(self.plan.doors))
        cells = np.pad(cells, RADIUS, constant_values=_OFF_THE_MAP)
        windows = np.lib.stride_tricks.sliding_window_view(cells, (SIDE, SIDE))
        self._windows = windows.reshape(*self.plan.walls.shape, -1)
        # For each cell, its place among the floor's. The others get one that is never drawn.
        self._floor_index = np.full(cells.shape, len(self.plan.floor), np.int32)
        self._floor_index[tuple(self.plan.floor.T + RADIUS)] = np.arange(len(self.plan.floor))

    def reset(self, key: jax.Array) -> tuple[FactoryState, jax.Array]:
        start_key, share_key, dirt_key = jax.random.split(key, 3)
        cells = len(self.plan.floor)
        start = jax.random.randint(start_key, (), 0, cells, jnp.int32)
        share = jax.random.uniform(share_key, (), jnp.float32, *_DIRTY_SHARE)
        count = jnp.maximum(((cells - 1) * share).astype(jnp.int32), 1)
        others = jnp.append(random_subset(dirt_key, cells - 1, count), False)
        # The other cells are numbered as if the robot's were not there.
        index = jnp.where(self._floor_index == start, cells, self._floor_index)
        dirt = others[jnp.where(index > start, index - 1, index)]
        return self.start(jnp.asarray(self.plan.floor, jnp.int32)[start], dirt)

    def start(self, position: jax.Array, dirt: jax.Array) -> tuple[FactoryState, jax.Array]:
        state = FactoryState(
            position=position,
            previous=position,
            dirt=dirt,
            door_timer=jnp.full(len(self.plan.doors), -1, jnp.int32),
            time=jnp.int32(0),
            action=jnp.int32(-1),
            worked=jnp.bool_(False),
            frames=jnp.zeros(()),
        )
        frames = jnp.tile(self._frame(state), _FRAMES).reshape(self.observation_space.shape)
        return state.replace(frames=frames), frames

    def step(
        self, key: jax.Array, state: FactoryState, action: jax.Array
    ) -> tuple[FactoryState, TimeStep]:
        is_move, move = action < DOOR, jnp.asarray(MOVES)[action]
        target = self._window(state.position)[CENTRE + SIDE * move[0] + move[1]]
        back = self._way_back(state)
        moved = is_move & (target != _WALL) & (~back.any() | ((move * back).sum() > 0))
        position = state.position + moved * move

        cell = tuple(position + RADIUS)
        cleaned = (action == CLEAN) & state.dirt[cell]
        dirt = state.dirt.at[cell].set(state.dirt[cell] & ~cleaned)

        timer, under = state.door_timer, self._doors_under(position)
        toggled = under & (action == DOOR)
        timer = jnp.where(toggled, jnp.where(timer < 0, _OPEN_FOR, -1), timer)
        timer = jnp.where(under, timer, jnp.maximum(timer - 1, -1))

        state = state.replace(
            position=position,
            previous=jnp.where(moved, state.position, state.previous),
            dirt=dirt,
            door_timer=timer,
            time=state.time + 1,
            action=jnp.int32(action),
            worked=moved | cleaned | toggled.any(),
        )
        frame = self._frame(state)
        frames = jnp.append(state.frames.ravel()[frame.size :], frame).reshape(state.frames.shape)
        reward = jnp.select([cleaned, action == DOOR, is_move & ~moved], [0.5, 0.0, -0.05], -0.01)
        ended = ~dirt.any() | self._terminate_at_limit & (state.time >= self.max_episode_steps)
        extras = {"cleaned": cleaned.astype(jnp.float32)}
        return state.replace(frames=frames), TimeStep(frames, reward, ended, extras=extras)

    def render(self, state: FactoryState) -> np.ndarray:
        return draw_factory(self.plan, state)

    def _frame(self, state: FactoryState) -> jax.Array:
        """Flat, since rows of five are slow to copy."""
        window = self._window(state.position)
        doors = window[:, None] == np.arange(len(self.plan.doors), dtype=np.int16)
        is_closed = (doors & (state.door_timer < 0)).any(1)
        beyond = IS_ADJACENT & ((OFFSETS * self._way_back(state)).sum(1) < 0)
        seen = lit((window == _WALL) | is_closed | beyond) & ~beyond & (window != _OFF_THE_MAP)
        dirt = jax.lax.dynamic_slice(state.dirt, tuple(state.position), (SIDE, SIDE)).ravel()
        channels: list[Any] = [
            window == _WALL,
            jnp.where(is_closed, 1, 2 * (window >= 0)),
            np.arange(len(OFFSETS)) == CENTRE,
            dirt * _DIRT,
        ]
        return jnp.concatenate([jnp.where(seen, jnp.float32(x), -1) for x in channels])

    def _window(self, position: jax.Array) -> jax.Array:
        return jnp.asarray(self._windows)[position[0], position[1]]

    def _doors_under(self, position: jax.Array) -> jax.Array:
        return (position == self.plan.doors).all(1)

    def _way_back(self, state: FactoryState) -> jax.Array:
        """On a closed door, the step across it towards where the robot came from. Else zeros."""
        is_shut_in = self._doors_under(state.position) & (state.door_timer < 0)
        crossing = (is_shut_in[:, None] * self.plan.crossings).sum(0, dtype=jnp.int32)
        return crossing * (state.previous - state.position)
