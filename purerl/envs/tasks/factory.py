"""A cleaning robot in a partly visible grid world, after marl-factory-grid's DirtyFactory-v0."""

import dataclasses
import itertools
import textwrap
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purerl.core import checks
from purerl.core.env import Env, TimeStep
from purerl.core.spaces import Box, Discrete
from purerl.envs.canvas import ACCENT, ALERT, GOOD, INK, Canvas
from purerl.fast.gathering import random_subset

MAX_SIDE = 64

TWO_DOORS = """
###############
#......#......#
#...#..#......#
#........#....#
#......#......#
#......#......#
###.#######D###
#....##.......#
#.....#....#..#
#.....D.......#
#.....#.......#
#.....#.......#
###############
"""


RADIUS = 2
SIDE = 2 * RADIUS + 1
OFFSETS = np.array(list(itertools.product(range(-RADIUS, RADIUS + 1), repeat=2)), np.int32)
IS_ADJACENT = np.abs(OFFSETS).max(1) == 1
CENTRE = len(OFFSETS) // 2


DOOR, CLEAN = 8, 9
_COMPASS = [(-1, 0), (0, 1), (1, 0), (0, -1), (-1, 1), (1, 1), (1, -1), (-1, -1)]
MOVES = np.array([*_COMPASS, (0, 0), (0, 0)], np.int32)

_FRAMES, _DIRT, _OPEN_FOR = 3, 0.1, 10
_DIRTY_SHARE = (0.25, 0.45)
# What is in a cell. A door is its own number, from 0.
_FLOOR, _WALL, _OFF_THE_MAP = -1, -2, -3


_CELL = 32
_FLOOR_COLOR, _SEEN, _DIRT_COLOR, _DOOR = "#d9dde3", "#fff6cf", "#8a6240", "#d9822b"
_CRUMBS = ((-0.17, -0.1, 0.13), (0.16, -0.17, 0.08), (0.08, 0.16, 0.11))


@dataclasses.dataclass(frozen=True)
class Plan:
    """Positions are (row, column), from the top left.

    Attributes:
        walls: Booleans, `[rows, columns]`.
        floor: The position of each cell that is neither wall nor door.
        doors: The position of each door.
        crossings: For each door, (1, 0) if it is crossed north-south, and otherwise (0, 1).
    """

    walls: np.ndarray
    floor: np.ndarray
    doors: np.ndarray
    crossings: np.ndarray


def parse_plan(text: Any) -> Plan:
    cells = np.array([list(row) for row in _rows(text)])
    walls = cells == "#"
    inside = np.pad(np.ones(np.maximum(np.subtract(walls.shape, 2), 0), bool), 1)
    for row, column in np.argwhere(~walls & ~inside[: len(walls), : walls.shape[1]]):
        raise _fault(row, column, f"{str(cells[row, column])!r} is on the edge; make it a wall, #")

    doors, crossings = np.argwhere(cells == "D"), []
    for row, column in doors:
        beside, around = walls[row, [column - 1, column + 1]], walls[[row - 1, row + 1], column]
        if {int(beside.sum()), int(around.sum())} != {0, 2}:
            raise _fault(row, column, "a door needs walls on exactly two opposite sides")
        crossings.append((1, 0) if beside.all() else (0, 1))
    if len(floor := np.argwhere(cells == ".")) < 2:
        raise ValueError("plan has under two floor cells; the robot and its dirt need one each.")
    return Plan(walls, floor, doors, np.array(crossings, np.int32).reshape(-1, 2))


def _rows(text: Any) -> list[str]:
    if not isinstance(text, str) or "\n" not in text.strip():
        raise ValueError(
            f"plan is {text!r}; give the plan itself, as lines of #, D and '.'. "
            "For a file, pass Path(name).read_text()."
        )
    lines = "\n".join(line.rstrip() for line in text.removeprefix("\ufeff").splitlines())
    rows = textwrap.dedent(lines).strip("\n").split("\n")
    if (side := max(len(rows), *map(len, rows))) > MAX_SIDE:
        raise ValueError(f"plan has a side of {side:,} cells; use at most {MAX_SIDE}.")
    for row, line in enumerate(rows):
        for column, cell in enumerate(line):
            if cell not in "#D.":
                raise _fault(row, column, f"{cell!r} is unknown; use # for a wall, D or '.'")
        if len(line) != len(rows[0]):
            problem = (
                f"this row has {len(line)} cells and the first {len(rows[0])}; make them equal"
            )
            raise _fault(row, min(len(line), len(rows[0])), problem)
    return rows


def _fault(row: int, column: int, problem: str) -> ValueError:
    return ValueError(f"plan, row {row + 1}, column {column + 1}: {problem}.")


def _in_the_way(i: int, j: int) -> list[int]:
    """A cell that must be clear, and two of which one must be. The centre is always clear."""
    s, t = np.sign([i, j])
    row, column = s * (abs(i) == RADIUS), t * (abs(j) == RADIUS)
    cells = [(row, column), *([(s, 0), (0, t)] if row and column else [(0, 0)] * 2)]
    return [CENTRE + SIDE * i + j for i, j in cells]


_FIRST, _EITHER, _OR = np.array([_in_the_way(*offset) for offset in OFFSETS]).T


def lit(blocks: jax.Array) -> jax.Array:
    """Which cells light reaches, given those that block it. Both follow `OFFSETS`."""
    clear = ~(blocks & IS_ADJACENT)
    return clear[_FIRST] & (clear[_EITHER] | clear[_OR])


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


def draw_factory(plan: Plan, state: Any) -> np.ndarray:
    """Lit cells are those that the robot sees. Its badge says whether its last action worked."""
    rows, columns = plan.walls.shape
    canvas = Canvas((-0.5, columns - 0.5), (rows - 0.5, -0.5), _CELL * columns, _FLOOR_COLOR)
    robot = np.asarray(state.position)
    for cell in robot + OFFSETS[np.asarray(state.frames)[-1, 0].ravel() >= 0]:
        canvas.box(cell[::-1], (1, 1), _SEEN)
    for cell in np.argwhere(plan.walls):
        canvas.box(cell[::-1], (1, 1), INK)
    for cell in np.argwhere(state.dirt) - RADIUS:
        for *offset, radius in _CRUMBS:
            canvas.disc(cell[::-1] + offset, radius, _DIRT_COLOR)
    for cell, crossing, timer in zip(plan.doors, plan.crossings, state.door_timer, strict=True):
        width = 0.5 if timer < 0 else 0.14
        for side in (-1, 1):  # Two leaves. In x and y, `crossing` runs along the wall.
            centre = cell[::-1] + side * crossing * (1 - width) / 2
            canvas.box(centre, np.where(crossing, width, 0.3), _DOOR)

    canvas.disc(robot[::-1], 0.38, ACCENT)
    for side in (-1, 1):
        canvas.disc(np.add(robot[::-1], (0.14 * side, -0.06)), 0.07, "white")
    if state.action >= 0:
        canvas.disc(robot[::-1] + 0.3, 0.14, GOOD if state.worked else ALERT)
    return canvas.pixels()
