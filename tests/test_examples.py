"""The examples learn, on seeds that they were not tuned on."""

from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import purerl
from examples import meta_gradient
from purerl.cli.main import main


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


@pytest.mark.slow
def test_the_ensemble_learns_again_after_its_reset():
    from examples.ensemble_sac import EnsembleSAC

    cfg = EnsembleSAC(env="gymnax/Pendulum-v1", hidden_sizes=(32, 32), batch_size=64, num_logs=10)
    cfg = cfg.replace(num_critics=3, learning_rate=3e-3, gradient_steps=1, tau=0.02)
    metrics = purerl.train_seeds(cfg, [100]).metrics
    assert metrics["reset_count"][0].tolist() == [0] * 5 + [1] + [0] * 4
    assert metrics["episode_return"][0, 0] < -900 < -300 < metrics["episode_return"][0, -1]


def test_the_ensemble_resumes_bit_for_bit_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    flags = "ensemble-sac --import examples.ensemble_sac --env gymnax/Pendulum-v1 --hidden-sizes 4"
    flags += " --learning-starts 4 --batch-size 4 --buffer-size 64 --reset-every 12"

    def train(folder, steps, *more):
        sizes = "--total-timesteps", str(steps), "--num-logs", "1"
        assert not main(["train", *flags.split(), *sizes, "--out", str(tmp_path / folder), *more])

    train("whole", 32)
    train("halves", 16)
    train("halves", 32, "--resume")
    chex.assert_trees_all_equal(*(purerl.load(tmp_path / x)[1] for x in ("whole", "halves")))
