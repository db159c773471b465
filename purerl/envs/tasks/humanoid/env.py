"""A humanoid that starts in a pose from a clip, and is judged on pairs of its frames."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct
from scipy.spatial import ConvexHull

from purerl.core import checks
from purerl.core.env import Env, TimeStep
from purerl.core.files import digest_of
from purerl.core.rollout import FEATURES, FEATURES_VALID
from purerl.core.spaces import Box
from purerl.envs.canvas import ACCENT, GOOD, INK, PAPER, Canvas
from purerl.envs.tasks.humanoid.clip_files import Clip, read_clip
from purerl.envs.tasks.humanoid.commands import COMMAND_SIZE, Command, Commands
from purerl.envs.tasks.humanoid.kinematics import (
    FRAME_SIZE,
    body_poses,
    frame,
    heading,
    posture,
    sole_height,
)
from purerl.envs.tasks.humanoid.motions import Motions
from purerl.envs.tasks.humanoid.physics import ENGINES
from purerl.envs.tasks.humanoid.skeleton import BODIES, FOOT_CORNERS, HIGH, LOW, mjcf

STEPS_A_SECOND = 30
_MAX_POSTURES = 1024
_CLEARANCE = 1e-4  # With none, rounding would decide whether a foot starts in contact.


Poses = tuple[np.ndarray, np.ndarray]

_REACH, _MARK_SPACING = 1.1, 0.5
_FAR_SIDE = {ACCENT: "#a9cbf0", GOOD: "#aedcbb"}


class HumanoidState(struct.PyTreeNode):
    """The simulator's state.

    Attributes:
        frame: What `qpos` and `qvel` look like.
        clip: The one that the episode began in.
        clip_time: Where in it.
        means: Of the speed, the pose distance and any command's errors, over the episode so far.
        command: With `commanded_speed`, what it is to do now.
    """

    qpos: jax.Array
    qvel: jax.Array
    frame: jax.Array
    clip: jax.Array
    clip_time: jax.Array
    time: jax.Array
    means: jax.Array
    command: Command | None = None


class Humanoid(Env):
    """An action sets each hinge's target, from `zero_action`, in `action_scale` ranges."""

    action_space = Box(-1.0, 1.0, LOW.shape)
    max_episode_steps: int
    render_fps = STEPS_A_SECOND

    def __init__(
        self,
        motions: Any = "run",
        motion_weights: Any = None,
        target_speed: Any = None,
        fall_height: Any = 0.5,
        max_episode_steps: int = 300,
        physics: str | None = None,
        substeps: int = 4,
        self_collision: bool = True,
        damping_ms: int = 100,
        local_root: bool = False,
        zero_action: str = "middle",
        action_scale: Any = 1.0,
        commanded_speed: Any = None,
        max_turn: Any = 1.6,
        command_steps: int = 120,
    ) -> None:
        sources = checks.one_or_more("motions", motions, checks.anything)
        weights = _weights(motion_weights, len(sources))
        self._target_speed = checks.optional(checks.non_negative)("target_speed", target_speed)
        if np.ndim(target_speed):
            raise ValueError(f"target_speed is {target_speed}; give one number, or vmap over them.")
        self._fall_height = checks.non_negative("fall_height", fall_height)
        self.max_episode_steps = checks.count("max_episode_steps", max_episode_steps)
        physics = checks.optional(checks.one_of(*ENGINES))("physics", physics)
        damping_ms = checks.count("damping_ms", damping_ms)
        timestep = 1 / (STEPS_A_SECOND * checks.count("substeps", substeps))

        self._frame = partial(frame, local_root=checks.flag("local_root", local_root))
        if target_speed is not None and (local_root or commanded_speed is not None):
            raise ValueError(
                f"target_speed is {target_speed}, which is along the world's x; set local_root "
                "to false and give no commanded_speed, or give commanded_speed in its place."
            )
        max_turn = checks.non_negative("max_turn", max_turn)
        command_steps = checks.count("command_steps", command_steps)
        self._commands = None
        if commanded_speed is not None:
            self._commands = Commands(commanded_speed, max_turn, command_steps)
        size = FRAME_SIZE + COMMAND_SIZE * (commanded_speed is not None)
        self.observation_space = Box(-np.inf, np.inf, (size,))
        self._action_scale = checks.positive("action_scale", action_scale)
        zero_action = checks.one_of("middle", "clips")("zero_action", zero_action)

        clips = [read_clip(source) for source in sources]
        self.data_digest = digest_of(Path(clip.name) for clip in clips)
        self.motions = Motions(list(map(_on_the_floor, clips)), weights, 1 / STEPS_A_SECOND)
        self._rest = (LOW + HIGH) / 2
        if zero_action == "clips":
            self._rest = self._over_clips(lambda qpos: qpos[7:]).mean(0)
        physics = physics or ("mujoco" if jax.default_backend() == "cpu" else "mjx")
        text = mjcf(timestep, self_collision, damping_ms, for_mjx=physics == "mjx")
        self._advance = ENGINES[physics](mujoco.MjModel.from_xml_string(text), substeps)

    def reset(self, key: jax.Array) -> tuple[HumanoidState, jax.Array]:
        clip, time = self.motions.draw(key)
        qpos, qvel = self.motions.at(clip, time)
        qpos = qpos.at[7:].set(jnp.clip(qpos[7:], LOW, HIGH))
        qpos = qpos.at[2].add(jnp.maximum(_CLEARANCE - sole_height(qpos), 0))
        command = None
        if self._commands:
            command = self._commands.draw(jax.random.fold_in(key, 2), heading(qpos))
        seen, means = self._frame(qpos, qvel), jnp.zeros(4 if command else 2, jnp.float32)
        state = HumanoidState(qpos, qvel, seen, clip, time, jnp.int32(0), means, command)
        return state, _observe(state)

    def step(
        self, key: jax.Array, state: HumanoidState, action: jax.Array
    ) -> tuple[HumanoidState, TimeStep]:
        qpos, qvel = self._advance(state.qpos, state.qvel, self.joint_targets(action))
        seen, time = self._frame(qpos, qvel), state.time + 1
        velocity = (qpos[:2] - state.qpos[:2]) * STEPS_A_SECOND
        now = {"speed": jnp.linalg.norm(velocity), "pose_distance": self._pose_distance(qpos)}
        reward: Any = 1.0
        if self._target_speed is not None:
            reward = jnp.exp(-jnp.square(self._target_speed - velocity[0]) / 4)
        if self._commands and state.command:
            reward, errors = state.command.judge(qpos, velocity)
            now |= errors
            state = state.replace(command=self._commands.following(key, state.command))

        # Evaluation sums over an episode, so each step gives the change in the means.
        change = (jnp.stack(list(now.values())) - state.means) / time
        extras = dict(zip(now, change, strict=True))
        extras |= {FEATURES: jnp.append(seen, state.frame)[None], FEATURES_VALID: jnp.ones(1, bool)}
        state = state.replace(
            qpos=qpos, qvel=qvel, frame=seen, time=time, means=state.means + change
        )
        fallen = qpos[2] < self._fall_height
        return state, TimeStep(_observe(state), reward, fallen, extras=extras, metrics=now)

    def steer(
        self, state: HumanoidState, speed: Any, heading: Any
    ) -> tuple[HumanoidState, jax.Array]:
        """`state, obs` under a command of your own, which holds until you give another."""
        if state.command is None:
            raise ValueError("This humanoid takes no commands; give it a commanded_speed.")
        for_ever = jnp.int32(np.iinfo(np.int32).max)
        state = state.replace(command=Command(jnp.float32(speed), jnp.float32(heading), for_ever))
        return state, _observe(state)

    def joint_targets(self, action: jax.Array) -> jax.Array:
        return self._rest + self._action_scale * (HIGH - LOW) * jnp.clip(action, -1, 1)

    def demonstrations(self, key: jax.Array, n: int) -> jax.Array:
        """Pairs of a clip's frames a step apart, the newer first, as the features are."""

        def pair(key: jax.Array) -> jax.Array:
            clip, time = self.motions.draw(key)
            times = time - jnp.float32([0, 1 / STEPS_A_SECOND])
            return jax.vmap(lambda time: self._frame(*self.motions.with_spins(clip, time)))(
                times
            ).ravel()

        return jax.vmap(pair)(jax.random.split(key, checks.count("n", n)))

    def render(self, state: HumanoidState) -> np.ndarray:
        return draw_beside(*jax.device_get(self._poses_to_draw(state)))

    @cached_property
    def _poses_to_draw(self) -> Any:
        def poses(state: HumanoidState) -> Any:
            duration = jnp.asarray(self.motions.durations)[state.clip]
            time = (state.clip_time + state.time / STEPS_A_SECOND) % duration
            return body_poses(state.qpos), body_poses(self.motions.at(state.clip, time)[0])

        return jax.jit(poses)

    def _pose_distance(self, qpos: jax.Array) -> jax.Array:
        """The root mean square distance of the bodies from those of the nearest clip pose."""
        squares = jnp.square(posture(qpos)[1:] - self._postures[:, 1:]).sum(-1)
        return jnp.sqrt(squares.mean(-1).min())

    @cached_property
    def _postures(self) -> np.ndarray:
        return self._over_clips(posture)

    def _over_clips(self, function: Any) -> np.ndarray:
        frames = self.motions.durations * STEPS_A_SECOND
        counts = np.round(frames * min(1, _MAX_POSTURES / frames.sum())).astype(int) + 1
        times = np.concatenate(list(map(np.linspace, 0 * frames, self.motions.durations, counts)))
        clips = np.repeat(np.arange(len(counts)), counts)
        return _in_clips(function, self.motions, clips, times)


def _observe(state: HumanoidState) -> jax.Array:
    if state.command is None:
        return state.frame
    return jnp.append(state.frame, state.command.as_seen(state.qpos))


def _on_the_floor(clip: Clip) -> Clip:
    """Recorded feet sink into the floor, and the root's height alone would give the policy away."""
    times = np.arange(len(clip.position)) / clip.fps
    heights = _in_clips(sole_height, Motions([clip], [1], 0), np.zeros(len(times), int), times)
    return clip._replace(position=clip.position - [0, 0, min(np.median(heights), 0)])


def _in_clips(function: Any, motions: Motions, clips: np.ndarray, times: np.ndarray) -> np.ndarray:
    """`function(qpos)` at those times, worked out now even if we are being traced."""
    compiled = jax.jit(jax.vmap(lambda clip, time: function(motions.at(clip, time)[0])))
    with jax.core.eval_context():
        return np.asarray(compiled(np.int32(clips), np.float32(times)))


def _weights(weights: Any, count: int) -> Any:
    if weights is None:
        return [1.0] * count
    weights = checks.one_or_more("motion_weights", weights, checks.non_negative)
    if len(weights) != count or not (checks.is_traced(weights) or sum(weights) > 0):
        raise ValueError(
            f"motion_weights is {list(weights)}; give one for each of the {count} motions, "
            "and not all zero."
        )
    return weights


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
