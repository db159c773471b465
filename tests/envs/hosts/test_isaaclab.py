"""What only a double can show, or provoke."""

import os
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import purerl
from purerl.envs.hosts import lab_env, live
from tests.envs.hosts import doubles
from tests.envs.hosts.doubles import LabTask, lab_config

STEP = 1  # Its place in an observation.
FALLS_AT = [2, 5, 9, 9]  # Before the limit of 5, at it, and after it.


def play(env, steps=10, **options):
    env = purerl.make_env(env, **options)
    return purerl.rollout(env, lambda obs, key: jnp.ones(1), jax.random.key(0), steps)


@pytest.mark.parametrize(
    ("version", "order"),
    [(2, ["launch", "parse config"]), (3, ["parse config", "launch"])],
)
def test_each_version_is_launched_and_closed_in_its_order(monkeypatch, version, order):
    events, tasks = doubles.install_isaaclab(monkeypatch, version)
    with purerl.make_env("isaaclab/Double", num_envs=3, seed=7):
        assert (tasks[0].num_envs, tasks[0].cfg.seed) == (3, 7)
    assert events == [*order, "make env", "close env", "close app"]


def small(**fields):
    sizes = {"num_envs": 2, "num_steps": 5, "total_timesteps": 20, "hidden_sizes": (4,)}
    return purerl.A2CConfig(env="isaaclab/Double", **sizes | fields)


def test_each_run_and_evaluation_has_a_launch_that_replaces_the_last(monkeypatch):
    _, tasks = doubles.install_isaaclab(monkeypatch, 3)
    train = purerl.make_train(cfg := small())
    train(jax.random.key(0))
    purerl.evaluate(cfg, train(jax.random.key(1)).state, jax.random.key(0), 2)
    purerl.make_agent(cfg.replace(num_envs=3))
    assert [(task.steps, task.is_closed) for task in tasks] == [(10, 1), (10, 1), (5, 1), (0, 0)]
    assert tasks[2].common_step_counter == 15  # It plays at the stage that training had reached.


def test_no_evaluation_may_cut_a_run_in_isaac_lab(monkeypatch):
    _, tasks = doubles.install_isaaclab(monkeypatch, 3)
    with pytest.raises(ValueError, match=r"eval_episodes is 2.*only one in a process"):
        purerl.train_seeds(small(eval_episodes=2), 1)
    assert tasks[0].steps == 0
    with pytest.raises(ValueError, match="would cut that run's episodes"):
        purerl.train_seeds(small(), 1, callback=lambda *_: purerl.make_env("isaaclab/Double"))


def test_a_run_that_is_past_refusing_evaluates_where_it_trains_and_says_so(monkeypatch):
    doubles.install_isaaclab(monkeypatch, 3)
    train = purerl.make_train(small())
    run_state, _ = train.advance(train.init(jax.random.key(0)))
    with pytest.warns(UserWarning, match="evaluates where it trains"):
        _, metrics = purerl.make_train(small(eval_episodes=2)).advance(run_state)
    assert np.isfinite(metrics["eval_return"])


def test_isaac_sim_serves_one_run_which_may_pause_and_be_evaluated(monkeypatch, tmp_path):
    _, tasks = doubles.install_isaaclab(monkeypatch, 3)
    monkeypatch.setitem(sys.modules, "omni.kit.app", None)
    purerl.run(cfg := small(), tmp_path, callback=lambda *_: True, progress=False)
    purerl.evaluate(*purerl.load(tmp_path), jax.random.key(0), 2)
    purerl.run(cfg, tmp_path, resume=True, progress=False)
    with pytest.raises(ValueError, match="use a process for each"):
        purerl.train_seeds(cfg, [1])
    with pytest.raises(ValueError, match="make 2 runs"):
        live.check_runs_in_turn(cfg.env, 2)
    assert [(task.steps, task.common_step_counter) for task in tasks] == [(15, 10)]


@pytest.mark.filterwarnings("ignore:This task gives no final")
@pytest.mark.parametrize("kind", ["Stack", "Hidden"])
def test_frames_stay_a_step_apart_when_another_row_ends(monkeypatch, kind):
    doubles.install_isaaclab(monkeypatch, 3)
    changes = {"falls_at": [2, 99], "episode_length_s": 1.0}
    with purerl.make_env(f"isaaclab/Double-{kind}", num_envs=2, task_config=changes) as env:
        rows = play(env)
    for frames in (rows.obs["policy"][1:, 1], rows.next_obs["policy"][:, 1]):
        np.testing.assert_array_equal(frames[:, -1] - frames[:, -2], 1)


def test_a_task_that_only_overwrites_its_buffers_keeps_its_final_observations(monkeypatch):
    doubles.install_isaaclab(monkeypatch, 3)
    changes = {"falls_at": FALLS_AT}
    with purerl.make_env("isaaclab/Double-Scratch", num_envs=4, task_config=changes) as env:
        steps = play(env).next_obs["policy"][..., STEP]
    np.testing.assert_array_equal(steps, np.arange(10)[:, None] % [2, 5, 5, 5] + 1)


def test_the_numbers_among_a_tasks_extras_are_metrics():
    task = LabTask(lab_config(final_obs=True))
    task.extras |= {"is_success": task.truncated, "goal": {"level": 2}, "map": task._critic}
    (env := purerl.make_env(task)).reset(0)
    metrics = env.step(jnp.zeros((4, 1)))[1].metrics
    assert {name: x.tolist() for name, x in metrics.items()} == {
        "is_success": [0] * 4,
        "goal/level": [2] * 4,
    }


def test_isaac_sim_is_never_closed_to_make_room(monkeypatch):
    events, _ = doubles.install_isaaclab(monkeypatch, 3)
    monkeypatch.setitem(sys.modules, "omni.kit.app", None)
    cfg = purerl.SACConfig(env="isaaclab/Double", env_options={"action_bounds": 1}, buffer_size=8)
    state = jax.jit(purerl.make_agent(cfg).init)(jax.random.key(0))
    assert purerl.evaluate(cfg, state, jax.random.key(0), 1, env=cfg.env).lengths == 5
    with pytest.raises(ValueError, match="would end this process"):
        purerl.make_train(cfg.replace(num_envs=2))
    assert "close app" not in events


def test_rows_end_by_themselves_and_termination_wins():
    rows = play(LabTask(lab_config(final_obs=True, falls_at=FALLS_AT)))
    steps = np.arange(10)[:, None] % [2, 5, 5, 5] + 1
    np.testing.assert_array_equal(rows.next_obs["policy"][..., STEP], steps)
    np.testing.assert_array_equal(rows.next_obs["critic"][..., 0], steps)
    np.testing.assert_array_equal(rows.obs["policy"][..., STEP], steps - 1)
    np.testing.assert_array_equal(rows.terminated, steps == FALLS_AT)
    np.testing.assert_array_equal(rows.truncated, (steps == 5) & (steps != FALLS_AT))
    np.testing.assert_array_equal(rows.action, 1)


def test_without_the_copy_the_double_would_spoil_what_is_kept(monkeypatch):
    monkeypatch.setattr(lab_env, "from_torch", lambda x: np.from_dlpack(x.detach()))
    env = purerl.make_env(LabTask(lab_config(final_obs=True)))
    obs = env.reset(0)
    env.step(jnp.ones((4, 1)))
    assert (obs["policy"][:, STEP] == 1).all()


def test_a_finite_horizon_is_terminal():
    rows = play(LabTask(lab_config(final_obs=True, is_finite_horizon=True)), 5)
    assert rows.terminated[-1].all()
    assert not rows.truncated.any()


@pytest.mark.parametrize("final_obs", [None, False])
def test_with_no_final_observation_it_warns_and_never_gives_the_reset_one(final_obs):
    with pytest.warns(UserWarning, match="no final observation") as warnings:
        rows = play(LabTask(lab_config(final_obs=final_obs, falls_at=FALLS_AT)))
    assert len(warnings) == 1
    cut = np.asarray(rows.truncated)
    np.testing.assert_array_equal(rows.next_obs["policy"][cut], rows.obs["policy"][cut])
    np.testing.assert_array_equal(rows["no_replay"], cut)


@pytest.mark.filterwarnings("ignore:This task gives no final")
def test_a_step_with_no_final_observation_stays_out_of_the_replay():
    cfg = purerl.DDPGConfig(
        env=LabTask(lab_config()),
        env_options={"action_bounds": 2},
        num_envs=4,
        total_timesteps=40,
        buffer_size=40,
        learning_starts=32,
        hidden_sizes=(4,),
    )
    result = purerl.make_train(cfg)(jax.random.key(0))
    ring = result.state.extras["replay"]
    assert ring["truncated"].sum() == 8
    np.testing.assert_array_equal(ring["valid"], ~ring["truncated"])
    assert result.metrics["nonfinite_count"].sum() == 0
    moved = ring["next_obs"]["policy"][:, 3] - ring["obs"]["policy"][:, 3]
    np.testing.assert_allclose(moved, 2 * ring["action"][:, 0] * ring["valid"], atol=1e-5)


@pytest.mark.parametrize(("has_critic", "critic_inputs"), [(True, 9), (False, 4)])
def test_each_network_gets_its_group(has_critic, critic_inputs, tmp_path):
    cfg = purerl.A2CConfig(
        env=LabTask(lab_config(final_obs=True, has_critic=has_critic)),
        num_envs=4,
        num_steps=2,
        total_timesteps=8,
        networks={"actor": nn.Dense(1), "critic": nn.Dense(1)},
    )
    purerl.run(cfg, tmp_path, progress=False)
    _, state = purerl.load(tmp_path, cfg=cfg)
    inputs = {role: max(map(np.size, jax.tree.leaves(x))) for role, x in state.params.items()}
    assert inputs == {"actor": 4, "critic": critic_inputs}
    assert purerl.make_policy(cfg, state)({"policy": np.zeros(4)}).shape == (1,)


def test_a_stale_log_counts_once():
    env = purerl.make_env(LabTask(lab_config(final_obs=True, falls_at=[2, 9, 9, 9])))
    env.reset(0)
    assert env.metrics() == {}
    for _ in range(5):
        env.step(jnp.zeros((4, 1)))
    # One row fell at steps 2 and 4, and three reached the limit at step 5.
    assert env.metrics() == pytest.approx({"Episode_Reward/near": 3, "rows": 5 / 3})


@pytest.mark.filterwarnings("ignore:This task gives no final")
def test_an_amp_history_advances_once_a_step(monkeypatch):
    doubles.install_isaaclab(monkeypatch, 3)
    changes = {"falls_at": [2, 9]}
    with purerl.make_env("isaaclab/Double-AMP", num_envs=2, task_config=changes) as env:
        rows = play(env, 5)
        keys = map(jax.random.key, (0, 0, 1))
        first, again, other = (env.demonstrations(key, 3) for key in keys)

    np.testing.assert_array_equal(rows["features"][:4, 1, 0], [[1, 0], [2, 1], [3, 2], [4, 3]])
    ended = rows.terminated | rows.truncated
    np.testing.assert_array_equal(rows["features_valid"][..., 0], ~ended)
    assert first.shape == (3, 2)
    assert (first == again).all()
    assert (first != other).all()


@pytest.mark.filterwarnings("ignore:This task gives no final")
def test_amp_trains_on_pairs_that_cross_no_reset(monkeypatch):
    doubles.install_isaaclab(monkeypatch, 3)
    changes = {"falls_at": [2, 9]}
    doubles.check_amp_trains(
        purerl.make_env("isaaclab/Double-AMP", num_envs=2, task_config=changes)
    )


def test_jax_is_told_not_to_preallocate_unless_the_user_has_chosen(monkeypatch):
    doubles.install_mjlab(monkeypatch)
    monkeypatch.setattr(os, "environ", {})
    purerl.make_env("mjlab/Double")
    assert os.environ == {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    for name in ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"):
        monkeypatch.setattr(os, "environ", {name: "0.2"})
        purerl.make_env("mjlab/Double")
        assert len(os.environ) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "action_bounds"),
        ({"env_options": {"action_bounds": (1, -1)}}, "low bound first"),
        ({"env_options": {"hedless": False}}, "Did you mean 'headless'"),
        ({"env_options": {"num_envs": 8}}, "the config's own num_envs"),
        ({"env_options": {"task_config": {"device": "print(1)"}}}, "could name code"),
        ({"env_options": {"task_config": {"episode_length_s": "5"}}}, "like its default"),
        ({"env_options": {"device": "gpu"}}, "such as 'cuda:0'"),
        ({"env": LabTask(lab_config())}, "env holds 4; set num_envs=4"),
    ],
)
def test_mistakes_are_named(monkeypatch, compilations, fields, message):
    doubles.install_isaaclab(monkeypatch, 3)
    with pytest.raises(ValueError, match=message):
        purerl.make_train(purerl.SACConfig(**{"env": "isaaclab/Double"} | fields))
    assert not compilations


@pytest.mark.parametrize(
    ("suite", "remedy"),
    [("isaaclab", "install Isaac Lab"), ("mjlab", "pip install mjlab"), ("isaacgym", "Python 3.8")],
)
def test_a_missing_simulator_says_how_to_install_it(monkeypatch, suite, remedy):
    monkeypatch.setitem(sys.modules, suite, None)
    monkeypatch.delenv("PURERL_ISAACGYM_PYTHON", raising=False)
    with pytest.raises(ValueError, match=remedy):
        purerl.make_env(f"{suite}/Ant")


@pytest.mark.filterwarnings("ignore:This task gives no final")
def test_amp_fills_a_set_of_references_once_and_then_renews_a_few(monkeypatch):
    doubles.install_isaaclab(monkeypatch, 3)
    asked = []

    def numbered(self, count):
        asked.append(count)
        return torch.full((count, 2), float(len(asked)))

    monkeypatch.setattr(doubles.AmpTask, "collect_reference_motions", numbered)
    sizes = {"hidden_sizes": (4,), "discriminator_hidden_sizes": (4,), "buffer_size": 0}
    with purerl.make_env("isaaclab/Double-AMP", num_envs=2) as env:
        cfg = purerl.AMPConfig(env=env, num_envs=2, num_steps=300, total_timesteps=1800, **sizes)
        purerl.make_train(cfg)(jax.random.key(0))
        [kept] = [x.references for x in live._live if x.host.env is env]
    assert asked == [2400, 512, 512]
    assert np.unique(kept[..., 0], return_counts=True)[1].tolist() == [1376, 512, 512]
