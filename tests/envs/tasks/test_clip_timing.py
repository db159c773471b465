"""Clips whose frames are repeated, uneven, trimmed or joined."""

import json

import jax
import numpy as np
import pytest

from purerl.envs.tasks.humanoid.clip_files import SHIPPED, read_clip
from purerl.envs.tasks.humanoid.motions import Motions
from tests.envs.tasks.test_humanoid import DATA, KEY, close, needs_samples
from tests.envs.tasks.test_motions import FRAME, WALK, same_poses

ROWS = np.arange(len(WALK["dof_positions"]))


@pytest.fixture
def walk(tmp_path):
    def walk(rows, fps, **changes):
        arrays = {name: x[rows] if x.ndim > 1 else x for name, x in WALK.items()}
        arrays |= {name: change(arrays[name]) for name, change in changes.items()}
        np.savez(tmp_path / "walk.npz", **arrays | {"fps": fps})
        return read_clip(tmp_path / "walk.npz")

    return walk


@pytest.fixture
def turning(tmp_path):
    """At 1 m/s along x and 1 rad/s about the vertical, with quaternions of either sign."""

    def turning(seconds, clock=None):
        clock = np.append(0, np.cumsum(seconds)) if clock is None else clock
        frames = np.tile(np.array(FRAME, float), (len(clock), 1))
        frames[:-1, 0], frames[:, 1] = seconds, clock
        frames[:, 4], frames[:, 6] = np.cos(clock / 2), np.sin(clock / 2)
        frames[::3, 4:16] *= -1
        (tmp_path / "turn.txt").write_text(json.dumps({"Frames": frames.tolist()}))
        return read_clip(tmp_path / "turn.txt")

    return turning


def speeds(clip):
    return np.linalg.norm(np.diff(clip.position[:, :2], axis=0), axis=1) * clip.fps


def duration(clip):
    return (len(clip.position) - 1) / clip.fps


@pytest.mark.parametrize("name", SHIPPED)
def test_the_shipped_clips_are_left_alone(name):
    clip, stored = read_clip(SHIPPED[name]), np.load(SHIPPED[name])
    assert (clip.fps, clip.cuts) == (30, ())
    np.testing.assert_array_equal(clip.position, stored["body_positions"][:, 0])


@pytest.mark.parametrize("times", [2, 3, 4])
def test_repeats_go_wherever_the_clip_was_trimmed(walk, times):
    rows = ROWS.repeat(times)
    for start in range(times):
        for end in range(times):
            same_poses(walk(rows[start : len(rows) - end], 30 * times), read_clip("walk"))


def test_repeats_go_whatever_their_signs_and_rounding(walk):
    rng = np.random.default_rng(0)
    clip = walk(
        ROWS.repeat(2),
        60,
        body_rotations=lambda x: x * rng.choice([-1, 1], (len(x), 1, 1)),
        dof_positions=lambda x: x + rng.uniform(-2e-6, 2e-6, x.shape),
    )
    assert (len(clip.position), clip.fps) == (len(ROWS), 30)


@pytest.mark.parametrize("fps", [31, 36, 50, 75, 100])
def test_a_rate_that_is_no_multiple_of_the_recordings(walk, fps):
    clip = walk(np.arange(len(ROWS) * fps // 30) * 30 // fps, fps)
    np.testing.assert_allclose(speeds(clip), speeds(read_clip("walk"))[: len(speeds(clip))], 0.02)


@pytest.mark.parametrize(("times", "at_the_seam"), [(1, 2), (2, 1), (2, 3), (2, 4), (3, 1)])
def test_a_seam_of_more_or_fewer_repeats_is_no_stop(walk, times, at_the_seam):
    clip = walk(ROWS.repeat(np.where(ROWS == 40, at_the_seam, times)), 30 * times)
    np.testing.assert_allclose(speeds(clip), speeds(read_clip("walk")), 0.02)


def test_parts_that_repeat_differently_each_keep_their_speed(turning):
    clock = np.concatenate(
        [np.arange(0, 60, 2).repeat(2), np.arange(60, 90), np.arange(90, 150, 3).repeat(3)]
    )
    close(speeds(turning([1 / 60] * (len(clock) - 1), clock / 60)), 1, 0.03)


@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.parametrize("row", [0, 30, ROWS[-1]])
@pytest.mark.parametrize("frames", [2, 15, 200])
def test_a_pause_stays(walk, times, row, frames):
    clip = walk(ROWS.repeat(times * np.where(row == ROWS, 1 + frames, 1)), 30 * times)
    assert clip.fps == 30
    close(speeds(clip), np.insert(speeds(read_clip("walk")), row, np.zeros(frames)))


@pytest.mark.parametrize("seed", range(5))
def test_uneven_durations_keep_the_time_the_speed_and_the_spin(turning, seed):
    seconds = 10 ** np.random.default_rng(seed).uniform(-4, 0.3, 30)
    seconds[7] = 0  # As where two files were joined.
    clip = turning(seconds)
    assert duration(clip) == pytest.approx(seconds.sum())
    at = jax.vmap(Motions([clip], [1], 0).at, (None, 0))
    qvel = jax.jit(at)(0, np.linspace(0, duration(clip), 50))[1]
    close(qvel[:, [0, 5]], 1, 1e-3)


def test_no_pair_crosses_the_jump_between_two_takes(walk):
    clip = walk(np.append(ROWS.repeat(2)[:101], ROWS.repeat(2)[21:]), 60)
    motions = Motions([clip], [1], 1 / 30)

    def pair(key):
        index, time = motions.draw(key)
        return time, motions.at(index, time)[1][:2], motions.at(index, time - 1 / 30)[1][:2]

    times, *velocities = jax.jit(jax.vmap(pair))(jax.random.split(KEY, 2000))
    assert np.linalg.norm(velocities, axis=-1).max() < 2
    assert (times < 50 / 30).mean() == pytest.approx(0.43, abs=0.04)


@needs_samples
@pytest.mark.parametrize("name", ["walk", "run", "backflip"])
def test_fast_motion_is_no_jump(name):
    assert read_clip(DATA / f"motions/humanoid3d_{name}.txt").cuts == ()


def test_angles_from_0_to_a_full_turn(walk):
    def wrapped(joints):
        is_lone = np.isin(WALK["dof_names"], ["left_elbow", "right_elbow"])
        return np.where(is_lone, joints % (2 * np.pi), joints)

    same_poses(walk(ROWS, 30, dof_positions=wrapped), read_clip("walk"))
