"""One set of tests for the doubles and for the real simulators, which `make test-NAME` runs."""

import os
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.envs.hosts import live
from purerl.envs.hosts.lab_env import LabEnv
from tests.envs.hosts import doubles

NUM_ENVS, LIMIT = 4, 6
ASSETS = os.environ.get("ISAACSIM_ASSET_ROOT", str(Path(__file__).with_name("isaac_assets")))
NO_GROUND = {"task_config": {"scene.ground": None}}  # It would be downloaded.


def real(name, id, options=None):
    marks = [pytest.mark.simulator(name=name), pytest.mark.timeout(1200)]
    return pytest.param((id, {"device": "cpu"} | (options or {})), marks=marks, id=id)


@pytest.fixture(
    params=[
        pytest.param(("isaaclab/Double", {}), id="isaaclab/Double"),
        pytest.param(("mjlab/Double", {}), id="mjlab/Double"),
        real("isaaclab", "isaaclab/Isaac-Cartpole-Direct", NO_GROUND),
        real("isaaclab", "isaaclab/Isaac-Cartpole", NO_GROUND),
        real("mjlab", "mjlab/Mjlab-Cartpole-Balance"),
    ]
)
def simulator(request, monkeypatch):
    """An id and its options."""
    if request.param[0].endswith("/Double"):
        doubles.install_isaaclab(monkeypatch, 3)
        doubles.install_mjlab(monkeypatch)
    monkeypatch.setenv("ISAACSIM_ASSET_ROOT", ASSETS)
    return request.param


@pytest.fixture
def env(simulator):
    id, options = simulator
    with purerl.make_env(id, num_envs=NUM_ENVS, action_bounds=1, **options) as env:
        limit_to(env, LIMIT)
        yield env


def limit_to(env, steps):
    env.task.cfg.episode_length_s = (steps - 0.01) * env.task.step_dt
    assert env.task.max_episode_length == steps


def play(env, steps, seed=0):
    def policy(obs, key):
        return jax.random.uniform(key, env.action_space.shape, minval=-0.05, maxval=0.05)

    return jax.device_get(purerl.rollout(env, policy, jax.random.key(seed), steps))


def test_spaces_are_those_of_one_environment(env):
    assert env.action_space == purerl.Box(-1, 1, (1,))
    assert env.obs_groups["actor"] in ("policy", "actor")
    obs = env.reset(0)
    for name, space in env.observation_space.items():
        assert len(space.shape) == 1
        assert obs[name].shape == (NUM_ENVS, *space.shape)


def test_a_time_limit_is_a_truncation_with_the_true_final_observation(env):
    short = play(env, 2 * LIMIT + 1)
    limit_to(env, 100)
    long = play(env, 2 * LIMIT + 1)

    at_limit = np.tile(np.arange(1, 2 * LIMIT + 2)[:, None] % LIMIT == 0, NUM_ENVS)
    np.testing.assert_array_equal(short.truncated, at_limit)
    np.testing.assert_array_equal(short["first"][1:], at_limit[:-1])
    assert not short.terminated.any()
    for name in env.observation_space:
        # With no limit in the way, the same seed shows what the last step led to.
        np.testing.assert_array_equal(short.next_obs[name][:LIMIT], long.obs[name][1 : LIMIT + 1])
        follows = (short.next_obs[name][:-1] == short.obs[name][1:]).all(-1)
        np.testing.assert_array_equal(follows, ~at_limit[:-1])


def test_nothing_that_is_kept_changes_afterwards(env):
    env.reset(0)
    action = jnp.full((NUM_ENVS, 1), 0.25)
    kept = env.step(action)
    copy = jax.tree.map(np.array, kept)
    for _ in range(LIMIT - 1):
        last = env.step(-action)[1]
    assert last.truncated.all()
    assert (last.reward != copy[1].reward).all()
    jax.tree.map(np.testing.assert_array_equal, kept, copy)
    np.testing.assert_array_equal(action, 0.25)


def test_staggered_episodes_reach_their_limits_apart_except_in_an_evaluation(simulator):
    id, options = simulator
    with purerl.make_env(id, num_envs=NUM_ENVS, stagger_episodes=True, **options) as env:
        limit_to(env, 20)
        assert len(set(play(env, 20).truncated.argmax(0).tolist())) > 1
        cfg = purerl.PPOConfig(env=env, num_envs=NUM_ENVS, hidden_sizes=(4,))
        state = purerl.make_agent(cfg).init(jax.random.key(0))
        assert purerl.evaluate(cfg, state, jax.random.key(0), 4).lengths.tolist() == [20] * 4


def test_a_curriculum_changes_a_launched_task(env):
    before = play(env, 1).reward
    if hasattr(env.task, "reward_manager"):
        for name in (manager := env.task.reward_manager).active_terms:
            weight = 2 * manager.get_term_cfg(name).weight
            env.set_options({f"task_config.rewards.{name}.weight": weight})
        np.testing.assert_allclose(play(env, 1).reward, 2 * before, rtol=1e-5)
    env.set_options({"task_config.episode_length_s": 1.99 * env.task.step_dt})
    assert play(env, 2).truncated[1].all()
    with pytest.raises(ValueError, match="read only at the launch"):
        env.set_options({"task_config.sim.dt": 0.1})


def test_a_seed_repeats_a_rollout(env):
    first, again, other = (play(env, LIMIT + 2, seed).obs for seed in (0, 0, 1))
    jax.tree.map(np.testing.assert_array_equal, first, again)
    group = env.obs_groups["actor"]
    assert (first[group][0] != other[group][0]).any()


@pytest.mark.parametrize("algorithm", ["ppo", "ddpg"])
def test_a_run_is_saved_and_evaluated(simulator, algorithm, tmp_path):
    id, options = simulator
    short = options.get("task_config", {}) | {"episode_length_s": 0.25}
    common = {
        "env": id,
        "env_options": options | {"action_bounds": (-1, 1), "task_config": short},
        "num_envs": NUM_ENVS,
        "total_timesteps": NUM_ENVS * 32,
        "num_logs": 2,
        "hidden_sizes": (8,),
    }
    if algorithm == "ppo":
        cfg = purerl.PPOConfig(**common, num_steps=16)
    else:
        cfg = purerl.DDPGConfig(**common, learning_starts=8, buffer_size=128, batch_size=8)
    metrics = purerl.run(cfg, tmp_path, checkpoint_every=10**6, progress=False).metrics

    assert (metrics["episode_count"] >= NUM_ENVS).all()
    assert np.isfinite(metrics["value_loss"]).all()
    assert id.endswith("Direct") or any(name.startswith("env/Episode_") for name in metrics)
    played = purerl.evaluate(*purerl.load(tmp_path), jax.random.key(0), NUM_ENVS + 1)
    assert played.returns.shape == (NUM_ENVS + 1,)
    assert 1 <= played.lengths.min() <= played.lengths.max() <= 16


def short_runs(simulator, **fields):
    id, options = simulator
    short = options.get("task_config", {}) | {"episode_length_s": 0.25}
    sizes = {"num_envs": NUM_ENVS, "num_steps": 2, "total_timesteps": NUM_ENVS * 16} | fields
    options = options | {"task_config": short}
    return purerl.A2CConfig(env=id, env_options=options, hidden_sizes=(4,), **sizes)


@pytest.fixture
def counters(monkeypatch):
    """The task's own count of its steps, before each of them."""
    counts, step = [], LabEnv.step

    def counted(env, action):
        counts.append(env.task.common_step_counter)
        return step(env, action)

    monkeypatch.setattr(LabEnv, "step", counted)
    return counts


def test_each_seed_counts_its_steps_from_zero_and_a_resumed_run_from_its_own(
    simulator, counters, tmp_path
):
    cfg = short_runs(simulator, num_logs=2)
    run = partial(purerl.run, cfg, tmp_path, 2, checkpoint_every=10**6, progress=False)
    run(callback=lambda *_: len(counters) == 24)
    live.close_launched()
    run(resume=True)
    assert counters == [*range(16)] * 2


def test_evaluation_leaves_training_as_it_was_or_is_refused(simulator):
    cfg = short_runs(simulator)
    if cfg.env.startswith("isaaclab/"):
        with pytest.raises(ValueError, match="eval_episodes"):
            purerl.train_seeds(cfg.replace(eval_episodes=1), 1)
        return
    alone, beside = (purerl.train_seeds(cfg.replace(eval_episodes=n), 1).metrics for n in (0, 1))
    assert alone["episode_count"].sum() >= 2 * NUM_ENVS
    assert np.isfinite(beside["eval_return"]).all()
    np.testing.assert_array_equal(alone["episode_return"], beside["episode_return"])


def test_evaluation_plays_whole_episodes_where_a_reset_scatters_the_clocks(env, monkeypatch):
    reset = env.task.reset

    def scattering(**arguments):
        result = reset(**arguments)
        if "seed" in arguments:
            env.task.episode_length_buf[:] = LIMIT // 2
        return result

    monkeypatch.setattr(env.task, "reset", scattering)
    assert play(env, LIMIT // 2).truncated[-1].all()
    cfg = purerl.A2CConfig(env=env, num_envs=NUM_ENVS, hidden_sizes=(4,))
    state = jax.jit(purerl.make_agent(cfg).init)(jax.random.key(0))
    assert (purerl.evaluate(cfg, state, jax.random.key(0), NUM_ENVS).lengths == LIMIT).all()


@pytest.mark.simulator(name="isaaclab")
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("kind", ["integrator", "filter", "frames", "noise", "history"])
def test_isaac_lab_observes_twice_only_where_that_keeps_no_state(kind, monkeypatch):
    monkeypatch.setenv("ISAACSIM_ASSET_ROOT", ASSETS)
    import isaaclab_tasks.utils
    from isaaclab.managers import ManagerTermBase
    from isaaclab.utils import images, modifiers, noise

    class Frames(ManagerTermBase):
        def __init__(self, cfg, env):
            super().__init__(cfg, env)
            self.frames = images.CameraFrameStack(env.num_envs, env.device, frame_stack=2)

        def __call__(self, env):
            return self.frames(env.episode_length_buf.float().reshape(-1, 1, 1, 1)).flatten(1)

    changes = {
        "integrator": {"modifiers": [modifiers.IntegratorCfg(dt=0.1)]},
        "filter": {"modifiers": [modifiers.DigitalFilterCfg(A=[0.0], B=[0.0, 1.0])]},
        "frames": {"func": Frames, "params": {}},
        "noise": {"noise": noise.UniformNoiseCfg(n_min=-0.1, n_max=0.1)},
        "history": {"history_length": 3},
    }[kind]
    parse = isaaclab_tasks.utils.parse_env_cfg

    def changed(*arguments, **named):
        cfg = parse(*arguments, **named)
        cfg.observations.policy.enable_corruption = True
        vars(cfg.observations.policy.joint_vel_rel).update(changes)
        return cfg

    monkeypatch.setattr(isaaclab_tasks.utils, "parse_env_cfg", changed)
    with purerl.make_env("isaaclab/Isaac-Cartpole", num_envs=2, device="cpu", **NO_GROUND) as env:
        assert env.task.cfg.compute_final_obs == (kind in ("noise", "history"))


def test_rows_that_end_apart_keep_their_final_observations(env):
    env.reset(0)
    env.task.episode_length_buf[0] = LIMIT - 1
    obs, timestep = env.step(jnp.zeros((NUM_ENVS, 1)))
    group = env.obs_groups["actor"]
    assert (obs[group] == timestep.obs[group]).all(-1).tolist() == [False, True, True, True]
    assert getattr(env.task.cfg, "compute_final_obs", True)


def test_isaac_lab_takes_the_ids_of_version_2(simulator):
    id, options = simulator
    if id.startswith("isaaclab/"):
        with purerl.make_env(f"{id}-v0", **options) as env:
            assert env.task.spec.id == id.partition("/")[2]


def test_a_closed_simulator_says_so(env):
    env.close()
    env.close()
    assert env.action_space.shape == (1,)
    with pytest.raises(ValueError, match="closed"):
        env.reset(0)


def test_a_wrong_task_or_entry_names_the_nearest(simulator):
    id, options = simulator
    with pytest.raises(ValueError, match=f"Did you mean '{id.partition('/')[2]}"):
        purerl.make_env(f"{id}x", **options)
    with pytest.raises(ValueError, match="Did you mean 'episode_length_s'"):
        purerl.make_env(id, **options | {"task_config": {"episode_length": 1}})
