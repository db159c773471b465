"""One set of tests for the doubles and for the real simulators, which `make test-NAME` runs."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from tests.adapters import doubles

NUM_ENVS, LIMIT = 4, 6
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
    assets = os.environ.get("ISAACSIM_ASSET_ROOT", Path(__file__).with_name("isaac_assets"))
    monkeypatch.setenv("ISAACSIM_ASSET_ROOT", str(assets))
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


def test_a_closed_simulator_says_so(env):
    env.close()
    env.close()
    assert env.action_space.shape == (1,)
    with pytest.raises(ValueError, match="closed"):
        env.reset(0)


def test_a_wrong_task_or_entry_names_the_nearest(simulator):
    id, options = simulator
    with pytest.raises(ValueError, match=f"Did you mean '{id.partition('/')[2]}"):
        purerl.make_env(f"{id}-v0", **options)
    with pytest.raises(ValueError, match="Did you mean 'episode_length_s'"):
        purerl.make_env(id, **options | {"task_config": {"episode_length": 1}})
