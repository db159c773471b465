"""From frames as a file stores them, repeated, uneven or joined, to poses at a steady rate."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial.transform import Rotation

MAX_RESAMPLED_FRAMES = 250_000
_LOWEST_RATE, _HIGHEST_RATE = 60, 480  # Of resampling.
# In seconds. A pose that is held for longer, in all or beyond its neighbours, is a pause.
_LONGEST_HOLD, _LONGEST_EXTRA_HOLD = 0.25, 0.07
_FASTEST = 5, 30  # In m/s and rad/s. DeepMimic's own walk has a twitch of 15 rad/s.


class Clip(NamedTuple):
    """Poses at a steady rate.

    Attributes:
        position: The pelvis's, as [frames, 3].
        quaternions: The pelvis's in the world, then each three-hinge joint's, as [frames, 9, 4].
        angles: Of the elbows and the knees, as [frames, 4].
        cuts: The start and end, in seconds, of each jump from one take to another.
    """

    name: str
    fps: float
    position: np.ndarray
    quaternions: np.ndarray
    angles: np.ndarray
    cuts: tuple[tuple[float, float], ...] = ()


class Frames(NamedTuple):
    """Poses as in a `Clip`, each with its time in seconds."""

    times: np.ndarray
    position: np.ndarray
    quaternions: np.ndarray
    angles: np.ndarray

    def take(self, rows: np.ndarray) -> "Frames":
        return Frames(*(table[rows] for table in self))


def at_a_steady_rate(name: str, frames: Frames) -> Clip:
    frames = _without_repeats(frames.take(np.diff(frames.times, append=np.inf) > 0))
    cuts, steps = _cuts(frames), np.diff(frames.times)
    if np.ptp(steps) > steps.mean() / 100:
        frames = _at(frames, _steady_times(name, frames.times))
    fps = round(float((len(frames.times) - 1) / frames.times[-1]), 9)
    return Clip(name, fps, frames.position, frames.quaternions, frames.angles, cuts)


def _moves(frames: Frames) -> tuple[np.ndarray, np.ndarray]:
    """From each frame to the next: the pelvis's metres, and the most radians of any joint."""
    before, after = frames.quaternions[:-1], frames.quaternions[1:]
    # A quaternion and its negative are the same rotation.
    chords = np.minimum(*(np.linalg.norm(after - x, axis=-1) for x in (before, -before)))
    turns = np.hstack([4 * np.arcsin(chords / 2), abs(np.diff(frames.angles, axis=0))])
    return np.linalg.norm(np.diff(frames.position, axis=0), axis=-1), turns.max(-1)


def _without_repeats(frames: Frames) -> Frames:
    """Exporters reach a higher rate by repeating frames, which would make velocities zero."""
    metres, radians = _moves(frames)
    starts = np.flatnonzero(np.append(True, (metres > 2e-5) | (radians > 1e-4)))
    if len(starts) in (1, len(frames.times)):
        return frames
    counts = np.diff(starts, append=len(frames.times))
    frame_seconds = np.diff(frames.times)[np.minimum(starts, len(metres) - 1)]
    is_long = (counts > 1) & (counts * frame_seconds > _LONGEST_HOLD)
    brief = np.where(is_long, 1, counts)
    # Trimming may have cut the first and last repeats short, so they say nothing of the rate.
    inner = brief[1:-1] if len(brief) > 2 else brief.min(keepdims=True)
    usual = np.pad(median_filter(inner, 5, mode="mirror"), 1, "edge")[: len(counts)]
    is_extra = (counts - usual) * frame_seconds > _LONGEST_EXTRA_HOLD
    is_pause = is_long | is_extra | (counts > 2 * usual)

    # In frames of the file: how long each pose takes to reach the next, and how long it waits.
    steps = usual.astype(float)
    moving = np.flatnonzero(~is_pause[1:-1]) + 1
    if len(moving):
        steps = np.interp(np.arange(len(counts)), moving, _evened(counts[moving]))
    waits = np.where(is_pause, np.maximum(counts - steps, 0), 0)
    places = np.append(0, np.stack([waits, steps], 1).cumsum()[:-1])
    kept = np.stack([np.ones(len(waits), bool), waits > 0], 1).ravel()

    # A first pose that was cut short began before the file does.
    places = places[kept] + counts[0] - waits[0] - steps[0]
    rows = np.clip(places.astype(int), 0, len(metres) - 1)
    times = frames.times[rows] + (places - rows) * np.diff(frames.times)[rows]
    return frames.take(np.repeat(starts, 2)[kept])._replace(times=times - times[0])


def _evened(counts: np.ndarray) -> np.ndarray:
    """Their mean over each stretch that keeps one rate, such as 2.5 for 2, 3, 2, 3."""
    ends, evened = np.append(0, counts.cumsum()), np.empty(len(counts))
    stretches = [(0, len(counts))]
    while stretches:
        first, last = stretches.pop()
        evened[first:last] = mean = (ends[last] - ends[first]) / (last - first)
        drift = abs(ends[first:last] - np.linspace(ends[first], ends[last], last - first, False))
        if drift.max() > mean:
            middle = first + int(drift.argmax())
            stretches += [(first, middle), (middle, last)]
    return evened


def _cuts(frames: Frames) -> tuple[tuple[float, float], ...]:
    """Steps that are far larger than those around them, and faster than a body moves."""
    seconds = np.diff(frames.times)
    is_cut = np.zeros(len(seconds), bool)
    for moved, fastest in zip(_moves(frames), _FASTEST, strict=True):
        is_cut |= (moved > 3 * median_filter(moved, 5, mode="mirror")) & (moved > fastest * seconds)
    return tuple((frames.times[row], frames.times[row + 1]) for row in np.flatnonzero(is_cut))


def _steady_times(name: str, times: np.ndarray) -> np.ndarray:
    """They include every one of `times` if they can, and are otherwise several times as dense."""
    duration, shortest = times[-1], np.diff(times).min()
    if duration * _LOWEST_RATE > MAX_RESAMPLED_FRAMES:
        raise ValueError(
            f"{name} lasts {duration:,.0f} s at an uneven rate; give it a steady one, or cut it to "
            f"at most {MAX_RESAMPLED_FRAMES // _LOWEST_RATE:,} s."
        )
    is_on_a_grid = np.allclose(times / shortest, np.round(times / shortest), 0, 0.01)
    rate = 1 / shortest if is_on_a_grid else max(4 / shortest, _LOWEST_RATE)
    steps = min(round(duration * min(rate, _HIGHEST_RATE)), MAX_RESAMPLED_FRAMES)
    return np.linspace(0, duration, max(steps, 1) + 1)


def _at(frames: Frames, times: np.ndarray) -> Frames:
    rows = np.minimum(np.searchsorted(frames.times, times, "right"), len(frames.times) - 1)
    before, after = frames.take(rows - 1), frames.take(rows)
    share = ((times - before.times) / (after.times - before.times))[:, None]
    start, end = (
        Rotation.from_quat(x.quaternions.reshape(-1, 4), scalar_first=True) for x in (before, after)
    )
    turns = (start.inv() * end).as_rotvec().reshape(len(times), -1) * share
    turned = (start * Rotation.from_rotvec(turns.reshape(-1, 3))).as_quat(scalar_first=True)
    return Frames(
        times,
        before.position + share * (after.position - before.position),
        turned.reshape(before.quaternions.shape),
        before.angles + share * (after.angles - before.angles),
    )
