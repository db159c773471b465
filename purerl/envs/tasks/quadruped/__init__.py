"""A four-legged robot that follows a commanded speed and turn, small enough for a CPU."""

import functools
import threading
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from purerl.core import checks
from purerl.core.env import Env, TimeStep
from purerl.core.spaces import Box
from purerl.envs.canvas import ACCENT, INK, Canvas

MODEL = Path(__file__).with_name("quadruped.xml")
SUBSTEPS = 4
ACTION_SCALE, SPIN_SCALE, SPEED_SCALE = 0.5, 0.25, 0.05  # So that all sensors are of one size.

_POSITIONS, _SPEEDS, _JOINTS = 19, 18, 12
_DOWN = np.array([0, 0, -1], np.float32)
_PUSH_EVERY = 100  # Steps, on average.
_LEGS = "front_left", "front_right", "rear_left", "rear_right"
_OTHER_SIDE, _JOINT_SIGNS = [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8], [-1, 1, 1] * 4


class State(NamedTuple):
    qpos: jax.Array
    qvel: jax.Array
    command: jax.Array
    action: jax.Array
    time: jax.Array
    missed: jax.Array  # The sum of the errors in forward speed.


class Quadruped(Env):
    """12 joints with position control at 50 Hz, simulated by MuJoCo's C engine on the host.

    Args:
        max_speed: Each episode's forward command is from a third of this to all of it, in m/s.
        friction: Of the feet.
        payload: Mass added to the trunk, in kg. The robot weighs 11.6.
        motor_strength: A factor on the motors' stiffness and torque.
        push: The most sideways and forward speed that a shove adds, in m/s.

    Attributes:
        mirror: Its symmetry from left to right, for a config's `mirror`.
    """

    observation_space = {  # noqa: RUF012
        "sensors": Box(-np.inf, np.inf, (30,)),  # Gravity, gyroscope, joint angles and speeds.
        "command": Box(-np.inf, np.inf, (2,)),
        "privileged": Box(-np.inf, np.inf, (7,)),  # Velocity, height and the three properties.
    }
    action_space = Box(-1.0, 1.0, (_JOINTS,))
    obs_groups = {"actor": ("command", "sensors")}  # noqa: RUF012
    max_episode_steps = 250
    render_fps = 50
    mirror = {  # noqa: RUF012
        "obs": {
            "sensors": {
                "order": [*range(6), *(x + start for start in (6, 18) for x in _OTHER_SIDE)],
                "signs": [1, -1, 1, -1, 1, -1, *_JOINT_SIGNS, *_JOINT_SIGNS],
            },
            "command": {"signs": [1, -1]},
            "privileged": {"signs": [1, -1, 1, 1, 1, 1, 1]},
        },
        "action": {"order": _OTHER_SIDE, "signs": _JOINT_SIGNS},
    }

    def __init__(
        self,
        max_speed: float = 1.0,
        friction: float = 0.8,
        payload: float = 0.0,
        motor_strength: float = 1.0,
        push: float = 0.0,
    ) -> None:
        self.max_speed = checks.non_negative("max_speed", max_speed)
        self.push = checks.non_negative("push", push)
        self.properties = (
            checks.positive("friction", friction),
            checks.number("a mass over -5 kg", lambda x: x > -5)("payload", payload),
            checks.positive("motor_strength", motor_strength),
        )

    def reset(self, key: jax.Array) -> tuple[State, Any]:
        pose_key, command_key = jax.random.split(key)
        jitter = jax.random.uniform(pose_key, (_JOINTS,), jnp.float32, -0.1, 0.1)
        low, high = np.array([[1 / 3, -0.5], [1, 0.5]], np.float32)
        command = self.max_speed * jax.random.uniform(command_key, (2,), jnp.float32, low, high)
        qpos = jnp.asarray(_engine().standing).at[7:].add(jitter)
        zeros = functools.partial(jnp.zeros, dtype=jnp.float32)
        state = State(qpos, zeros(_SPEEDS), command, zeros(_JOINTS), zeros(()), zeros(()))
        return state, self._observe(state)

    def step(self, key: jax.Array, state: State, action: jax.Array) -> tuple[State, TimeStep]:
        when, *shove = jax.random.uniform(key, (3,), jnp.float32, -1, 1)
        shove_size = jnp.where(abs(when) < 1 / _PUSH_EVERY, self.push, 0)
        qvel = state.qvel.at[:2].add(shove_size * jnp.stack(shove))
        targets = _engine().standing[7:] + ACTION_SCALE * jnp.clip(action, -1, 1)
        inputs = jnp.concatenate([state.qpos, qvel, targets, jnp.array(self.properties)])
        like = np.zeros(_POSITIONS + _SPEEDS, np.float32)
        moved = jax.pure_callback(_advance, like, jnp.float32(inputs), vmap_method="expand_dims")
        qpos, qvel = moved[:_POSITIONS], moved[_POSITIONS:]

        velocity, down = _in_trunk(qpos, qvel[:3]), _in_trunk(qpos, _DOWN)
        miss = velocity[0] - state.command[0]
        following = jnp.exp(-(miss**2 + velocity[1] ** 2) / 0.15)
        turning = jnp.exp(-jnp.square(qvel[5] - state.command[1]) / 0.5)
        wobble = 0.5 * velocity[2] ** 2 + 0.02 * jnp.square(qvel[3:5]).sum() + 2 * (1 + down[2])
        jerk = 0.02 * jnp.square(action - state.action).mean()
        reward = jnp.maximum(following * (2 + turning) / 3 + 0.05 - 0.2 * wobble - jerk, 0)

        has_fallen = (qpos[2] < 0.15) | (down[2] > -0.6)
        state = State(qpos, qvel, state.command, action, state.time + 1, state.missed + abs(miss))
        success = ~has_fallen & (state.missed / state.time < 0.2)
        return state, TimeStep(
            self._observe(state), reward, has_fallen, metrics={"success": success}
        )

    def render(self, state: State) -> np.ndarray:
        """From its right, on a floor with a mark every half metre."""
        data = mujoco.MjData(model := _engine().model)
        data.qpos[:] = np.nan_to_num(state.qpos)
        mujoco.mj_kinematics(model, data)
        x = data.qpos[0]
        canvas = Canvas((x - 0.6, x + 0.6), (-0.08, 0.6), 360)
        canvas.line([(x - 1, 0), (x + 1, 0)], 0.006, INK)
        for mark in np.floor(2 * x) / 2 + np.arange(-2, 3) / 2:
            canvas.line([(mark, 0), (mark, -0.04)], 0.006, INK)
        hips = [data.body(f"{leg}_hip").xpos[::2] for leg in _LEGS]
        for leg, hip in sorted(zip(_LEGS, hips, strict=True), key=lambda x: "right" in x[0]):
            joints = [hip, data.body(f"{leg}_calf").xpos[::2], data.geom(f"{leg}_foot").xpos[::2]]
            canvas.line(joints, 0.03, ACCENT if "right" in leg else INK)
        canvas.line([(hips[0] + hips[1]) / 2, (hips[2] + hips[3]) / 2], 0.1, ACCENT)
        return canvas.pixels()

    def _observe(self, state: State) -> dict[str, jax.Array]:
        qpos, qvel = state.qpos, state.qvel
        down, angles = _in_trunk(qpos, _DOWN), qpos[7:] - _engine().standing[7:]
        hidden = [_in_trunk(qpos, qvel[:3]), qpos[2:3], jnp.array(self.properties)]
        return {
            "sensors": jnp.concatenate(
                [down, SPIN_SCALE * qvel[3:6], angles, SPEED_SCALE * qvel[6:]]
            ),
            "command": state.command,
            "privileged": jnp.concatenate(hidden),
        }


def _in_trunk(qpos: jax.Array, vector: Any) -> jax.Array:
    """A vector of the world, in the trunk's frame."""
    w, axis = qpos[3], -qpos[4:7]
    return vector + 2 * jnp.cross(axis, jnp.cross(axis, vector) + w * vector)


class _Engine:
    """One model, whose properties are set anew for each row. Nothing is kept between rows."""

    def __init__(self) -> None:
        self.model = model = mujoco.MjModel.from_xml_path(str(MODEL))
        self.standing = np.array(model.key("standing").qpos, np.float32)
        self._data, self._turn = mujoco.MjData(model), threading.Lock()
        scaled = (
            model.actuator_gainprm[:, 0],
            model.actuator_biasprm[:, 1],
            model.actuator_forcerange,
        )
        self._motors = [(x, x.copy()) for x in scaled]
        masses = model.body_mass[1:2], model.body_subtreemass[:2]
        self._masses = [(x, x.copy()) for x in masses]

    def advance(self, rows: np.ndarray) -> np.ndarray:
        """A blow-up gives NaN, which ends the episode."""
        model, data, size = self.model, self._data, _POSITIONS + _SPEEDS
        outputs = np.full((len(rows), size), np.nan, np.float32)
        qpos, qvel, ctrl, start = data.qpos, data.qvel, data.ctrl, data.qacc_warmstart
        friction = model.geom_friction[:, 0]
        with self._turn:  # Seeds on threads share it.
            for index in np.flatnonzero(np.isfinite(rows).all(1)):
                row = rows[index]
                qpos[:], qvel[:], ctrl[:] = row[:_POSITIONS], row[_POSITIONS:size], row[size:-3]
                friction[:], start[:], data.time = row[-3], 0, 1
                for field, own in self._masses:
                    np.add(own, row[-2], out=field)
                for field, own in self._motors:
                    np.multiply(own, row[-1], out=field)
                mujoco.mj_step(model, data, SUBSTEPS)
                if data.time > 1:  # After a blow-up MuJoCo starts afresh, and only that tells.
                    outputs[index, :_POSITIONS], outputs[index, _POSITIONS:] = qpos, qvel
        return outputs


_engine = functools.cache(_Engine)


def _advance(inputs: Any) -> np.ndarray:
    rows = np.asarray(inputs, float).reshape(-1, inputs.shape[-1])
    return _engine().advance(rows).reshape(*inputs.shape[:-1], -1)
