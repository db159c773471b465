import gymnasium
import jax
import numpy as np
import pytest

import purerl

NAMES = pytest.mark.parametrize("name", ["CartPole", "Acrobot", "Pendulum"])
REACH = {"CartPole": [2.6, 2, 0.25, 2], "Acrobot": [3, 3, 6, 12], "Pendulum": [9, 8]}


@NAMES
def test_a_step_is_gymnasiums(name):
    ours, theirs = purerl.make_env(f"purerl/{name}"), gymnasium.make(f"{name}-v1")
    assert ours.max_episode_steps == theirs.spec.max_episode_steps
    step, rng, ends = jax.jit(ours.step), np.random.default_rng(0), set()
    theirs.action_space.seed(0)
    for _ in range(300):
        state = np.float32(rng.uniform(-1, 1, len(REACH[name])) * REACH[name])
        theirs.reset(seed=0)
        theirs.unwrapped.state, action = np.float64(state), theirs.action_space.sample()
        obs, reward, terminated, *_ = theirs.step(action)
        result = step(jax.random.key(0), state, action)[1]
        np.testing.assert_allclose(result.obs, obs, atol=2e-4, rtol=1e-4)
        np.testing.assert_allclose(result.reward, reward, atol=1e-4)
        assert result.terminated == terminated
        ends.add(bool(terminated))
    assert len(ends) == (1 if name == "Pendulum" else 2)


@NAMES
def test_episodes_start_where_gymnasiums_do(name):
    ours, theirs = purerl.make_env(f"purerl/{name}"), gymnasium.make(f"{name}-v1")
    starts = jax.vmap(ours.reset)(jax.random.split(jax.random.key(0), 2000))[1]
    expected = np.array([theirs.reset(seed=seed)[0] for seed in range(2000)])
    difference = np.subtract(*(np.quantile(x, [0, 0.25, 0.75, 1], 0) for x in (starts, expected)))
    assert (abs(difference) < 0.08 * np.ptp(expected, axis=0)).all()


@NAMES
def test_the_picture_follows_the_state(name):
    env = purerl.make_env(f"purerl/{name}")
    still, moved = (env.render(np.float32(REACH[name]) * share) for share in (0, 0.3))
    assert still.shape == moved.shape
    assert (still != moved).any()
