"""A warm start keeps what was learned, and obeys the new config."""

import chex
import jax
import numpy as np
import pytest

import purerl
from tests.probes import Aim, Matching, tiny

KEY = jax.random.key(0)
SHOWN = {"obs": np.zeros((2, 1)), "action": np.array([[3.0, -15.0]] * 2)}


def learned(cfg):
    """A state in which every number is 0.5, as none of a fresh one is."""
    shapes = jax.eval_shape(purerl.make_agent(cfg).init, KEY)
    return jax.tree.map(lambda x: np.full(x.shape, 0.5).astype(x.dtype), shapes)


def started(cfg, state):
    return purerl.make_train(cfg).init(KEY, state).state


def test_networks_and_normalisers_that_the_state_lacks_start_afresh():
    cloned = learned(purerl.BCConfig(env=Aim(), demonstrations=SHOWN, hidden_sizes=(8,)))
    state = started(tiny(Aim(), purerl.GAILConfig, demonstrations=SHOWN), cloned)
    chex.assert_trees_all_equal(state.params["actor"], cloned.params["actor"])
    chex.assert_trees_all_equal(state.normalizers["obs"], cloned.normalizers["obs"])
    assert state.params.keys() == {"actor", "critic", "discriminator"}
    assert state.normalizers["value"].count == state.normalizers["features"].count == 0


def test_what_the_new_config_has_no_use_for_is_dropped():
    adversarial = learned(tiny(Aim(), purerl.GAILConfig, demonstrations=SHOWN))
    cfg = tiny(Aim(), purerl.AMPConfig, demonstrations=SHOWN, fixed_deviation=0.1)
    shapes = jax.eval_shape(started, tiny(Aim()), adversarial)
    assert shapes.params.keys() == {"actor", "critic"}
    assert "log_deviation" not in jax.eval_shape(started, cfg, adversarial).params["actor"]


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ({"recurrent": "gru", "memory_size": 1}, {}, r"\['encoder'\].* must be absent"),
        ({}, {"normalize_obs": False}, r"normalizers\['obs'\].* must be absent"),
        ({"normalize_value": False}, {}, r"normalizers\['value'\].* is missing"),
    ],
)
def test_a_change_that_would_spoil_the_networks_is_refused(before, after, message):
    with pytest.raises(ValueError, match=message):
        started(tiny(Aim(), **after), learned(tiny(Aim(), **before)))


@pytest.mark.parametrize(("given", "expected"), [(None, np.exp(0.5)), (1.0, 1.0)])
def test_the_temperature_is_kept_unless_the_config_sets_one(given, expected):
    cfg = tiny(Aim(), purerl.SACConfig, initial_temperature=given)
    assert np.exp(started(cfg, learned(cfg)).params["temperature"]["log"]) == pytest.approx(
        expected
    )


def test_the_warm_up_is_played_by_the_policy():
    cfg = tiny(Matching(), purerl.DQNConfig, epsilon_start=0.0, epsilon_end=0.0)
    agent, row = purerl.make_agent(cfg), {"obs": np.zeros(64, np.int32)}
    warm, cold = (started(cfg, state) for state in (learned(cfg), None))
    act = jax.jit(lambda state: agent.act(state, None, row, KEY)[1]["action"])
    assert (len(set(act(warm).tolist())), len(set(act(cold).tolist()))) == (1, 3)


def test_two_logits_are_not_taken_for_two_means():
    choosing = Aim()
    choosing.action_space = purerl.Discrete(2)
    with pytest.raises(ValueError, match=r"trained for the actions Discrete\(n=2\)"):
        started(tiny(Aim()), learned(tiny(choosing)))
