"""The factory, drawn."""

from typing import Any

import numpy as np

from purerl.envs.canvas import ACCENT, ALERT, GOOD, INK, Canvas
from purerl.envs.factory.plan import Plan
from purerl.envs.factory.sight import OFFSETS, RADIUS

_CELL = 32
_FLOOR, _SEEN, _DIRT, _DOOR = "#d9dde3", "#fff6cf", "#8a6240", "#d9822b"
_CRUMBS = ((-0.17, -0.1, 0.13), (0.16, -0.17, 0.08), (0.08, 0.16, 0.11))


def draw_factory(plan: Plan, state: Any) -> np.ndarray:
    """Lit cells are those that the robot sees. Its badge says whether its last action worked."""
    rows, columns = plan.walls.shape
    canvas = Canvas((-0.5, columns - 0.5), (rows - 0.5, -0.5), _CELL * columns, _FLOOR)
    robot = np.asarray(state.position)
    for cell in robot + OFFSETS[np.asarray(state.frames)[-1, 0].ravel() >= 0]:
        canvas.box(cell[::-1], (1, 1), _SEEN)
    for cell in np.argwhere(plan.walls):
        canvas.box(cell[::-1], (1, 1), INK)
    for cell in np.argwhere(state.dirt) - RADIUS:
        for *offset, radius in _CRUMBS:
            canvas.disc(cell[::-1] + offset, radius, _DIRT)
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
