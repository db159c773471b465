"""`jax.grad` goes through a whole run."""

import jax
import jax.numpy as jnp
import pytest

import purerl
from tests.probes import slow

KEY = jax.random.key(0)
SIZES = {"num_envs": 2, "num_steps": 4, "total_timesteps": 56, "hidden_sizes": (4,), "num_logs": 2}
EPOCHS = {"num_epochs": 2, "num_minibatches": 2}
REPLAY = {"learning_starts": 16, "batch_size": 4, "gradient_steps": 2, "activation": "tanh"}


class Drift(purerl.Env):
    """Smooth in the action. Its second feature is constant, so some gradients are exactly zero."""

    observation_space, action_space = purerl.Box(-9, 9, (2,)), purerl.Box(-9, 9, (1,))
    max_episode_steps = 3

    def reset(self, key):
        position = jax.random.normal(key)
        return position, jnp.array([position, 0])

    def step(self, key, position, action):
        position += 0.1 * action[0]
        return position, purerl.TimeStep(jnp.array([position, 0]), -(position**2), False)


def slope_and_difference(score, at):
    both = jax.jit(jax.value_and_grad(score))
    above, below = (both(at * factor)[0] for factor in (1.01, 0.99))
    return both(at), (above - below) / (0.02 * at)


@pytest.mark.parametrize(
    ("algorithm", "fields"),
    [
        (purerl.PPOConfig, EPOCHS | {"eval_episodes": 1}),
        (purerl.DDPGConfig, REPLAY | {"n_step": 2}),
        slow(purerl.TD3Config, REPLAY),
    ],
)
def test_the_slope_of_a_trained_policys_return_is_that_of_finite_differences(algorithm, fields):
    cfg = algorithm(env=Drift(), **SIZES | fields)

    def score(rate):
        state = purerl.make_train(cfg.replace(learning_rate=rate))(KEY).state
        return purerl.evaluate(cfg, state, KEY, 4).returns.mean()

    (_, slope), difference = slope_and_difference(score, 0.01)
    assert abs(difference) > 0.1
    assert slope == pytest.approx(float(difference), rel=0.02)


@pytest.mark.parametrize(
    ("algorithm", "env", "fields"),
    [
        slow(purerl.SACConfig, "gymnax/Pendulum-v1", REPLAY),
        slow(purerl.DQNConfig, "gymnax/CartPole-v1", REPLAY | {"prioritized": True}),
        slow(purerl.PQNConfig, "gymnax/CartPole-v1", EPOCHS),
        slow(purerl.PPOConfig, "gymnax/CartPole-v1", EPOCHS | {"recurrent": "gru"}),
    ],
)
def test_differentiating_gives_the_same_run_and_a_finite_slope(algorithm, env, fields):
    def loss(gamma):
        cfg = algorithm(env=env, gamma=gamma, **SIZES | fields)
        return purerl.make_train(cfg)(KEY).metrics["value_loss"][-1]

    value, slope = jax.jit(jax.value_and_grad(loss))(0.9)
    assert value == pytest.approx(float(loss(0.9)), rel=1e-3)
    assert 0 < abs(slope) < jnp.inf
