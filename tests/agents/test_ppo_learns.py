"""Probe environments, whose values and best actions are known, and one real task."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from tests.probes import Aim, Constant, Counter, Matching, tiny


def learn(env, **fields):
    settings = {"total_timesteps": 64 * 600, "gamma": 0.9, "learning_rate": 0.02} | fields
    cfg = tiny(env, schedules={"learning_rate": purerl.LinearSchedule()}, **settings)
    state, metrics = purerl.make_train(cfg)(jax.random.key(0))
    return (
        lambda obs: purerl.make_agent(cfg).value(state, obs),
        purerl.make_policy(cfg, state),
        metrics,
    )


@pytest.mark.parametrize("normalize", [False, True])
def test_a_time_limit_is_not_a_termination(normalize):
    normalizers = dict.fromkeys(["normalize_obs", "normalize_value", "normalize_reward"], normalize)
    value, _, metrics = learn(Constant(limit=5), **normalizers)
    assert value(np.zeros(1)) == pytest.approx(10, rel=0.01)
    assert set(metrics["episode_return"].tolist()) == set(metrics["episode_length"].tolist()) == {5}


def test_termination_wins_on_the_last_step_and_values_are_discounted():
    value, _, metrics = learn(Counter(limit=3, end=3), clip_value=0.2)
    np.testing.assert_allclose(value(np.arange(3.0)[:, None]), [2.71, 1.9, 1], rtol=0.01)
    assert metrics["explained_variance"][-1] > 0.99


def test_a_step_is_discounted_by_its_duration():
    class Slow(Constant):
        def step(self, key, time, action):
            time, step = super().step(key, time, action)
            return time, step.replace(duration=2)

    value, _, metrics = learn(Slow(limit=6))
    assert value(np.zeros(1)) == pytest.approx(1 / (1 - 0.81), rel=0.01)
    assert (metrics["episode_return"][-1], metrics["episode_length"][-1]) == (3, 6)


def test_discrete_actions_follow_the_observation():
    value, policy, _ = learn(Matching())
    assert policy(jnp.arange(3)).tolist() == [0, 1, 2]
    np.testing.assert_allclose(value(jnp.arange(3)), 1, atol=0.02)


def test_continuous_actions_arrive_in_the_environments_units():
    _, policy, metrics = learn(Aim(), learning_rate=0.005)
    np.testing.assert_allclose(policy(np.zeros(1)), [3, -15], rtol=0.02)
    assert metrics["entropy"][-1] < metrics["entropy"][0] - 2


@pytest.mark.slow
def test_the_defaults_solve_cartpole():
    cfg = purerl.PPOConfig(env="gymnax/CartPole-v1", total_timesteps=150_000)
    states = purerl.train_seeds(cfg, 3).state
    returns = jax.vmap(lambda state: purerl.evaluate(cfg, state, jax.random.key(0)).returns)(states)
    assert np.median(returns.mean(1)) >= 475
