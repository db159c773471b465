"""The humanoid from the side, next to the clip."""

import numpy as np
from scipy.spatial import ConvexHull

from purerl.envs.canvas import ACCENT, GOOD, INK, PAPER, Canvas
from purerl.envs.humanoid.skeleton import BODIES, FOOT_CORNERS

Poses = tuple[np.ndarray, np.ndarray]

_REACH, _MARK_SPACING = 1.1, 0.5
_FAR_SIDE = {ACCENT: "#a9cbf0", GOOD: "#aedcbb"}


def draw_beside(policy: Poses, clip: Poses) -> np.ndarray:
    return np.hstack([_draw(policy, ACCENT, "policy"), _draw(clip, GOOD, "clip")])


def _draw(poses: Poses, color: str, caption: str) -> np.ndarray:
    positions, matrices = np.nan_to_num(poses[0]), np.nan_to_num(poses[1])
    x = float(positions[0, 0])
    canvas = Canvas((x - _REACH, x + _REACH), (-0.2, 2.0), 300)
    canvas.line([(x - _REACH, 0), (x + _REACH, 0)], 0.01, INK)
    for mark in _MARK_SPACING * (np.arange(-3, 4) + x // _MARK_SPACING):
        canvas.line([(mark, 0), (mark - 0.08, -0.08)], 0.01, INK)

    for index in np.argsort(-positions[:, 1]):  # The farthest first.
        body, shade = BODIES[index], _FAR_SIDE[color] if "left" in BODIES[index].name else color
        place, rotation = positions[index, ::2], matrices[index, ::2].T
        for radius, _, start, end in body.rods:
            ends = place + [start, end or start] @ rotation
            canvas.line(ends, 2 * radius + 0.015, PAPER)
            canvas.line(ends, 2 * radius, shade)
        if not body.rods:
            corners = place + FOOT_CORNERS @ rotation
            canvas.polygon(corners[ConvexHull(corners, qhull_options="QJ").vertices], shade)
    canvas.caption(caption)
    return canvas.pixels()
