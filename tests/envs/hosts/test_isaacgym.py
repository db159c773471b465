"""The worker against a double: under this Python, and with `make test-isaacgym` under 3.8."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from tests.envs.hosts import doubles

OLD_PYTHON = Path(__file__).parents[3] / ".venv-simulators/isaacgym/bin/python"


@pytest.fixture(
    autouse=True,
    params=[
        pytest.param(sys.executable, id="ours"),
        pytest.param(OLD_PYTHON, id="3.8", marks=pytest.mark.simulator(name="isaacgym")),
    ],
)
def _worker_python(request, monkeypatch):
    if request.param == OLD_PYTHON:
        assert subprocess.check_output([OLD_PYTHON, "-V"]).startswith(b"Python 3.8")
    monkeypatch.setenv("PURERL_ISAACGYM_PYTHON", str(request.param))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("isaacgym_double")))


def play(env, steps):
    return purerl.rollout(env, lambda obs, key: jnp.ones(1), jax.random.key(0), steps)


@pytest.mark.filterwarnings("ignore:.*cannot be launched anew")
def test_a_late_reset_is_a_row_that_nothing_learns_from():
    with purerl.make_env("isaacgym/Late", num_envs=2, device="cpu") as env:
        rows, again = play(env, 8), play(env, 8)
        cfg = purerl.A2CConfig(env=env, num_envs=2, num_steps=12, total_timesteps=24)
        metrics = purerl.make_train(cfg)(jax.random.key(0)).metrics

    assert env.obs_groups == {"actor": "obs", "critic": "states"}
    assert env.action_space == purerl.Box(-1, 1, (1,))
    steps = np.arange(1, 9)[:, None] % [3, 4]
    np.testing.assert_array_equal(rows.next_obs["obs"][..., 0], steps)
    np.testing.assert_array_equal(rows["reset_only"], steps == 0)
    np.testing.assert_array_equal(rows.terminated, steps == [2, -1])
    np.testing.assert_array_equal(rows.truncated, steps == 3)
    np.testing.assert_array_equal(rows.obs["obs"], again.obs["obs"])
    # Four episodes of two steps, and three of three.
    assert metrics["episode_return"] == metrics["episode_length"] == pytest.approx(17 / 7)
    assert metrics["env/episode/height"] == 0.5
    assert metrics["env/final/successes"] == pytest.approx(4 / 7)


def test_a_task_that_resets_at_once_loses_no_step_and_its_actions_are_not_clipped():
    with purerl.make_env("isaacgym/Terrain", num_envs=2, device="cpu") as env:
        rows = purerl.rollout(env, lambda obs, key: jnp.full(1, 3.0), jax.random.key(0), 7)
        env.set_step_count(100)
        env.metrics()
        again = play(env, 1)
        assert env.metrics()["steps"] == 102  # Its reset takes a step.

    steps = np.arange(7)[:, None] % [2, 3]
    np.testing.assert_array_equal(rows.obs["obs"][..., 0], steps)
    np.testing.assert_array_equal(rows.terminated, steps == [1, -1])
    np.testing.assert_array_equal(rows.truncated, steps == 2)
    np.testing.assert_array_equal(rows["no_replay"], rows.truncated)
    ended = rows.terminated | rows.truncated
    np.testing.assert_array_equal(rows.next_obs["obs"][..., 0], steps + ~ended)
    np.testing.assert_array_equal(again.obs["obs"][0], rows.obs["obs"][0])
    assert not rows["reset_only"].any()
    assert not env.action_space.bounded.any()
    assert (rows.reward == 3).all()


def test_a_policy_with_unit_bounds_keeps_them_on_a_task_that_clips_nothing():
    options = {"device": "cpu", "action_bounds": 1}
    cfg = purerl.A2CConfig(env="isaacgym/Terrain", env_options=options, num_envs=2)
    state = jax.jit(purerl.make_agent(cfg).init)(jax.random.key(0))
    cfg = cfg.replace(env_options={"device": "cpu"})
    played = purerl.evaluate(cfg, state, jax.random.key(0), 64, greedy=False)
    assert (np.abs(played.returns) <= played.lengths).all()


def test_the_worker_has_its_own_programs_and_libraries_first(monkeypatch):
    monkeypatch.setenv("PATH", "/ours/bin")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/ours/lib")
    with pytest.raises(ChildProcessError) as death:
        purerl.make_env("isaacgym/Paths", device="cpu")
    home = Path(os.environ["PURERL_ISAACGYM_PYTHON"]).parents[1]
    assert f"{home}/bin:/ours/bin {home}/lib:/ours/lib" in str(death.value)


def test_an_amp_task_is_reset_for_it():
    with purerl.make_env("isaacgym/AMP", num_envs=2, device="cpu") as env:
        rows, motions = play(env, 6), env.demonstrations(jax.random.key(0), 700)
    steps = np.arange(6)[:, None] % [2, 3] + 1
    np.testing.assert_array_equal(rows.obs["obs"][..., 0], steps - 1)
    np.testing.assert_array_equal(rows.next_obs["obs"][..., 0], steps)
    np.testing.assert_array_equal(rows["features"][:, :, 0, 0], steps)
    np.testing.assert_array_equal(rows.terminated, steps == [2, -1])
    assert np.unique(motions, axis=0).shape == (700, 2)


def test_a_dead_worker_shows_its_last_output():
    with purerl.make_env("isaacgym/Late", device="cpu") as env:
        env.reset(0)
        with pytest.raises(ChildProcessError, match=r"(?s)status 139.*Segmentation fault in PhysX"):
            env.step(jnp.full((1, 1), 13.0))


def test_amp_trains_on_pairs_that_cross_no_reset():
    doubles.check_amp_trains(purerl.make_env("isaacgym/AMP", num_envs=2, device="cpu"))
