"""Several clips as one table, which gives MuJoCo states at any time inside `jit`."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

from purerl.envs.tasks.humanoid import kinematics
from purerl.envs.tasks.humanoid.clip_timing import Clip
from purerl.envs.tasks.humanoid.kinematics import by_hinge
from purerl.envs.tasks.humanoid.skeleton import HIGH, LOW, TRIPLES


class Motions:
    """`gap` is the seconds between the two frames of a pair.

    Attributes:
        durations: Of each clip, in seconds.
    """

    def __init__(self, clips: Sequence[Clip], weights: Any, gap: float) -> None:
        counts = np.array([len(clip.position) for clip in clips], np.int32)
        self._fps = np.array([clip.fps for clip in clips], np.float32)
        self._starts, self._counts = counts.cumsum(dtype=np.int32) - counts, counts
        self._weights = weights
        self.durations = ((counts - 1) / self._fps).astype(np.float32)
        for clip, duration in zip(clips, self.durations, strict=True):
            if duration < 0.999 * gap:
                raise ValueError(
                    f"{clip.name} lasts {duration:.3g} s; give at least a step, of {gap:.3g} s."
                )
        spans = [_spans(*pair, gap) for pair in zip(clips, self.durations, strict=True)]
        self._span_clips = np.repeat(np.arange(len(clips), dtype=np.int32), list(map(len, spans)))
        self._spans = np.concatenate(spans, dtype=np.float32)
        self._poses = np.concatenate([_poses(clip) for clip in clips], dtype=np.float32)
        self._velocities = np.concatenate([_velocities(clip) for clip in clips], dtype=np.float32)

    def draw(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A clip by weight, and a time that has a whole gap before it with no cut in it."""
        clip_key, time_key = jax.random.split(key)
        earliest, latest, shares = jnp.asarray(self._spans).T
        weights = jnp.asarray(self._weights, jnp.float32)[self._span_clips] * shares
        span = jax.random.choice(clip_key, len(weights), p=weights)
        time = jax.random.uniform(time_key, (), jnp.float32, earliest[span], latest[span])
        return jnp.asarray(self._span_clips)[span], time

    def at(self, clip: Any, time: Any) -> tuple[jax.Array, jax.Array]:
        """`qpos, qvel`, with the joints as they are in the clip, even beyond their ranges."""
        return self.with_spins(clip, time)[:2]

    def with_spins(self, clip: Any, time: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Also the ball joints' angular velocities, which `qvel` loses where hinges line up."""
        start, count, fps = (jnp.asarray(x)[clip] for x in (self._starts, self._counts, self._fps))

        def neighbours(table: Any, place: jax.Array, length: jax.Array) -> tuple[jax.Array, ...]:
            place = jnp.clip(place, 0, length - 1)
            index = place.astype(jnp.int32)
            # The barrier keeps XLA from computing on all of the table as it compiles.
            table = jax.lax.optimization_barrier(jnp.asarray(table))
            following = jnp.minimum(index + 1, length - 1)
            return table[start + index], table[start + following], place - index

        before, after, share = neighbours(self._poses, time * fps, count)
        position, angles = jnp.split((before + share * (after - before))[:7], [3])
        turns = kinematics.slerp(before[7:].reshape(-1, 4), after[7:].reshape(-1, 4), share)
        triples = kinematics.to_hinges(
            kinematics.from_quaternion(turns[1:]), LOW[TRIPLES], HIGH[TRIPLES]
        )

        # The difference of two frames is the velocity halfway between them.
        before, after, share = neighbours(self._velocities, time * fps - 0.5, count - 1)
        velocity, rates, spin, spins = jnp.split(before + share * (after - before), [3, 7, 10])
        triple_rates = kinematics.hinge_rates(triples, spins.reshape(-1, 3))
        return (
            jnp.concatenate([position, turns[0], by_hinge(triples, angles)]),
            jnp.concatenate([velocity, spin, by_hinge(triple_rates, rates)]),
            spins.reshape(-1, 3),
        )


def _spans(clip: Clip, duration: float, gap: float) -> np.ndarray:
    """Between its cuts: the earliest and latest time of a pair, and its share of the pairs."""
    if not clip.cuts:
        return np.array([[gap, duration, 1]])
    margin = 1.5 / clip.fps  # Velocities are interpolated from that far away.
    starts, ends = np.transpose(clip.cuts)
    earliest, latest = np.append(0, ends + margin) + gap, np.append(starts - margin, duration)
    if not (lengths := np.maximum(latest - earliest, 0)).any():
        raise ValueError(
            f"{clip.name} jumps at {starts[0]:.3g} s, and never moves smoothly for a step, of "
            f"{gap:.3g} s; give a longer clip."
        )
    return np.stack([earliest, latest, lengths / lengths.sum()], 1)[lengths > 0]


def _poses(clip: Clip) -> np.ndarray:
    return np.hstack([clip.position, clip.angles, clip.quaternions.reshape(len(clip.angles), -1)])


def _velocities(clip: Clip) -> np.ndarray:
    """From each frame to the next, and a spare row so that they line up with the poses."""
    before, after = (
        Rotation.from_quat(x.reshape(-1, 4), scalar_first=True)
        for x in (clip.quaternions[:-1], clip.quaternions[1:])
    )
    spins = (before.inv() * after).as_rotvec().reshape(len(clip.angles) - 1, -1)
    changes = np.hstack([np.diff(clip.position, axis=0), np.diff(clip.angles, axis=0), spins])
    return clip.fps * np.pad(changes, ((0, 1), (0, 0)))
