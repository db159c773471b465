import json

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from purerl.envs.tasks.humanoid import clip_files, skeleton
from purerl.envs.tasks.humanoid.clip_files import SHIPPED, read_clip
from purerl.envs.tasks.humanoid.clip_timing import Clip
from purerl.envs.tasks.humanoid.kinematics import frame
from purerl.envs.tasks.humanoid.motions import Motions
from tests.envs.tasks.test_humanoid import DATA, KEY, body_poses, close, needs_samples

WALK = dict(np.load(SHIPPED["walk"]))
KNEE, ELBOW, HIP = map(skeleton.HINGE_NAMES.index, ("right_knee", "right_elbow", "right_hip_x"))
FRAME = [
    0.04,
    0,
    0.9,
    0,
    *[1, 0, 0, 0] * 4,
    0,
    *([1, 0, 0, 0] * 2 + [0, 1, 0, 0, 0, 0]),
    *[1, 0, 0, 0] * 2,
    0,
]


def state_at(clip, time):
    return jax.jit(Motions([clip], [1], 1 / 30).at)(0, time)


def same_poses(clip, other):
    assert clip.fps == other.fps
    jax.tree.map(close, clip[2:], other[2:])


def test_interpolation():
    qpos, _ = state_at(read_clip("walk"), 1.025)
    close(qpos[:7], (-0.51300, 0.50937, 0.81355, 0.99045, -0.03579, 0.07079, -0.11280))
    close(qpos[7 + KNEE], 0.32926)
    close(state_at(read_clip("walk"), 30.5 / 30)[1][6 + KNEE], -2.23607)


def test_velocities_are_those_of_the_positions():
    motions, step = Motions([read_clip("run")], [1], 0), 1e-3
    times = (np.arange(40)[:, None] + 0.5) / 30 + [-step, 0, step]
    qpos, qvel = jax.jit(jax.vmap(jax.vmap(lambda time: motions.at(0, time))))(times)
    slopes = (qpos[:, 2] - qpos[:, 0]) / (2 * step)
    close(qvel[:, 1, :3], slopes[:, :3], 0.01)
    close(qvel[:, 1, 6:], slopes[:, 7:], 0.01)
    w, axis = qpos[:, 1, 3:4], qpos[:, 1, 4:7]
    spin = 2 * (w * slopes[:, 4:7] - slopes[:, 3:4] * axis - np.cross(axis, slopes[:, 4:7]))
    close(qvel[:, 1, 3:6], spin, 0.01)


def test_pairs_cross_no_clip_boundary():
    def counting(*counts):
        upright = np.tile([1.0, 0, 0, 0], (len(counts), 9, 1))
        return Clip("", 30, np.outer(counts, [1.0, 0, 0]), upright, np.zeros((len(counts), 4)))

    motions = Motions([counting(0, 1, 2), counting(10, 11)], [3, 1], 1 / 30)

    def pair(key):
        clip, time = motions.draw(key)
        return motions.at(clip, time)[0][0], motions.at(clip, time - 1 / 30)[0][0]

    newer, older = jax.jit(jax.vmap(pair))(jax.random.split(KEY, 1000))
    close(newer - older, 1)
    assert set(np.round(newer).tolist()) == {1, 2, 11}
    assert (newer > 5).mean() == pytest.approx(0.25, abs=0.04)
    with pytest.raises(ValueError, match=r"lasts 0\.0333 s"):
        Motions([counting(0, 1)], [1], 0.1)


@needs_samples
@pytest.mark.parametrize(("name", "frames"), [("walk", 77), ("run", 41), ("dance", 451)])
def test_isaac_labs_files_lose_their_repeated_frames(name, frames):
    clip = read_clip(DATA / f"motions/humanoid_{name}.npz")
    assert (len(clip.position), clip.fps) == (frames, 30)
    same_poses(clip, read_clip(name))


@needs_samples
def test_quaternions_with_w_last_are_noticed(tmp_path):
    stored = dict(np.load(DATA / "motions/humanoid_walk.npz"))
    stored["body_rotations"] = np.roll(stored["body_rotations"], -1, -1)
    np.savez(tmp_path / "clip.npz", **stored)
    with pytest.raises(ValueError, match=r"quaternions as \(w, x, y, z\)"):
        read_clip(tmp_path / "clip.npz")


@needs_samples
def test_deepmimics_files():
    qpos, _ = state_at(read_clip(DATA / "motions/humanoid3d_walk.txt"), 0)
    close(qpos[:7], (0, 0, 0.84753, 0.99868, 0.01410, 0.04942, -0.00070))
    close(qpos[7 + HIP : 10 + HIP], (0.02035, -0.51757, -0.11376))
    close((qpos[7 + KNEE], qpos[7 + ELBOW]), (0.24912, -0.17057))
    positions = dict(zip(skeleton.BODY_NAMES, body_poses(qpos)[0], strict=True))
    close(positions["right_foot"], (0.24105, -0.03642, 0.05773))
    close(positions["left_hand"], (0.26756, 0.28029, 0.88838))

    backflip = read_clip(DATA / "motions/humanoid3d_backflip.txt")
    assert (len(backflip.position), backflip.fps) == (29, 16)
    close(np.linalg.norm(backflip.quaternions, axis=-1), 1)


def test_files_as_people_save_them(tmp_path):
    changes = {"dof_names": np.char.upper(WALK["dof_names"][::-1]).astype("S"), "fps": [30.0]}
    changes |= {"dof_positions": WALK["dof_positions"][:, ::-1].astype(">f8")}
    np.savez(tmp_path / "walk.npz", **WALK | changes, notes=np.array([print], object))
    same_poses(read_clip(tmp_path / "walk.npz"), read_clip("walk"))

    text = json.dumps({"Loop": "none", "Frames": [FRAME] * 2}, indent=1).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "clip.json").write_text(text, encoding)
        assert read_clip(tmp_path / "clip.json").fps == 25
    (tmp_path / "clip.json").write_text(text.replace("none", "arrêt"), "cp1252")
    with pytest.raises(ValueError, match=r"line 2: 0xea .* as UTF-8"):
        read_clip(tmp_path / "clip.json")


def with_nan(table):
    table = table.copy()
    table[5, 0] = np.nan
    return table


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dof_names": np.char.replace(WALK["dof_names"], "knee", "leg")}, "no 'right_knee'.*skel"),
        ({"body_rotations": None}, "has no 'body_rotations'"),
        ({"dof_positions": with_nan(WALK["dof_positions"])}, "nan in frame 5 of dof_positions"),
        ({"dof_positions": WALK["dof_positions"][:1]}, "1 frame in dof_positions"),
        ({"dof_positions": WALK["dof_positions"][:9]}, r"arrays of \[9, 77\] frames"),
        ({"dof_positions": WALK["dof_positions"][:, :9]}, r"shape \[frames, 28\]"),
        ({"body_rotations": 0 * WALK["body_rotations"]}, "far from length 1 in frame 0"),
        ({"fps": 1 / 30}, "fps is 0.03"),
        ({"dof_positions": np.degrees(WALK["dof_positions"])}, "give radians"),
        ({"body_positions": 100 * WALK["body_positions"]}, "give metres"),
        ({"fps": np.array([print], object)}, "cannot be read"),
        ({"padding": np.zeros(200_000)}, "holds 2 MB"),
    ],
)
def test_a_wrong_npz_is_named(changes, message, tmp_path, monkeypatch):
    monkeypatch.setattr(clip_files, "MAX_BYTES", 1_000_000)
    arrays = {name: x for name, x in (WALK | changes).items() if x is not None}
    np.savez_compressed(tmp_path / "clip.npz", **arrays)
    with pytest.raises(ValueError, match=f"clip.npz.*{message}"):
        read_clip(tmp_path / "clip.npz")


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (None, "no list of 'Frames'"),
        ([FRAME], "1 frame in Frames"),
        ([FRAME, FRAME[:-1]], "43 numbers in frame 1"),
        ([FRAME, [*FRAME[:-1], "0"]], "'0' in frame 1, column 43"),
        ([FRAME, [*FRAME[:-1], np.nan]], "nan in frame 1"),
        ([FRAME, [-0.1, *FRAME[1:]], FRAME], "duration of -0.1 s in frame 1"),
        ([[0, *FRAME[1:]]] * 3, "duration of 0 s in frame 0"),
        ([[33.3, *FRAME[1:]]] * 3, "duration of 33.3 s in frame 0.*seconds"),
        ([[n / 30, *FRAME[1:]] for n in range(9)], "as a clock's readings do"),
        ([FRAME, FRAME, [9000, *FRAME[1:]], FRAME], "at an uneven rate.*at most 4,166 s"),
        ([[*FRAME[:4], *[0, 0, 0, 1] * 3, *FRAME[16:]]] * 2, r"as \(w, x, y, z\)"),
    ],
)
def test_a_wrong_text_is_named(frames, message, tmp_path):
    (tmp_path / "clip.txt").write_text(json.dumps({"Frames": frames}))
    with pytest.raises(ValueError, match=f"clip.txt.*{message}"):
        read_clip(tmp_path / "clip.txt")


def test_a_joints_spin_is_exact_where_its_hinges_line_up():
    turns = Rotation.from_euler("y", [[90]] * 2, degrees=True) * Rotation.from_rotvec(
        [[0, 0, 0], [0.01, 0, 0]]
    )
    quaternions = np.tile([1.0, 0, 0, 0], (2, 9, 1))
    quaternions[:, 1] = turns.as_quat(scalar_first=True)
    motions = Motions([Clip("", 30, np.ones((2, 3)), quaternions, np.zeros((2, 4)))], [1], 0)
    spins = jax.jit(lambda: frame(*motions.with_spins(0, 0.0)))()[65:68]
    close(spins, [0.3, 0, 0])
