import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from tests.probes import Constant, all_finite, lane, tiny

KEY = jax.random.key(0)
CFG = tiny("gymnax/CartPole-v1")


def assert_same_run(actual, expected):
    chex.assert_trees_all_close(actual, expected, rtol=1e-3, atol=1e-4)


def test_each_seed_lane_matches_its_own_run():
    train, keys = purerl.make_train(CFG), jax.random.split(KEY, 3)
    lanes = jax.jit(jax.vmap(train))(keys)
    for index, key in enumerate(keys):
        assert_same_run(lane(lanes, index), jax.jit(train)(key))
    assert len(set(lanes.metrics["loss"][:, -1].tolist())) == 3


def test_each_rate_lane_matches_its_own_run_and_rate_zero_changes_nothing():
    def run(rate):
        return purerl.make_train(CFG.replace(learning_rate=rate, entropy_coef=rate))(KEY)

    rates = [0.0, 1e-3, 1e-2]
    lanes = jax.jit(jax.vmap(run))(jnp.array(rates))
    for index, rate in enumerate(rates):
        assert_same_run(lane(lanes, index), run(rate))
    start = purerl.make_train(CFG).init(KEY).state
    chex.assert_trees_all_close(lane(lanes.state.params, 0), start.params, atol=1e-7)


def test_each_lane_of_an_environment_parameter_matches_its_own_run():
    def run(gravity):
        return purerl.make_train(CFG.replace(env_options={"gravity": gravity}))(KEY)

    lanes = jax.jit(jax.vmap(run))(jnp.array([9.8, 50.0]))
    assert_same_run(lane(lanes, 0), purerl.make_train(CFG)(KEY))
    assert_same_run(lane(lanes, 1), run(50.0))
    assert np.ptp(lanes.metrics["loss"][:, -1]) > 1e-3


def test_a_users_environment_can_be_vmapped_over_and_windows_repeat_the_last_return():
    def run(reward):
        return purerl.make_train(tiny(Constant(limit=24, reward=reward)))(KEY).metrics

    metrics = jax.jit(jax.vmap(run))(jnp.array([1.0, 2.0]))
    np.testing.assert_array_equal(metrics["episode_count"][0], [0, 4, 4, 0])
    np.testing.assert_array_equal(metrics["episode_length"][0], [np.nan, 24, 24, 24])
    np.testing.assert_array_equal(metrics["episode_return"][1], [np.nan, 48, 48, 48])


def test_train_equals_init_then_advance_and_compiles_once(compilations):
    train = purerl.make_train(CFG)
    expected = train(KEY)
    first = run = train.init(jax.random.PRNGKey(0))
    history = []
    for index in range(train.num_logs):
        run, metrics = train.advance(run)
        history.append(metrics)
        if index == 0:
            compilations.clear()
    # Other leaves share the program, as population-based training needs.
    slower = purerl.make_train(CFG.replace(learning_rate=1e-5)).advance(run)[1]
    assert not compilations
    assert slower["learning_rate"] == pytest.approx(1e-5)
    assert slower["timesteps"] == 5 * 64
    assert jax.tree.map(jax.typeof, first) == jax.tree.map(jax.typeof, run)
    assert_same_run((run.state, jax.tree.map(lambda *x: np.stack(x), *history)), tuple(expected))


def test_an_equal_config_compiles_nothing(compilations):
    for _ in range(2):
        compilations.clear()
        jax.jit(purerl.make_train(tiny("gymnax/CartPole-v1")))(KEY)
    assert not compilations


def test_memory_follows_the_log_points_and_not_the_steps():
    def buffers(steps):
        train = purerl.make_train(CFG.replace(total_timesteps=steps, num_logs=4))
        memory = jax.jit(train).lower(KEY).compile().memory_analysis()
        return memory.output_size_in_bytes, memory.temp_size_in_bytes

    short, long = buffers(64 * 8), buffers(64 * 800)
    assert long[0] == short[0]
    assert long[1] == pytest.approx(short[1], rel=0.01)


def test_steps_round_up_and_schedules_span_the_run():
    schedules = {"learning_rate": purerl.LinearSchedule()}
    cfg = tiny(Constant(), total_timesteps=600, num_epochs=4, num_minibatches=8, num_logs=7)
    cfg = cfg.replace(learning_rate=1e-3, schedules=schedules)
    state, metrics = purerl.make_train(cfg)(KEY)
    assert state.iteration == 10
    assert (metrics["timesteps"] / 64).tolist() == [1, 2, 4, 5, 7, 8, 10]
    # The mean over each window; the sixth iteration, which opens the fifth, has 5e-4.
    np.testing.assert_allclose(
        metrics["learning_rate"] * 1e4, [10, 9, 7.5, 6, 4.5, 3, 1.5], rtol=1e-5
    )
    assert metrics["episode_count"].sum() == 640 / 5


def test_timesteps_pass_two_to_the_31():
    cfg = tiny(Constant(), total_timesteps=2**31 + 64 * 64, num_logs=2**25 + 64)
    train = purerl.make_train(cfg)
    run = train.init(KEY)
    run = run.replace(state=run.state.replace(iteration=jnp.int32(2**25 + 63)))
    assert float(train.advance(run)[1]["timesteps"]) == 2**31 + 4096


def test_evaluation_does_not_touch_training():
    off = purerl.make_train(CFG)(KEY)
    for num_logs in (1, 4):
        on = purerl.make_train(CFG.replace(eval_episodes=3, num_logs=num_logs))(KEY)
        chex.assert_trees_all_equal(on.state, off.state)
        assert on.metrics["eval_return"].shape == (num_logs,)
        assert on.metrics["eval_return"].min() > 5


def test_under_vmap_each_seed_evaluates_once_a_log_point():
    steps = []

    class Watched(Constant):
        def step(self, key, time, action):
            jax.debug.callback(steps.append, action)
            return super().step(key, time, action)

    cfg = tiny(Watched(limit=1), total_timesteps=200, num_envs=1, num_steps=2, num_logs=10)
    train = purerl.make_train(cfg.replace(eval_episodes=1))
    runs = jax.jit(jax.vmap(train.init))(jax.random.split(KEY, 4))
    advance = jax.jit(jax.vmap(train.advance), donate_argnums=0)
    for _ in range(10):
        runs, metrics = advance(runs)
    assert metrics["timesteps"].tolist() == [200] * 4
    jax.effects_barrier()
    assert len(steps) == 4 * (200 + 10)


def test_a_warm_start_keeps_parameters_and_normalisers_alone():
    train = purerl.make_train(CFG)
    trained = train(KEY).state
    warm, cold = train.init(KEY, trained).state, train.init(KEY).state
    kept = {"params": trained.params, "normalizers": trained.normalizers}
    chex.assert_trees_all_equal(warm, cold.replace(**kept))
    with pytest.raises(ValueError, match=r"\['bias'\] is of shape \(8,\), .* of shape \(9,\)"):
        purerl.make_train(CFG.replace(hidden_sizes=(9,)))(KEY, trained)


def test_wrong_arguments_are_named():
    train = purerl.make_train(CFG)
    with pytest.raises(TypeError, match=r"key is 0; use a random key"):
        train(0)
    with pytest.raises(ValueError, match=r"keys of shape \(2,\); .* jax.vmap"):
        train(jax.random.split(KEY))
    with pytest.raises(ValueError, match=r"run_state.env_state.* change only rates"):
        purerl.make_train(CFG.replace(num_envs=8)).advance(train.init(KEY))
    with pytest.raises(TypeError, match="pass a config"):
        purerl.make_train({"env": "gymnax/CartPole-v1"})


@pytest.mark.parametrize(
    "env", ["gymnax/CartPole-v1", pytest.param("brax/inverted_pendulum", marks=pytest.mark.slow)]
)
def test_it_runs_with_x64(env):
    with jax.enable_x64():
        cfg = tiny(env, normalize_reward=True, desired_kl=0.01, eval_episodes=2, num_logs=1)
        state, metrics = purerl.train_seeds(cfg, 1)
        assert all_finite((state, metrics))
        assert {leaf.dtype for leaf in jax.tree.leaves(state.params)} == {np.dtype("float32")}


def test_an_environments_metrics_are_means_over_steps_and_over_episodes_ends():
    class Timed(Constant):
        score = "time"

        def step(self, key, time, action):
            time, step = super().step(key, time, action)
            return time, step.replace(metrics={"time": time, "lap_count": 1})

    cfg = tiny(Timed(limit=24), total_timesteps=3 * 64, eval_episodes=1)
    metrics = purerl.make_train(cfg)(KEY).metrics
    assert metrics["env/time"].tolist() == [8.5, 12.5, 16.5]
    np.testing.assert_array_equal(metrics["env/final/time"], [np.nan, 24, 24])
    assert metrics["env/lap_count"].tolist() == [1, 1, 1]
    assert metrics["eval_time"].tolist() == [24] * 3
