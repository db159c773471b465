from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import purerl
from purerl import DDPGConfig, DQNConfig, PQNConfig, SACConfig, TD3Config
from purerl.parts import Gaussian, Squashed, correlated_noise
from tests.probes import Constant, Matching, start, tiny

KEY = jax.random.key(0)
DEVIATION = 0.5 * 0.1 * 2 / np.sqrt(1 - 0.85**2)  # base_scale, sigma, std and 1 - theta.


class Lever(Constant):
    action_space = purerl.Box([-2.0, 0.0], [2.0, 20.0])


class Steady(nn.Module):
    action: float = 0.0

    def __call__(self, obs):
        return jnp.full(2, self.action)


def test_the_worked_example_of_the_noise():
    noise, outputs = 0.0, []
    for draw in (1, -0.5, 2):
        noise = correlated_noise(noise, draw, 0.85)
        outputs.append(DEVIATION * noise)
    np.testing.assert_allclose([*outputs, DEVIATION], [0.1, 0.035, 0.22975, 0.18983], atol=1e-4)


def test_the_worked_example_of_the_schedule():
    cfg = DDPGConfig(
        env=Lever(),
        num_envs=64,
        total_timesteps=10_240_000,
        exploration_noise=0.22975,
        noise_correlation=1.0,
        networks={"actor": Steady(0.95)},
        schedules={"exploration_noise": purerl.LinearSchedule(end=0.01, until=0.99)},
    )
    agent, state, _ = start(cfg)

    @jax.jit
    def action(iteration):
        row, noise = {"obs": jnp.zeros((2, 1))}, jnp.array([[-1.0, -1.0], [1.0, 1.0]])
        return agent.act(state.replace(iteration=iteration), noise, row, KEY)[1]["action"][:, 0] / 2

    factors = [(0.95 - action(t)[0]) / 0.22975 for t in (50, 80_000, 158_400, 159_999)]
    np.testing.assert_allclose(factors, [0.99969, 0.5, 0.01, 0.01], atol=1e-4)
    assert action(80_000)[1] == 1


@pytest.mark.parametrize(("algorithm", "correlation"), [(DDPGConfig, 0.85), (TD3Config, 0)])
def test_noise_is_in_the_actions_units_and_outlasts_episodes(algorithm, correlation):
    sizes = {"num_envs": 64, "num_steps": 200, "buffer_size": 12_800, "learning_starts": 0}
    cfg = tiny(Lever(limit=2), algorithm, networks={"actor": Steady()}, **sizes)
    _, state, rollout = start(cfg.replace(exploration_noise=0.2))
    noise = (np.asarray(rollout.action) - [0, 10]) / [0.4, 2]
    np.testing.assert_allclose(noise.std((0, 1)), 1, rtol=0.05)

    def correlation_of(x, y):
        return np.corrcoef(x.ravel(), y.ravel())[0, 1]

    assert correlation_of(noise[1:], noise[:-1]) == pytest.approx(correlation, abs=0.03)
    assert abs(correlation_of(noise[:, 1:], noise[:, :-1])) < 0.05
    assert abs(correlation_of(noise[..., 0], noise[..., 1])) < 0.05

    policy = purerl.make_policy(cfg.replace(exploration_noise=0.2), state)
    assert policy(np.zeros(1)).tolist() == [0, 10]
    np.testing.assert_allclose(policy(np.zeros((5000, 1)), KEY).std(0), [0.4, 2], rtol=0.05)


def test_the_warm_up_is_uniform_and_moves_neither_the_noise_nor_the_networks():
    cfg = tiny(Lever(), DDPGConfig, num_envs=64, num_steps=1, total_timesteps=6400, num_logs=2)
    train = purerl.make_train(cfg.replace(learning_starts=3200, buffer_size=6400))
    first = train.init(KEY)
    warm, metrics = train.advance(first)
    assert jax.tree.all(jax.tree.map(np.array_equal, warm.state.params, first.state.params))
    assert (warm.memory.any(), metrics["update_count"], metrics["value_loss"]) == (False, 0, 0)
    stored = warm.state.extras["replay"]["action"][:3200].ravel()
    assert stats.kstest(stored, stats.uniform(-1, 2).cdf).pvalue > 0.001

    learning, metrics = train.advance(warm)
    assert (learning.memory.all(), metrics["update_count"]) == (True, 50)
    assert np.abs(learning.state.extras["replay"]["action"]).max() <= 1


@pytest.mark.parametrize("algorithm", [DQNConfig, PQNConfig])
def test_epsilon_falls_over_its_share_of_the_run(algorithm):
    fields = {"epsilon_start": 0.9, "epsilon_end": 0.3, "exploration_fraction": 0.5}
    cfg = tiny(Matching(), algorithm, total_timesteps=6400, **fields)
    _, state, _ = start(cfg)
    for iteration, epsilon in [(25, 0.6), (50, 0.3), (100, 0.3)]:
        policy = purerl.make_policy(cfg, state.replace(iteration=jnp.int32(iteration)))
        act = partial(policy, jnp.zeros(20_000, int))
        assert (act(KEY) != act()).mean() == pytest.approx(epsilon * 2 / 3, abs=0.01)


def test_a_squashed_gaussian_survives_saturation():
    def log_prob(mean, raw_action):
        return Squashed(Gaussian(mean, jnp.zeros(1))).log_prob(raw_action)

    for x in (jnp.full(1, 20.0), jnp.full(1, -20.0)):
        value, grads = jax.value_and_grad(log_prob, (0, 1))(x, x)
        assert value == pytest.approx(37.695, abs=1e-3)
        assert np.isfinite(grads).all()


@pytest.mark.parametrize("output", [-1e4, 1e4])
def test_sac_stays_in_bounds_with_any_output(output):
    class Extreme(nn.Module):
        def __call__(self, obs):
            return jnp.array([0, 0, output, output])

    cfg = tiny(Lever(), SACConfig, networks={"actor": Extreme()}, learning_starts=0)
    action, space = start(cfg)[2].action, Lever.action_space
    assert ((action >= space.low) & (action <= space.high)).all()
    assert action.std((0, 1)).min() > 0
