"""Recorded traffic: each vehicle's drive along a fixed path, and whole scenes as flat arrays."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

DT = 0.1
MAX_ACCELERATION = 10.0


SHORTEST_DRIVE = 10.0
_SPACING, _MOST_POINTS_A_FRAME = 0.4, 8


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


class Vehicles(NamedTuple):
    """Each field has one entry a vehicle, or is that of one.

    Attributes:
        path_start: Where its path begins among the scene's points.
        path_spacing: The distance between those.
        path_length: The distance at which it leaves.
    """

    x: Any
    y: Any
    heading: Any
    curvature: Any
    speed: Any
    distance: Any
    length: Any
    width: Any
    path_length: Any
    path_spacing: Any
    path_start: Any
    id: Any
    frame: Any
    recording: Any


class Scene:
    """A row is one vehicle in one frame. Rows are in the order of recording and then frame.

    Attributes:
        tracks: Those of all recordings. A vehicle's id is its place here.
        at_once: The most vehicles in any frame.
        rows: `Vehicles` of NumPy arrays.
        own_rows: Each vehicle's rows in order, from its entry in `own_start`.
        frame_start: For each row, the first row of its frame.
        egos: The vehicles that go far enough to be driven.
        centres: Of each recording, in its own coordinates. Ours begin there.
    """

    def __init__(self, recordings: Sequence[Sequence[Track]]) -> None:
        self.recordings, self.tracks = recordings, [x for tracks in recordings for x in tracks]
        self.centres = [_centre(tracks) for tracks in recordings]
        tables: list[Any] = []
        paths, points = [], 0
        for recording, tracks in enumerate(recordings):
            shift, first = [*self.centres[recording], 0, 0], min(x.first_frame for x in tracks)
            for track in tracks:
                frames, length = len(track.distance), track.path[-1, 0]
                count = int(np.clip(length / _SPACING + 2, 2, _MOST_POINTS_A_FRAME * frames))
                paths.append(track.poses(np.linspace(0, length, count)) - shift)
                path = length, max(length, 1e-6) / (count - 1), points
                who = len(tables), track.first_frame - first + np.arange(frames), recording
                poses = (track.poses(track.distance) - shift).T
                columns = *poses, track.speed, track.distance, *track.size, *path, *who
                tables.append(np.broadcast_arrays(*columns))
                points += count

        by_vehicle = Vehicles(*map(np.concatenate, zip(*tables, strict=True)))
        order = np.lexsort((by_vehicle.frame, by_vehicle.recording))
        self.own_rows = order.argsort().astype(np.int32)
        self.own_start = np.cumsum([0, *(len(x.distance) for x in self.tracks)], dtype=np.int32)
        self.rows = Vehicles(*(_in_32_bits(column[order]) for column in by_vehicle))
        self.egos = np.flatnonzero([x.path[-1, 0] >= SHORTEST_DRIVE for x in self.tracks])

        moments = self.rows.recording.astype(np.int64) << 32 | self.rows.frame
        self.frame_start = moments.searchsorted(moments).astype(np.int32)
        self.at_once = int(np.bincount(self.frame_start).max())
        self._check()
        # Nobody follows the last frame.
        self._padded = [np.pad(x, (0, self.at_once), constant_values=-1) for x in self.rows]
        # Each point with the step to the next, so that a look-up is one read.
        flat = np.concatenate(paths)
        steps = np.concatenate([np.diff(path, axis=0, append=path[-1:]) for path in paths])
        self._points = np.concatenate([flat, steps], -1).astype(np.float32)
        self._directions = np.stack([np.cos(flat[:, 2]), np.sin(flat[:, 2])], -1, dtype=np.float32)

    def window(self, start: jax.Array) -> Vehicles:
        """As many rows as any frame has."""
        take = jax.lax.dynamic_slice_in_dim
        return Vehicles(*(take(column, start, self.at_once) for column in self._padded))

    def row(self, index: jax.Array) -> Vehicles:
        return Vehicles(*(jnp.asarray(column)[index] for column in self._padded))

    def recorded_row(self, vehicle: jax.Array, age: jax.Array) -> jax.Array:
        """The index of its row at that age, or of its last."""
        starts = jnp.asarray(self.own_start)
        return jnp.asarray(self.own_rows)[
            jnp.minimum(starts[vehicle] + age, starts[vehicle + 1] - 1)
        ]

    def at(self, vehicles: Vehicles, distance: jax.Array) -> Vehicles:
        """Moved along their paths. Beyond the end, they stand at it."""
        place = jnp.clip(distance, 0, vehicles.path_length) / vehicles.path_spacing
        point = jnp.asarray(self._points)[vehicles.path_start + place.astype(jnp.int32)]
        x, y, heading, curvature = (point[..., i] + place % 1 * point[..., 4 + i] for i in range(4))
        return vehicles._replace(x=x, y=y, heading=heading, curvature=curvature, distance=distance)

    def outline(self, vehicles: Vehicles, distance: jax.Array) -> tuple[jax.Array, ...]:
        """x, y, and the cosine and sine of the nearest point's heading. Paths go straight on."""
        place = jnp.clip(distance, 0, vehicles.path_length) / vehicles.path_spacing
        x, y = self.at(vehicles, distance)[:2]
        direction = jnp.asarray(self._directions)[vehicles.path_start + jnp.int32(place + 0.5)]
        cos, sin, beyond = *jnp.unstack(direction, axis=-1), distance - vehicles.path_length
        return x + cos * beyond.clip(0), y + sin * beyond.clip(0), cos, sin

    def _check(self) -> None:
        if not len(self.egos):
            raise ValueError(
                f"No vehicle in tracks goes {SHORTEST_DRIVE:.0f} m, so none can be driven; "
                "use a recording with moving traffic, in metres."
            )


def _centre(tracks: Sequence[Track]) -> np.ndarray:
    points = np.concatenate([track.path[:, 1:3] for track in tracks])
    return (points.min(0) + points.max(0)) / 2


def _in_32_bits(column: np.ndarray) -> np.ndarray:
    return column.astype(np.int32 if column.dtype.kind == "i" else np.float32)
