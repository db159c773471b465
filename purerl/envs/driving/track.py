"""One vehicle's drive along a fixed path, and how a vehicle moves along one."""

import dataclasses
from typing import Any

import numpy as np

DT = 0.1
MAX_ACCELERATION = 10.0


@dataclasses.dataclass(frozen=True)
class Track:
    """In metres, seconds and radians.

    Attributes:
        first_frame: On its recording's clock.
        size: Its length and width.
        distance: Along the path, at each frame.
        speed: At each frame.
        path: Rows of distance, x, y and unwrapped heading.
        acceleration: At each frame, if it is known.
    """

    first_frame: int
    size: tuple[float, float]
    distance: np.ndarray
    speed: np.ndarray
    path: np.ndarray
    acceleration: np.ndarray | None = None

    def poses(self, distance: np.ndarray) -> np.ndarray:
        """Rows of x, y, heading, and the curvature over two metres. Left is positive."""
        along, *columns = self.path.T
        behind, ahead = np.maximum(distance - 1, 0), np.minimum(distance + 1, along[-1])
        turn = np.interp(ahead, along, columns[2]) - np.interp(behind, along, columns[2])
        curvature = turn / np.maximum(ahead - behind, 1)
        return np.stack([*(np.interp(distance, along, x) for x in columns), curvature], -1)


def move(distance: Any, speed: Any, acceleration: Any) -> tuple[Any, Any]:
    """One step. Nobody reverses."""
    next_speed = (speed + acceleration * DT).clip(min=0)
    return distance + DT * (speed + next_speed) / 2, next_speed


def chase(distance: Any, speed: Any, goal: Any, smoothing: float = 0.001) -> Any:
    """The acceleration that trades reaching `goal` at the next frame against its own size."""
    return 2 * (goal - distance - speed * DT) / (DT**2 + 4 * smoothing / DT**2)
