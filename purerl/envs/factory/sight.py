"""What the robot sees of the 5 by 5 window around it."""

import itertools

import jax
import numpy as np

RADIUS = 2
SIDE = 2 * RADIUS + 1
OFFSETS = np.array(list(itertools.product(range(-RADIUS, RADIUS + 1), repeat=2)), np.int32)
IS_ADJACENT = np.abs(OFFSETS).max(1) == 1
CENTRE = len(OFFSETS) // 2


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
