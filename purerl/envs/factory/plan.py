"""Floor plans as text: `#` is a wall, `D` a door and `.` floor."""

import dataclasses
import textwrap
from typing import Any

import numpy as np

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
