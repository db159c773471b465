"""One switch turns off every speed trick, and compiling."""

import chex
import jax
import numpy as np
import pytest

import purerl
from tests.probes import Aim, Constant, slow, tiny

KEY = jax.random.key(0)


def primitives(cfg):
    return str(jax.make_jaxpr(purerl.make_train(cfg))(KEY))


@pytest.mark.parametrize(
    ("algorithm", "env", "fields"),
    [
        (purerl.PPOConfig, "gymnax/CartPole-v1", {}),
        (purerl.SACConfig, "gymnax/Pendulum-v1", {"buffer_size": 100_000}),
        slow(purerl.PQNConfig, "gymnax/Breakout-MinAtar", {"conv_layers": [[2, 3, 2]]}),
    ],
)
def test_the_tricks_change_a_run_only_by_rounding(algorithm, env, fields):
    cfg = tiny(env, algorithm, **fields)
    quick = purerl.make_train(cfg)(KEY)
    with purerl.debugging(jit=True, same_draws=True):
        plain = purerl.make_train(cfg)(KEY)
    chex.assert_trees_all_close(plain.state.params, quick.state.params, atol=2e-4)
    np.testing.assert_allclose(plain.metrics["value_loss"], quick.metrics["value_loss"], rtol=1e-3)


def test_no_trick_is_left_in_the_program_and_all_come_back():
    cfg, marks = tiny("gymnax/CartPole-v1"), ["light", "optimization_barrier"]
    before = primitives(cfg)
    with purerl.debugging(jit=True):
        plain = primitives(cfg)
    with pytest.raises(TypeError), purerl.debugging():
        primitives(None)
    assert all(mark in before for mark in marks)
    assert not any(mark in plain for mark in marks)
    assert all(mark in primitives(cfg) for mark in marks)


@pytest.mark.parametrize(
    ("algorithm", "env", "fields"),
    [
        (purerl.A2CConfig, Constant(), {}),
        slow(purerl.TD3Config, Aim(), {"learning_starts": 0, "batch_size": 2, "buffer_size": 4}),
    ],
)
def test_an_update_sees_real_values(algorithm, env, fields):
    rewards = []

    class Watched(algorithm):
        def build(self, spec):
            agent = super().build(spec)

            def update(state, rollout, key):
                if not isinstance(rollout.reward, jax.core.Tracer):
                    rewards.append(float(rollout.reward.sum()))
                return agent.update(state, rollout, key)

            return agent.replace(update=update)

    cfg = Watched(env=env, num_envs=1, num_steps=2, total_timesteps=4, hidden_sizes=(), **fields)
    with purerl.debugging():
        purerl.make_train(cfg)(KEY)
        with pytest.raises(ValueError, match="always compile"):
            purerl.train_seeds(cfg, 1)
    assert len(rewards) == 2
    assert not jax.config.jax_disable_jit
