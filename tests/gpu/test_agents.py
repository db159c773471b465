"""Every agent, in the forms for an accelerator."""

import chex
import jax
import numpy as np
import pytest

import purerl
from tests.probes import Constant, Matching, all_finite, lane, tiny

KEY = jax.random.key(0)
CARTPOLE, PENDULUM = "gymnax/CartPole-v1", "gymnax/Pendulum-v1"
rng = np.random.default_rng(0)
SHOWN = {"demonstrations": {"obs": rng.normal(size=(50, 3)), "action": rng.random((50, 1))}}
JUDGED = SHOWN | {"discriminator_batch_size": 16, "discriminator_hidden_sizes": (8,)}
AGENTS = {
    "ppo": tiny(CARTPOLE, num_logs=3),
    "ppo with memory": tiny(PENDULUM, recurrent="gru", memory_size=4, eval_episodes=2),
    "a2c": purerl.A2CConfig(env=CARTPOLE, total_timesteps=512, hidden_sizes=(8,)),
    "pqn on images": tiny("gymnax/Breakout-MinAtar", purerl.PQNConfig, conv_layers=[[2, 3, 2]]),
    "dqn": tiny(CARTPOLE, purerl.DQNConfig, prioritized=True, gradient_steps=2),
    "ddpg": tiny(PENDULUM, purerl.DDPGConfig, n_step=2),
    "td3": tiny(PENDULUM, purerl.TD3Config, gradient_steps=3),
    "sac": tiny(PENDULUM, purerl.SACConfig),
    "tqc": tiny(PENDULUM, purerl.TQCConfig),
    "crossq": tiny(PENDULUM, purerl.CrossQConfig),
    "fasttd3": tiny(PENDULUM, purerl.FastTD3Config),
    "flashsac": tiny(PENDULUM, purerl.FlashSACConfig),
    "bc": purerl.BCConfig(env=PENDULUM, total_timesteps=128, num_steps=8, batch_size=8, **SHOWN),
    "gail": tiny(PENDULUM, purerl.GAILConfig, **JUDGED),
    "amp": tiny(PENDULUM, purerl.AMPConfig, buffer_size=128, **JUDGED),
}


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_equals_its_plain_form(name):
    with jax.default_matmul_precision("highest"):
        quick = jax.jit(purerl.make_train(AGENTS[name]))(KEY)
        with purerl.debugging(jit=True, same_draws=True):
            plain = jax.jit(purerl.make_train(AGENTS[name]))(KEY)
    chex.assert_trees_all_close(quick.state.params, plain.state.params, atol=3e-4)
    assert quick.metrics.keys() == plain.metrics.keys()
    for metric, values in plain.metrics.items():
        np.testing.assert_allclose(quick.metrics[metric], values, 1e-2, 1e-3, err_msg=metric)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_stopped_run_of_several_seeds_resumes(name, tmp_path):
    cfg = AGENTS[name]
    whole = purerl.run(cfg, tmp_path / "whole", 3, progress=False)
    purerl.run(cfg, tmp_path / "cut", 3, callback=lambda *_: True, progress=False)
    resumed = purerl.run(cfg, tmp_path / "cut", 3, resume=True, progress=False)
    chex.assert_trees_all_close(resumed.state.params, whole.state.params, atol=1e-6)
    np.testing.assert_array_equal(resumed.metrics["timesteps"], whole.metrics["timesteps"])


@pytest.mark.parametrize("compute_dtype", ["float32", "bfloat16"])
def test_vmapped_seeds_learn(compute_dtype):
    fields = {"learning_rate": 1e-2, "total_timesteps": 4096, "compute_dtype": compute_dtype}
    cfg = tiny(Matching(), **fields)
    result = purerl.train_seeds(cfg, 4)
    for seed in range(4):
        assert purerl.evaluate(cfg, lane(result.state, seed), KEY, 16).returns.mean() == 1


def test_values_bootstrap_at_a_time_limit():
    fields = {"gamma": 0.5, "learning_rate": 1e-2, "tau": 0.1, "gradient_steps": 16}
    cfg = tiny(Constant(), purerl.DQNConfig, total_timesteps=2048, **fields)
    state = jax.jit(purerl.make_train(cfg))(KEY).state
    assert purerl.make_agent(cfg).value(state, np.zeros(1, np.float32)) == pytest.approx(
        2, abs=0.05
    )


def test_brax_trains():
    cfg = tiny("brax/inverted_pendulum", env_options={"backend": "spring"})
    result = jax.jit(purerl.make_train(cfg))(KEY)
    assert all_finite(result.state.params)
    assert result.metrics["episode_count"].sum() > 0
    assert result.metrics["nonfinite_count"].sum() == 0
