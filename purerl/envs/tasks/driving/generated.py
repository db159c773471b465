"""Seeded traffic at a junction of four arms, in which no two vehicles come within six metres."""

import functools

import numpy as np

from purerl.envs.tasks.driving.scene import DT, Track

VEHICLES = 150
_ARM, _LANE, _RING, _SPACING, _SMOOTHING = 45.0, 3.5, 16.0, 0.25, 12.0
_LOOK_AHEAD, _MAX_STEPS = 40, 400
_WANTED_GAP, _LEAST_GAP = 6.5, 6.0
_FAR = 1e6


@functools.lru_cache(maxsize=8)
def generate(layout: str, seed: int) -> tuple[Track, ...]:
    """Vehicles arrive at random, and each gives way to all that came before it."""
    rng, all_routes = np.random.default_rng(seed), routes(layout)
    tracks: list[Track] = []
    positions: list[np.ndarray] = []
    clock = 0.0
    while len(tracks) < VEHICLES:
        clock += rng.exponential(1.5)
        frame, path = round(clock / DT), all_routes[rng.integers(len(all_routes))]
        wish, size = rng.uniform(5, 9), (rng.uniform(4, 5), rng.uniform(1.7, 2))
        if (drive := _drive(path, wish, _traffic_from(frame, tracks, positions))) is not None:
            tracks.append(Track(frame, size, drive[0], drive[1], path, drive[2]))
            positions.append(_positions(path, drive[0]))
    return tuple(tracks)


def routes(layout: str) -> list[np.ndarray]:
    """The twelve paths of a "roundabout" or a "crossroads", for right-hand traffic."""
    from_south = [_smoothed(_corners(layout, turns)) for turns in (1, 2, 3)]
    return [_as_path(points * 1j**arm) for arm in range(4) for points in from_south]


def _corners(layout: str, turns: int) -> np.ndarray:
    """As complex numbers, from the south to the arm that is `turns` quarters anticlockwise."""
    start, end = _LANE - _ARM * 1j, (-_LANE - _ARM * 1j) * 1j**turns
    if layout == "crossroads":
        return np.array([start, _LANE + end.imag * 1j, end] if turns != 2 else [start, end])
    offset = np.arcsin(_LANE / _RING)
    angles = np.linspace(offset, turns * np.pi / 2 - offset, 200) - np.pi / 2
    return np.array([start, *(_RING * np.exp(1j * angles)), end])


def _smoothed(corners: np.ndarray) -> np.ndarray:
    along = _lengths(corners)
    points = np.interp(np.linspace(0, along[-1], round(along[-1] / _SPACING) + 1), along, corners)
    reach = round(_SMOOTHING / _SPACING / 2)
    for _ in range(2):
        held = np.pad(points, reach, "reflect", reflect_type="odd")
        points = np.convolve(held, np.full(2 * reach + 1, 1 / (2 * reach + 1)), "valid")
    return points


def _as_path(points: np.ndarray) -> np.ndarray:
    heading = np.unwrap(np.angle(np.gradient(points)))
    return np.stack([_lengths(points), points.real, points.imag, heading], -1)


def _lengths(points: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.abs(np.diff(points)).cumsum()])


def _positions(path: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Beyond its path's end, a vehicle is nowhere near another."""
    return np.interp(distance, path[:, 0], path[:, 1] + 1j * path[:, 2], right=-_FAR)


def _traffic_from(frame: int, tracks: list[Track], positions: list[np.ndarray]) -> np.ndarray:
    """`[steps since that frame, vehicle]`, of those that have not left."""
    rests = [x[frame - track.first_frame :] for track, x in zip(tracks, positions, strict=True)]
    rests = [rest for rest in rests if len(rest)]
    traffic = np.full((_MAX_STEPS + _LOOK_AHEAD + 1, len(rests) + 1), _FAR, complex)
    for column, rest in enumerate(rests):
        traffic[: len(rest), column] = rest
    return traffic


def _drive(path: np.ndarray, wish: float, traffic: np.ndarray) -> np.ndarray | None:
    """Rows of distance, speed and acceleration, or None if it gets too close or stuck."""
    times, distance, speed = DT * np.arange(_LOOK_AHEAD + 1), 0.0, wish
    rows: list[tuple[float, float, float]] = []
    for step in range(_MAX_STEPS):
        if distance > path[-1, 0]:
            return np.array(rows).T
        if np.abs(traffic[step] - _positions(path, np.array(distance))).min() <= _LEAST_GAP:
            return None
        for share in (1, 0.75, 0.5, 0.25, 0):
            speeds = np.clip(share * wish, speed - 3 * times, speed + 2 * times)
            distances = distance + DT * (speeds[:-1] + speeds[1:]).cumsum() / 2
            ahead = traffic[step + 1 : step + 1 + _LOOK_AHEAD]
            if np.abs(ahead - _positions(path, distances)[:, None]).min() > _WANTED_GAP:
                break
        rows.append((distance, speed, (speeds[1] - speed) / DT))
        distance, speed = distances[0], speeds[1]
    return None
