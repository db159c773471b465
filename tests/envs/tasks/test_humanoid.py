from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import purerl
from benchmarks import humanoid
from purerl.envs.registry import checked_env
from purerl.envs.tasks.humanoid import kinematics, physics, skeleton
from purerl.envs.tasks.humanoid.commands import Command, Commands
from purerl.envs.tasks.humanoid.skeleton import mjcf

DATA = Path(__file__).parents[4] / "shared/data"
needs_samples = pytest.mark.skipif(
    not DATA.exists(), reason="The sample model and clips are absent."
)
KEY = jax.random.key(0)
STANDING = np.float32([0, 0, 0.89, 1, *np.zeros(31)]), np.zeros(34, np.float32)
WALK = {"motions": "walk"}

body_poses = jax.jit(kinematics.body_poses)


def close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found, expected, atol=tolerance)


def compiled(timestep=1 / 120, self_collision=True):
    return mujoco.MjModel.from_xml_string(mjcf(timestep, self_collision))


def any_pose(model):
    data, chance = mujoco.MjData(model), np.random.default_rng(0)
    data.qpos[3:7] = Rotation.random(random_state=0).as_quat()
    data.qpos[7:] = chance.uniform(skeleton.LOW, skeleton.HIGH)
    mujoco.mj_kinematics(model, data)
    return data


def test_a_rotation_vector_as_hinges():
    quaternion = Rotation.from_rotvec([0.3, -0.5, 0.8]).as_quat(scalar_first=True)
    close(quaternion, (0.87998, 0.14395, -0.23992, 0.38387))
    angles = kinematics.to_hinges(kinematics.from_quaternion(quaternion), -2, 2)
    close(angles, (0.47854, -0.31701, 0.90062))
    six = kinematics.tangent_and_normal(kinematics.from_hinges(angles))
    close(six, (0.59018, 0.60652, 0.53276, -0.31173, -0.43754, 0.84344))
    rates = kinematics.hinge_rates(angles, np.float32([1, 2, 3]))
    close(rates, (-0.99592, 2.02596, 2.68954))
    close(kinematics.spin_of_hinges(angles, rates), (1, 2, 3))


def test_a_hip_bent_past_a_right_angle_keeps_its_hinges_in_range():
    hip, squat = skeleton.TRIPLES[4], np.float32([-0.2, -2.1, 0.3])
    matrix = kinematics.from_hinges(squat)
    close(kinematics.to_hinges(matrix, skeleton.LOW[hip], skeleton.HIGH[hip]), squat)


def test_a_knees_target():
    knee = skeleton.HINGE_NAMES.index("right_knee")
    joint_targets = checked_env("purerl/Humanoid", WALK).env.joint_targets
    close(joint_targets(np.full(28, 0.5))[knee], 2.79253)
    close(joint_targets(np.full(28, 0.7 * 0.5))[knee], 2.37365)  # Isaac Gym scales by 0.7.


def test_our_kinematics_are_mujocos():
    data = any_pose(model := compiled())
    positions, matrices = body_poses(np.float32(data.qpos))
    close(positions, data.xpos[1:], 1e-5)
    close(matrices.reshape(-1, 9), data.xmat[1:], 1e-5)
    assert (model.nq, model.nv, model.body_mass.sum()) == (35, 34, pytest.approx(48.891, abs=1e-3))
    close(jax.jit(kinematics.sole_height)(STANDING[0]), 0.89 - 0.8814)


@needs_samples
def test_the_model_agrees_with_isaac_gyms():
    text = (DATA / "humanoid/amp_humanoid.xml").read_text().replace(' material="grid"', "")
    ours, theirs = compiled(), mujoco.MjModel.from_xml_string(text)
    assert [theirs.joint(index).name for index in range(1, 29)] == skeleton.HINGE_NAMES
    for name in ("body_mass", "body_inertia", "body_ipos", "jnt_range", "dof_armature"):
        close(getattr(ours, name), getattr(theirs, name))
    close(ours.dof_damping, theirs.dof_damping)
    close(ours.actuator_gainprm[:, 0], theirs.jnt_stiffness[1:])
    close(ours.actuator_forcerange[theirs.actuator_trnid[:, 0] - 1, 1], theirs.actuator_gear[:, 0])
    close(any_pose(ours).xpos, any_pose(theirs).xpos)


@needs_samples
def test_the_frames_of_a_stored_pose():
    stored = {
        name: x[60] for name, x in np.load(DATA / "motions/humanoid_walk.npz").items() if x.ndim > 1
    }
    joints, speeds = stored["dof_positions"], stored["dof_velocities"]
    hinges = Rotation.from_rotvec(joints[skeleton.TRIPLES]).as_euler("XYZ")
    root = Rotation.from_quat(stored["body_rotations"][0], scalar_first=True)
    qpos = [*stored["body_positions"][0], *stored["body_rotations"][0]]
    qpos = np.float32([*qpos, *kinematics.by_hinge(hinges, joints[skeleton.SINGLES])])
    spin = root.inv().apply(stored["body_angular_velocities"][0])
    assert not speeds.any()  # So they need no converting.
    qvel = np.float32([*stored["body_linear_velocities"][0], *spin, *speeds])

    frame = jax.jit(kinematics.frame)(qpos, qvel)
    close(frame[:7], (0.81564, 0.97240, -0.20133, -0.11794, 0.13001, 0.04776, 0.99036))
    close(frame[7:13], (1.49128, 0.36924, -0.10304, -0.37865, 0.28478, -0.99380))
    close(frame[13:19], (0.96748, 0.23420, 0.09551, -0.06381, -0.13938, 0.98818))
    close(frame[93:96], (0.42132, -0.13368, 0.11717))
    close(frame.sum(), 17.56697, 1e-3)

    # Isaac Lab's layout starts from the torso.
    positions, matrices = body_poses(qpos)
    close(positions, stored["body_positions"], 3e-4)
    torso = [positions[1, 2], *kinematics.tangent_and_normal(matrices[1])]
    close(torso, (1.04951, 0.99858, 0.03891, -0.03652, 0.03941, -0.07632, 0.99630))
    keys = positions[np.append(skeleton.HANDS, skeleton.FEET)] - positions[1]
    close(keys[0], (0.35477, -0.22760, -0.11671))
    velocities = stored["body_linear_velocities"][1], stored["body_angular_velocities"][1]
    close(sum(map(np.sum, (joints, torso, *velocities, keys))), 1.59843, 1e-3)


def test_standing_with_no_control_it_settles_and_then_falls():
    advance = physics.in_mujoco(compiled(), 120)
    second = jax.jit(lambda state: advance(*state, jnp.zeros(28)))
    assert second(STANDING)[0][2] == pytest.approx(0.880, abs=2e-3)
    assert second(second(second(STANDING)))[0][2] < 0.5


def test_a_broken_row_leaves_the_others_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    advance = jax.jit(jax.vmap(physics.in_mujoco(compiled(), 4), (None, None, 0)))
    qpos, _ = advance(*STANDING, np.float32([[np.nan] * 28, [0.1] * 28]))
    assert np.isnan(qpos[0]).all()
    np.testing.assert_array_equal(qpos[1], advance(*STANDING, np.full((2, 28), 0.1, "f"))[0][0])
    assert not list(tmp_path.iterdir())
    blown_up, _ = advance(STANDING[0], STANDING[1] + 1e5, np.zeros((2, 28), "f"))
    assert np.isnan(blown_up).all()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_two_engines_agree():
    cfg, state = purerl.load("pretrained/amp-humanoid-walk-small")
    policy = purerl.make_policy(cfg, state)

    def play(engine):
        env = purerl.make_env("purerl/Humanoid", **cfg.env_options, physics=engine)
        return purerl.rollout(env, lambda obs, key: policy(obs), KEY, 60, 4).next_obs

    in_c, in_jax = jax.device_get((play("mujoco"), play("mjx")))
    assert abs(in_c[4] - in_c[0])[..., 93:].max() > 0.1
    close(in_jax[0, :, 93:], in_c[0, :, 93:], 0.001)
    close(in_jax[:3, :, 93:], in_c[:3, :, 93:], 0.01)
    assert abs(in_jax - in_c)[:5].mean() < 0.01
    assert (in_jax[..., 0] > 0.7).all()  # It walks on, in an engine that it never trained in.


def test_episodes_start_in_the_clip_and_pair_their_own_frames():
    env = checked_env("purerl/Humanoid", WALK)
    rows = jax.device_get(purerl.rollout(env, lambda obs, key: jnp.zeros(28), KEY, 60, 8))
    np.testing.assert_array_equal(rows["features"][:, :, 0], np.dstack([rows.next_obs, rows.obs]))
    np.testing.assert_array_equal(rows.terminated, rows.next_obs[..., 0] < 0.5)
    assert rows.terminated.any(0).all()

    first = rows.terminated.cumsum(0) == rows.terminated
    for name, low, high in [("speed", 0.5, 3), ("pose_distance", 0.1, 0.4)]:
        assert low < rows[name][first].sum() / 8 < high
    starts = rows.obs[rows["first"]]
    assert (starts[:, 0] > 0.8).all()
    assert starts[:, 7].mean() == pytest.approx(1.5, abs=0.2)

    shown = jax.jit(env.demonstrations, static_argnums=1)(KEY, 512)
    assert np.linalg.norm(shown[:, 7:9], axis=1).mean() == pytest.approx(1.541, abs=0.03)
    # The knee's change over a pair is its rate over one step.
    change, rate = shown[:, 45] - shown[:, 105 + 45], (shown[:, 82] + shown[:, 105 + 82]) / 2
    assert np.polyfit(rate / 30, change, 1)[0] == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_the_target_speed_can_be_traced():
    def reward(speed):
        env = purerl.make_env("purerl/Humanoid", **WALK, target_speed=speed)
        state, _ = env.reset(KEY)
        after, step = env.step(KEY, state, jnp.zeros(28))
        return step.reward, 30 * (after.qpos[0] - state.qpos[0])

    speeds = np.float32([0, 1.5, 4])
    rewards, velocity = jax.jit(jax.vmap(reward))(speeds)
    close(rewards, np.exp(-((speeds - velocity) ** 2) / 4))


def test_the_shipped_policy_walks():
    cfg, state = purerl.load("pretrained/amp-humanoid-walk-small")
    played = purerl.evaluate(cfg, state, KEY, 8)
    assert np.median(played.lengths) == 300
    assert np.median(played.extras["speed"]) == pytest.approx(1.541, rel=0.25)
    assert np.median(played.extras["pose_distance"]) < 0.06
    with pytest.raises(FileNotFoundError, match="Did you mean 'amp-humanoid-walk-small'"):
        purerl.load("pretrained/amp-humanoid-walk")


@pytest.mark.slow
@pytest.mark.parametrize("skill", ["run", "dance", "steer"])
def test_the_other_shipped_policies_do_what_they_are_named_for(skill):
    cfg, state = purerl.load(f"pretrained/amp-humanoid-{skill}-small")
    found = {name: float(x.strip("%")) for name, x in humanoid.judge(cfg, state).items()}
    assert found["length"] > 270
    assert found["pose_distance"] < 0.08
    if skill == "run":
        assert found["speed"] == pytest.approx(3.5, rel=0.2)
        assert found["in flight"] >= 5
    if skill == "steer":
        assert found["speed_error"] < 0.4
        assert found["heading_error"] < 0.35


def test_a_local_root_hides_the_heading_and_nothing_else():
    qpos, qvel = np.float32(any_pose(compiled()).qpos), np.linspace(-1, 1, 34, dtype="f")
    yaw = Rotation.from_euler("z", 2)
    root = (yaw * Rotation.from_quat(qpos[3:7], scalar_first=True)).as_quat(scalar_first=True)
    turned = (
        np.float32([*qpos[:3], *root, *qpos[7:]]),
        np.float32([*yaw.apply(qvel[:3]), *qvel[3:]]),
    )
    local = jax.jit(lambda *state: kinematics.frame(*state, local_root=True))
    close(local(*turned), local(qpos, qvel))
    close(
        local(qpos, qvel)[np.array([2, 3, 6])],
        [0, *Rotation.from_quat(root, scalar_first=True).as_matrix()[2, ::2]],
    )


def test_a_commands_reward_and_errors():
    north = Command(jnp.float32(2), jnp.float32(np.pi / 2), jnp.int32(1))
    close(north.as_seen(STANDING[0]), (0, 1, 2))  # It faces east.
    reward, errors = north.judge(STANDING[0], jnp.float32([0.5, 1.5]))
    close([reward, *errors.values()], (0.75 / 2 + 0.25 / 2, 0.5, np.pi / 2))


def test_commands_are_held_for_their_steps_and_stay_in_range():
    commands = Commands((1.0, 3.0), 0.5, 4)

    def step(command, key):
        return commands.following(key, command), command

    seen = jax.lax.scan(step, commands.draw(KEY, 0.0), jax.random.split(KEY, 500))[1]
    turns = np.diff(seen.heading)
    assert set(np.diff(np.flatnonzero(turns))) == {3, 4, 5, 6}
    close([turns.min(), turns.max(), seen.speed.min(), seen.speed.max()], (-0.5, 0.5, 1, 3), 0.1)


@pytest.mark.slow
def test_steering_holds_a_command_and_a_zero_action_is_the_clips_mean_pose():
    options = {"commanded_speed": 1, "command_steps": 1, "zero_action": "clips"}
    env = purerl.make_env("purerl/Humanoid", **WALK, **options, action_scale=0.5)
    state, _ = jax.jit(env.reset)(KEY)
    state, obs = env.steer(state, 2.5, kinematics.heading(state.qpos) - np.pi / 2)
    close(obs[105:], (0, -1, 2.5))
    for _ in range(3):
        state, step = jax.jit(env.step)(KEY, state, jnp.zeros(28))
    assert step.obs[-1] == 2.5
    assert step.extras["features"].shape == (1, 210)
    knee, mean = (
        skeleton.HINGE_NAMES.index("right_knee"),
        env.demonstrations(KEY, 2000)[:, 45].mean(),
    )
    close(env.joint_targets(np.full(28, 0.5))[knee], mean + np.radians(160) / 4, 0.03)


@pytest.mark.slow
def test_it_builds_with_x64_after_float32():
    purerl.make_env("purerl/Humanoid")
    with jax.enable_x64():
        rows = purerl.rollout("purerl/Humanoid", lambda obs, key: jnp.zeros(28), KEY, 2)
    assert np.isfinite(rows.next_obs).all()


def test_a_rendering_shows_the_policy_beside_the_clip(tmp_path):
    walker = purerl.load("pretrained/amp-humanoid-walk-small")
    picture = Image.open(purerl.render(*walker, tmp_path / "walk.gif", max_steps=2))
    red, green, blue = np.moveaxis(np.array(picture.convert("RGB"), int), -1, 0)
    assert (picture.n_frames, picture.size) == (3, (600, 300))
    assert (blue - green > 50)[:, :300].sum() > 1000
    assert (green - red > 50)[:, 300:].sum() > 1000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"motions": "wlak"}, "Did you mean 'walk'"),
        ({"motions": []}, "motions is empty"),
        ({"motions": ["walk", "run"], "motion_weights": [1]}, "one for each of the 2"),
        ({"motion_weights": [0]}, "not all zero"),
        ({"physics": "brax"}, "physics is 'brax'"),
        ({"substeps": 0}, "substeps is 0"),
        ({"commanded_speed": [1, 2, 3]}, "the lowest and the highest"),
        ({"target_speed": 1, "local_root": True}, "along the world's x"),
        ({"zero_action": "clip"}, "Did you mean 'clips'"),
    ],
)
def test_wrong_options_are_named(options, message, compilations):
    with pytest.raises(ValueError, match=message):
        purerl.make_env("purerl/Humanoid", **options)
    assert not compilations
