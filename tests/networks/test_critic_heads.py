"""Distributional critics, against rlax and on a task whose returns are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax

import purerl
from purerl import parts
from tests.probes import Aim, Constant, slow, tiny

KEY = jax.random.key(0)
OUTPUT, NEXT = jax.random.normal(KEY, (2, 7))
CASES = [(0.3, 0.9), (-5.0, 0.9), (1.0, 0.0), (0.0, 1.0)]


@pytest.mark.parametrize(("reward", "discount"), CASES)
def test_the_categorical_head_is_rlaxs(reward, discount):
    head = parts.CategoricalHead(7, -3.0, 3.0)
    loss = head.loss(OUTPUT, head.target(reward, discount, NEXT, 0.25))
    expected = rlax.categorical_td_learning(
        head.atoms, OUTPUT, reward, discount, head.atoms + 0.25, NEXT
    )
    assert loss == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize(("reward", "discount"), CASES)
def test_the_quantile_head_is_rlaxs(reward, discount):
    head, levels = parts.QuantileHead(7), (np.arange(7) + 0.5) / 7
    loss = head.loss(OUTPUT, head.target(reward, discount, NEXT))
    expected = rlax.quantile_regression_loss(OUTPUT, levels, reward + discount * NEXT, 1.0)
    assert loss == pytest.approx(float(expected), rel=1e-5)


CATEGORICAL = {"critic_head": "categorical", "min_value": 0.0, "max_value": 4.0}


class Steady(Constant):
    action_space = Aim.action_space


@pytest.mark.parametrize(
    ("algorithm", "env", "fields"),
    [
        (purerl.DQNConfig, Constant(), CATEGORICAL | {"num_critics": 2, "prioritized": True}),
        (purerl.TD3Config, Steady(), {"critic_head": "quantile", "num_critics": 3}),
        slow(purerl.DQNConfig, Constant(), {"critic_head": "quantile"}),
        slow(purerl.SACConfig, Steady(), CATEGORICAL | {"initial_temperature": 1e-6}),
        slow(purerl.DDPGConfig, Steady(), CATEGORICAL),
    ],
)
def test_a_constant_reward_is_worth_its_discounted_sum(algorithm, env, fields):
    sizes = {"total_timesteps": 64 * 40, "gradient_steps": 16, "num_atoms": 9, "tau": 0.1}
    cfg = tiny(env, algorithm, gamma=0.5, learning_rate=0.02, **sizes | fields)
    state = purerl.make_train(cfg)(KEY).state
    assert purerl.make_agent(cfg).value(state, jnp.zeros(1)) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("bounds", [{}, {"min_value": 1.0, "max_value": 1.0}])
def test_a_categorical_head_needs_its_range(bounds):
    with pytest.raises(ValueError, match="set them to the lowest and the highest"):
        purerl.DQNConfig(env="", critic_head="categorical", **bounds)
