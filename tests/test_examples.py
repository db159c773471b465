"""The examples learn, on seeds that they were not tuned on."""

import jax
import numpy as np

import purerl
from examples import meta_gradient


def test_a_meta_gradient_raises_a_rate_that_is_too_low():
    rates, returns = jax.jit(meta_gradient.tune)(jax.random.key(100))
    assert rates[-1] > 10 * rates[0]
    assert returns[:5].mean() < -12 < -6 < returns[-5:].mean()


def test_ppo_with_an_auxiliary_loss_learns_the_task_and_its_dynamics():
    from examples.auxiliary_ppo import AuxiliaryPPO

    cfg = AuxiliaryPPO(env="gymnax/CartPole-v1", total_timesteps=102_400, hidden_sizes=(64,))
    metrics = purerl.train_seeds(cfg.replace(num_logs=5), [100, 101]).metrics
    assert np.all(metrics["episode_return"][:, -1] > 400)
    assert np.all(metrics["prediction_error"][:, -1] < 0.1 * metrics["prediction_error"][:, 0])
