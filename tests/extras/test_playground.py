"""The Playground adapter. Only dm_control's tasks are loaded: the others download their models."""

import os
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from ml_collections import config_dict
from mujoco import mjx
from mujoco_playground import MjxEnv, State, dm_control_suite, registry, wrapper
from PIL import Image

import purerl
from purerl.cli.main import main
from purerl.envs.registry import checked_env
from purerl.experiment.reports.rendering import file_kinds
from tests.probes import all_finite, always, lane, precisions_of_physics, slow, tiny

KEY = jax.random.key(0)
CARTPOLE, SCALES = "playground/CartpoleBalance", "playground/Scales"
BALL = '<mujoco><worldbody><body><joint/><geom size=".1" mass="2"/></body></worldbody></mujoco>'


def default_config():
    pay = config_dict.create(step=1.0, range=[0.0, 1.0])
    times = {"ctrl_dt": 0.1, "sim_dt": 0.1, "episode_length": 6, "action_repeat": 1}
    return config_dict.create(**times, pay=pay, falls_at=-1, impl="warp")


class Scales(MjxEnv):
    """Shows the actor its steps, and the critic also its model's mass and gravity. No physics."""

    xml_path, action_size = "", 1
    mj_model = property(lambda self: self._mj_model)
    mjx_model = property(lambda self: self._mjx_model)

    def __init__(self, config, config_overrides=None):
        super().__init__(config, config_overrides)
        self._mj_model = mujoco.MjModel.from_xml_string(BALL)
        self._mjx_model = mjx.put_model(self._mj_model, impl=self._config.impl)
        self._observe = self._weigh  # A bound method, as Playground's tasks keep.

    def reset(self, rng):
        data, info = mjx.make_data(self.mj_model, impl="jax"), {"rng": rng, "steps": 0.0}
        return State(data, self._observe(info), 0.0, 0.0, {"fuel": 0.0, "reward": 0.0}, info)

    def step(self, state, action):
        state.info["steps"] += 1
        state.info["rng"], key = jax.random.split(state.info["rng"])
        state.metrics["fuel"] = 2.0
        return state.replace(
            data=state.data.replace(qpos=state.data.qpos + jax.random.normal(key, (1,))),
            obs=self._observe(state.info),
            reward=self._config.pay.step * (1 - action[0] ** 2),
            done=state.info["steps"] == self._config.falls_at,
        )

    def _weigh(self, info):
        model = self.mjx_model
        known = jnp.array([info["steps"], model.body_mass[1], model.opt.gravity[2]])
        return {"state": known[:1], "privileged_state": known}


def heavier(model, rng):
    """Draws a mass for each key, and moves all of them to the Moon."""
    lightest = float(model.body_mass[1])
    extra = jax.vmap(jax.random.uniform)(rng)
    masses = jax.vmap(model.body_mass.at[1].set)(lightest + extra)
    in_axes = jax.tree.map(lambda _: None, model).tree_replace({"body_mass": 0})
    changes = {"body_mass": masses, "opt.gravity": jnp.array([0, 0, -1.5])}
    return model.tree_replace(changes), in_axes


@pytest.fixture(autouse=True)
def _scales(monkeypatch):
    monkeypatch.setitem(dm_control_suite._envs, "Scales", Scales)
    monkeypatch.setitem(dm_control_suite._cfgs, "Scales", default_config)


def scales():
    return Scales(default_config(), {"impl": "jax"})


def play(env, steps, num_envs=1):
    return purerl.rollout(env, always([0.0]), KEY, steps, num_envs)


def test_every_task_has_its_tuned_settings():
    with pytest.warns(UserWarning, match="no equal"):
        cfgs = {name: purerl.tuned_config(f"playground/{name}") for name in registry.ALL_ENVS}
    go1, cheetah = cfgs["Go1JoystickFlatTerrain"], cfgs["CheetahRun"]
    assert dict(go1.obs_groups) == {"actor": "state", "critic": "privileged_state"}
    assert (go1.num_envs, go1.num_steps, go1.critic_hidden_sizes) == (8192, 20, (512, 256, 128))
    assert (cheetah.num_steps, cheetah.num_epochs, cheetah.gamma) == (480, 16, 0.995)
    assert not cheetah.obs_groups
    assert not cfgs["BarkourJoystick"].obs_groups


def test_cartpole_follows_mujoco_and_has_time_limits_final_observations_and_fresh_resets():
    env = purerl.make_env(CARTPOLE, episode_length=4)
    rows = jax.tree.map(lambda x: np.asarray(x)[:, 0], purerl.rollout(env, always([0.5]), KEY, 80))
    assert np.flatnonzero(rows.truncated).tolist() == list(range(3, 80, 4))
    assert not rows.terminated.any()
    assert len(np.unique(rows.obs[::4], axis=0)) == 20
    np.testing.assert_array_equal((rows.next_obs[:-1] == rows.obs[1:]).all(1), ~rows.truncated[:-1])
    assert rows["reward/small_control"] == pytest.approx(0.95)

    # The observation's angle lags a step, and a reset's does not.
    data, (position, cosine, sine, *speeds) = mujoco.MjData(env.task.mj_model), rows.obs[0]
    data.qpos, data.qvel, data.ctrl = [position, np.arctan2(sine, cosine)], speeds, 0.5
    mujoco.mj_step(env.task.mj_model, data, 4)
    np.testing.assert_allclose(rows.next_obs[3, [0, 3, 4]], [data.qpos[0], *data.qvel], atol=1e-4)


@pytest.mark.parametrize(
    "name", [name if name == "ReacherEasy" else slow(name) for name in dm_control_suite.ALL_ENVS]
)
def test_every_dm_control_task_keeps_the_contract(name):
    env = checked_env(f"playground/{name}", {})
    assert env.max_episode_steps == 1000
    assert env.action_space.shape == (env.task.mj_model.nu,)
    assert all(extra.shape == () for extra in env.spec.extras.values())


def test_a_run_traces_with_x64_on():
    with jax.enable_x64(True):
        state = jax.eval_shape(purerl.make_train(tiny(CARTPOLE)), KEY).state
    assert {x.dtype.name for x in jax.tree.leaves(state.params)} == {"float32"}


def test_the_default_config_sets_the_limit_and_the_repeat(monkeypatch):
    def repeating():
        return config_dict.create(**default_config().to_dict() | {"action_repeat": 4})

    monkeypatch.setitem(dm_control_suite._cfgs, "Scales", repeating)
    rows = play(purerl.make_env(SCALES, **{"pay.step": 3.0}), 2)
    assert rows["duration"].ravel().tolist() == [4, 2]
    assert (rows.reward.sum(), rows["fuel"].sum()) == (18, 12)
    assert rows.truncated.ravel().tolist() == [False, True]
    assert rows.next_obs["state"].ravel().tolist() == [4, 6]


def test_done_is_a_termination_and_a_nested_float_can_be_vmapped():
    rows = jax.vmap(lambda pay: play(purerl.make_env(SCALES, falls_at=2, pay={"step": pay}), 3))(
        jnp.array([1.0, 5.0])
    )
    assert rows.reward.reshape(2, 3).tolist() == [[1, 1, 1], [5, 5, 5]]
    assert rows.terminated[0].ravel().tolist() == [False, True, False]


def test_a_step_leaves_the_state_that_it_was_given_alone():
    env = purerl.make_env(scales())
    state = env.reset(KEY)[0]
    assert env.step(KEY, state, jnp.zeros(1))[0].task.info["steps"] == 1
    assert state.task.info["steps"] == 0


def test_an_object_loses_its_training_wrappers_and_keeps_the_users():
    class Doubled(wrapper.Wrapper):
        def step(self, state, action):
            state = self.env.step(state, action)
            return state.replace(reward=2 * state.reward)

    wrapped = Doubled(wrapper.wrap_for_brax_training(scales(), episode_length=4, action_repeat=2))
    rows = play(purerl.make_env(wrapped, domain_randomization=heavier), 2)
    assert rows.reward.ravel().tolist() == [4, 4]
    assert rows.truncated.ravel().tolist() == [False, True]
    assert (rows.next_obs["privileged_state"][..., 1] > 2).all()


@pytest.mark.parametrize(
    ("fields", "sizes"), [({}, [1, 3]), ({"obs_groups": {"critic": "state"}}, [1, 1])]
)
def test_the_critic_alone_is_privileged(fields, sizes):
    params = jax.eval_shape(purerl.make_agent(tiny(SCALES, **fields)).init, KEY).params
    assert [len(params[role]["Dense_0"]["kernel"]) for role in ("actor", "critic")] == sizes


def test_each_episode_of_each_environment_has_its_own_model(monkeypatch):
    monkeypatch.setattr(registry, "get_domain_randomizer", {"Scales": heavier}.get)
    env = purerl.make_env(SCALES, domain_randomization=True, episode_length=3)
    rows = play(env, 6, 4)
    _, masses, gravity = rows.obs["privileged_state"].T
    episodes = masses.reshape(8, 3)
    assert (episodes == episodes[:, :1]).all()
    assert len(np.unique(episodes)) == 8
    assert ((masses > 2) & (masses < 3) & (gravity == -1.5)).all()
    np.testing.assert_array_equal(rows.next_obs["privileged_state"].T[1], masses)
    assert list(jax.eval_shape(env.reset, KEY)[0].model) == ["body_mass"]
    assert env.task.mjx_model.body_mass[1] == 2


def test_a_drawn_model_reaches_the_physics():
    def geared(model, rng):
        gears = model.actuator_gear * jax.vmap(jax.random.uniform)(rng)[:, None, None]
        in_axes = jax.tree.map(lambda _: None, model).tree_replace({"actuator_gear": 0})
        return model.tree_replace({"actuator_gear": gears}), in_axes

    env = purerl.make_env("playground/PointMass", domain_randomization=geared)

    def push(key):
        state = env.reset(key)[0]
        return env.step(key, state, jnp.ones(2))[0]

    state = jax.jit(jax.vmap(push))(jax.random.split(KEY, 3))
    gears, forces = state.model["actuator_gear"][:, 0, 0], state.task.data.qfrc_actuator[:, 0]
    assert len(np.unique(gears)) == 3
    np.testing.assert_allclose(forces, gears, rtol=1e-5)


def test_a_run_resumes_exactly_and_its_policy_needs_no_privileged_entry(tmp_path):
    cfg = tiny(SCALES, env_options={"domain_randomization": heavier})
    whole = purerl.run(cfg, tmp_path / "whole", progress=False)
    part = purerl.run(cfg, tmp_path / "parts", callback=lambda *_: True, progress=False)
    assert part.state.iteration < whole.state.iteration
    resumed = purerl.run(cfg, tmp_path / "parts", resume=True, progress=False)
    chex.assert_trees_all_equal(resumed.state, whole.state)
    chex.assert_trees_all_equal(resumed.metrics["loss"], whole.metrics["loss"])
    assert all_finite(whole.state.params)
    assert any(x.size == 0 for x in jax.tree.leaves(checked_env(SCALES, {}).state_shapes))

    state = purerl.load(tmp_path / "parts", cfg=cfg)[1]
    chex.assert_trees_all_equal(state.params, lane(whole.state.params, 0))
    assert purerl.make_policy(cfg, state)({"state": np.zeros((5, 1))}).shape == (5, 1)


def unbatched(model, rng):
    return model, heavier(model, rng)[1]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("playground/cartpole-balance", {}, "Did you mean 'CartpoleBalance'"),
        (CARTPOLE, {"episode_len": 5}, "no option 'episode_len'. Did you mean 'episode_length'"),
        (CARTPOLE, {"domain_randomisation": True}, "Did you mean 'domain_randomization'"),
        (CARTPOLE, {"domain_randomization": True}, "no randomiser for CartpoleBalance"),
        (CARTPOLE, {"domain_randomization": "yes"}, "is 'yes'; use True"),
        (CARTPOLE, {"action_repeat": 0}, "action_repeat is 0"),
        (CARTPOLE, {"sim_dt": 0.0}, "sim_dt is 0.0; use a number above 0"),
        (CARTPOLE, {"ctrl_dt": 0.001}, "less than its sim_dt"),
        (CARTPOLE, {"impl": "cpp"}, "impl is 'cpp'.*jax, warp"),
        (CARTPOLE, {"vision": True}, "vision is True.*leave it out"),
        (SCALES, {"pay": {"stp": 1.0}}, "Did you mean 'pay.step'"),
        (SCALES, {"pay.step": "1"}, "pay.step is '1'; use one number"),
        (SCALES, {"pay.range": 1.0}, "pay.range is 1.0; use a sequence"),
    ],
)
def test_a_wrong_id_or_option_is_named_before_compiling(env, options, message, compilations):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(tiny(env, env_options=options))
    assert not compilations


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pay.step": 2.0}, "Scales has no option 'pay.step'"),
        ({"domain_randomization": True}, "pass the function"),
        ({"domain_randomization": lambda model, rng: model}, "return `model, in_axes`"),
        ({"domain_randomization": unbatched}, r"body_mass the shape \(2,\).*give it \(1, 2\)"),
    ],
)
def test_a_wrong_option_for_an_object_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_env(scales(), **options)


def test_an_object_that_is_a_batch_is_refused():
    batched = wrapper.wrap_for_brax_training(scales(), randomization_fn=lambda model: (model, None))
    with pytest.raises(ValueError, match="pass one unbatched environment"):
        purerl.make_env(batched)


def test_list(capsys):
    main(["list"])
    printed = capsys.readouterr().out
    assert "playground/WalkerWalk" in printed
    assert "purerl[playground]" not in printed


def test_without_opengl_rendering_says_what_to_set(tmp_path, monkeypatch):
    def no_context(*_, **__):
        raise mujoco.FatalError("an OpenGL platform library has not been loaded")

    monkeypatch.setattr(mujoco, "Renderer", no_context)
    cfg = tiny(SCALES, env_options={"action_repeat": 2})
    assert file_kinds(checked_env(cfg.env, cfg.env_options)) == [".gif", ".mp4"]
    with pytest.raises(ValueError, match="set MUJOCO_GL=egl"):
        purerl.render(cfg, None, tmp_path / "episode.gif")


RENDER = """
import sys, jax, purerl
jax.config.update("jax_disable_most_optimizations", True)
cfg = purerl.PPOConfig(env="playground/CartpoleSwingup", env_options={"action_repeat": 5})
purerl.render(cfg, None, sys.argv[1], greedy=False, max_steps=20)
"""


@pytest.mark.slow
def test_an_episode_is_drawn(tmp_path):
    # MuJoCo chooses its OpenGL as it is imported.
    settings = {"env": os.environ | {"MUJOCO_GL": "egl"}, "capture_output": True, "text": True}
    probe = "import mujoco; mujoco.GLContext(8, 8).free()"
    if subprocess.run([sys.executable, "-c", probe], **settings).returncode:
        pytest.skip("needs EGL")
    done = subprocess.run([sys.executable, "-c", RENDER, tmp_path / "episode.gif"], **settings)
    assert (done.returncode, done.stderr) == (0, "")
    with Image.open(tmp_path / "episode.gif") as gif:
        assert gif.size == (320, 240)
        assert gif.n_frames > 10


def test_physics_runs_in_full_precision():
    assert precisions_of_physics(purerl.make_env(CARTPOLE)) == {"HIGHEST"}
