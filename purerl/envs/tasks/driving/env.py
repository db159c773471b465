"""One vehicle is driven, and the others replay their tracks."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purerl.core import checks
from purerl.core.env import Env, TimeStep
from purerl.core.files import PathLike, as_path
from purerl.core.spaces import Box
from purerl.envs.tasks.driving import sensing
from purerl.envs.tasks.driving.expert import expert_steps, nearest_after
from purerl.envs.tasks.driving.picture import draw_drive
from purerl.envs.tasks.driving.scene import DT, MAX_ACCELERATION, Scene, Vehicles, move
from purerl.envs.tasks.driving.sensing import rectangles_touch
from purerl.envs.tasks.driving.track_files import write_tracks

OBSERVATIONS = {"compact": sensing.as_compact, "set": sensing.as_set, "lidar": sensing.normalized}
_SPEED_REWARD, _PENALTY, _TOO_CLOSE = 0.01, -100.0, 6.0


class DriveState(struct.PyTreeNode):
    """The simulator's state.

    Attributes:
        ego: The driven vehicle.
        traffic: The scene's first row at or after the ego's frame.
        lidar: What the ego sees, unscaled.
        squared_error: The sum, over the steps, of its squared distance from the recorded driver.
    """

    ego: Vehicles
    traffic: jax.Array
    lidar: jax.Array
    time: jax.Array
    has_collided: jax.Array
    squared_error: jax.Array


class Driving(Env):
    """The action is the acceleration, as a share of 10 m/s²."""

    action_space = Box(-1.0, 1.0, (1,))
    max_episode_steps: int
    render_fps = 15
    score = "completed"  # A crash ends the penalties, so the return prefers drivers who crash.
    data_digest = ""  # Of the track files, by which a resumed run knows them.

    def __init__(
        self,
        scene: Scene,
        observation: str,
        stop_on_collision: bool,
        max_episode_steps: int,
        sees_progress: bool = False,
    ) -> None:
        self.scene, self.max_episode_steps = scene, max_episode_steps
        self._from_lidar, self._stop_on_collision = OBSERVATIONS[observation], stop_on_collision
        blank = jax.ShapeDtypeStruct((1 + sensing.SECTORS, 6), np.float32)
        seen = Box(-np.inf, np.inf, jax.eval_shape(self._from_lidar, blank).shape)
        self._sees_progress, progress = sees_progress, Box(-np.inf, np.inf, (3,))
        self.observation_space = {"obs": seen, "progress": progress} if sees_progress else seen

    def reset(self, key: jax.Array) -> tuple[DriveState, Any]:
        return self.start(jax.random.choice(key, self.scene.egos.astype(np.int32)))

    def start(self, vehicle: Any) -> tuple[DriveState, Any]:
        """`reset`, with that vehicle as the ego."""
        state = self._state_in(self.scene.recorded_row(vehicle, jnp.int32(0)))
        return state, self._observe(state)

    def step(
        self, key: jax.Array, state: DriveState, action: jax.Array
    ) -> tuple[DriveState, TimeStep]:
        before, action = state.ego, jnp.clip(action, -1, 1)
        distance, speed = move(before.distance, before.speed, MAX_ACCELERATION * action[0])
        ego = self.scene.at(before, distance)._replace(speed=speed, frame=before.frame + 1)
        traffic = state.traffic + self._in_frame(self.scene.window(state.traffic), before).sum()
        others, present = self.others(ego, traffic)
        seen, time = sensing.scan(ego, others, present), state.time + 1

        collides = (present & rectangles_touch(ego, others)).any()
        has_collided, arrived = state.has_collided | collides, distance > ego.path_length
        # Only a collision is terminal. A learned reward pays by the step, and arriving must not
        # forfeit it.
        terminated = collides & self._stop_on_collision
        ended = terminated | arrived | (time >= self.max_episode_steps)
        recorded = self.scene.row(self.scene.recorded_row(ego.id, time))
        squared_error = state.squared_error + (ego.x - recorded.x) ** 2 + (ego.y - recorded.y) ** 2
        extras = {
            "completed": arrived & ~has_collided,
            "collided": collides & ~state.has_collided,
            "timed_out": ended & ~arrived & ~has_collided,
            "distance": distance - before.distance,
            "position_error": jnp.where(ended, jnp.sqrt(squared_error / time), 0),
        }
        features = {"obs": self._observe(state, sensing.as_set), "action": action}
        features = jax.tree.map(lambda x: x[None], features)
        extras = jax.tree.map(jnp.float32, extras) | {"features": features}
        extras["features_valid"] = jnp.ones(1, bool)

        reward = jnp.where(seen[1:, 0].min() < _TOO_CLOSE, _PENALTY, _SPEED_REWARD * before.speed)
        state = DriveState(ego, jnp.int32(traffic), seen, time, has_collided, squared_error)
        metrics = {"completed": extras["completed"], "collided": has_collided}
        obs = self._observe(state)
        return state, TimeStep(obs, reward, terminated, arrived, extras, metrics=metrics)

    def others(self, ego: Vehicles, traffic: jax.Array) -> tuple[Vehicles, jax.Array]:
        """Some vehicles, and which of them are there with the ego."""
        others = self.scene.window(traffic)
        return others, self._in_frame(others, ego) & (others.id != ego.id)

    def demonstrations(self, key: jax.Array, n: int) -> dict[str, Any]:
        """Steps of the recorded drivers, drawn with replacement and laid out as the features."""
        steps = self._expert
        chosen = jax.random.randint(key, (checks.count("n", n),), 0, len(steps.row), jnp.int32)
        row, distance, speed, action = (jnp.asarray(column)[chosen] for column in steps)
        states = jax.vmap(self._state_in)(row, distance, speed)
        seen = jax.vmap(lambda state: self._observe(state, sensing.as_set))(states)
        return {"obs": seen, "action": action[:, None]}

    def expert_action(self, state: DriveState) -> jax.Array:
        """What the recorded driver does at this step, and 0 after its last."""
        ids = self.scene.rows.id[self._expert.row]
        starts = jnp.asarray(ids.searchsorted(np.arange(len(self.scene.tracks) + 1)), jnp.int32)
        index = starts[state.ego.id] + state.time
        return jnp.where(
            index < starts[state.ego.id + 1], jnp.asarray(self._expert.action)[index], 0
        )[None]

    @cached_property
    def expert_metrics(self) -> dict[str, float]:
        steps, drives = self._expert, len(self.scene.egos)
        is_close = nearest_after(self.scene, steps) < _TOO_CLOSE
        total = np.where(is_close, _PENALTY, _SPEED_REWARD * steps.speed).sum()
        return {"expert_return": float(total) / drives, "expert_length": len(steps.row) / drives}

    def write_tracks(self, path: PathLike) -> None:
        """The traffic, as a file that the option `tracks` reads."""
        write_tracks(as_path("path", path), self.scene.recordings)

    def render(self, state: DriveState) -> np.ndarray:
        return draw_drive(self.scene, state).pixels()

    @cached_property
    def _expert(self) -> Any:
        return expert_steps(self.scene)

    def _observe(self, state: DriveState, from_lidar: Any = None) -> Any:
        seen, ego = (from_lidar or self._from_lidar)(state.lidar), state.ego
        if not self._sees_progress:
            return seen
        first = self.scene.row(self.scene.recorded_row(ego.id, jnp.int32(0)))
        lag = first.distance + first.speed * DT * (ego.frame - first.frame) - ego.distance
        progress = jnp.stack([ego.speed - first.speed, lag, ego.path_length - ego.distance])
        return {"obs": seen, "progress": progress}

    def _state_in(self, row: jax.Array, distance: Any = None, speed: Any = None) -> DriveState:
        """At that row's frame, with its vehicle as the ego: where it was, unless told otherwise."""
        ego, traffic = self.scene.row(row), jnp.asarray(self.scene.frame_start)[row]
        if distance is not None:
            ego = self.scene.at(ego, distance)._replace(speed=speed)
        seen = sensing.scan(ego, *self.others(ego, traffic))
        return DriveState(ego, traffic, seen, jnp.int32(0), jnp.bool_(False), jnp.float32(0))

    @staticmethod
    def _in_frame(vehicles: Vehicles, ego: Vehicles) -> jax.Array:
        return (vehicles.frame == ego.frame) & (vehicles.recording == ego.recording)
