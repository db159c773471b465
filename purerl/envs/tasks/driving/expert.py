"""The recorded drivers, as steps of the simulator."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from purerl.envs.tasks.driving.scene import MAX_ACCELERATION, Scene, chase, move

_MOST_CHASED_STEPS = 200


class ExpertSteps(NamedTuple):
    """One entry a step, drive by drive. `row` is the vehicle's own in the scene."""

    row: np.ndarray
    distance: np.ndarray
    speed: np.ndarray
    action: np.ndarray


def expert_steps(scene: Scene) -> ExpertSteps:
    """Where a recording has no accelerations, the vehicle chases its next recorded position."""
    if scene.tracks[0].acceleration is None:
        return _chased(scene)
    accelerations = np.concatenate([np.asarray(track.acceleration) for track in scene.tracks])
    rows, actions = scene.own_rows, (accelerations / MAX_ACCELERATION).astype(np.float32)
    return ExpertSteps(rows, scene.rows.distance[rows], scene.rows.speed[rows], actions)


def nearest_after(scene: Scene, steps: ExpertSteps) -> np.ndarray:
    """After each step, the distance from the recorded vehicle to the nearest other, up to 100 m."""
    places = np.stack([scene.rows.x, scene.rows.y, 1e3 * scene.frame_start], -1)
    nearest = KDTree(places).query(places, [2], distance_upper_bound=100)[0][:, 0]
    following = np.arange(len(places))
    following[scene.own_rows[:-1]] = scene.own_rows[1:]
    goes_on = scene.rows.id[following] == scene.rows.id
    return np.where(goes_on, nearest[following], np.inf)[steps.row]


def _chased(scene: Scene) -> ExpertSteps:
    starts, ends = scene.own_start[scene.egos], scene.own_start[scene.egos + 1]
    first = scene.own_rows[starts]
    distance, speed = scene.rows.distance[first], scene.rows.speed[first]
    driving, by_age = np.arange(len(first)), []
    for age in range(_MOST_CHASED_STEPS):
        goes_on = starts[driving] + age + 1 < ends[driving]
        goes_on &= distance <= scene.rows.path_length[first[driving]]
        driving, distance, speed = driving[goes_on], distance[goes_on], speed[goes_on]
        row, next_row = (scene.own_rows[starts[driving] + age + ahead] for ahead in (0, 1))
        action = np.clip(
            chase(distance, speed, scene.rows.distance[next_row]) / MAX_ACCELERATION, -1, 1
        )
        by_age.append((row, distance, speed, action))
        distance, speed = move(distance, speed, MAX_ACCELERATION * action)
    steps = ExpertSteps(*map(np.concatenate, zip(*by_age, strict=True)))
    order = scene.rows.id[steps.row].argsort(kind="stable")
    return ExpertSteps(*(column[order] for column in steps))
