import chex
import jax
import numpy as np
import pytest

import purerl
from purerl.cli.main import main
from tests.probes import lane, tiny

KEY = jax.random.key(0)
CFG = tiny("gymnax/CartPole-v1", purerl.DQNConfig)


@pytest.fixture(scope="module")
def states():
    return jax.jit(jax.vmap(purerl.make_agent(CFG).init))(jax.random.split(KEY))


def test_load_gives_the_latest_and_nothing_is_replaced(states, tmp_path, capsys):
    first, later = lane(states, 0), lane(states, 1).replace(iteration=3)
    for state in (first, later):
        purerl.save(CFG, state, tmp_path)
    cfg, loaded = purerl.load(tmp_path)
    assert cfg == CFG
    chex.assert_trees_all_equal(loaded.params, later.params)
    chex.assert_trees_all_equal(purerl.load(tmp_path / "0")[1].params, first.params)
    for state in (first, later):
        with pytest.raises(FileExistsError, match="choose another folder"):
            purerl.save(CFG, state, tmp_path)
    main(["eval", str(tmp_path), "--episodes", "1"])
    assert "seed 0 at 192 steps" in capsys.readouterr().out


def test_a_seed_axis_is_saved_as_seeds(states, tmp_path):
    purerl.save(CFG, states, tmp_path)
    chex.assert_trees_all_equal(purerl.load(tmp_path, 1)[1].params, lane(states.params, 1))


def test_a_state_of_another_config_writes_nothing(states, tmp_path):
    with pytest.raises(ValueError, match=r"must be of shape \(9,\)"):
        purerl.save(CFG.replace(hidden_sizes=(9,)), states, tmp_path / "saved")
    with pytest.raises(TypeError, match=r"result\.state"):
        purerl.save(CFG, {"params": np.zeros(1)}, tmp_path / "saved")
    assert not list(tmp_path.iterdir())
