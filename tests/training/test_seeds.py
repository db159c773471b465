import chex
import jax
import numpy as np
import pytest

import purerl
from purerl.training import driver
from purerl.training.parallel import placement
from tests.probes import lane, tiny

CFG = tiny("gymnax/CartPole-v1")


@pytest.mark.parametrize("place", [placement.OnThreads, placement.Vmapped])
def test_each_seed_is_the_run_of_its_key(place, monkeypatch):
    monkeypatch.setattr(driver, "place", place)
    result = purerl.train_seeds(CFG, [7, 0, 3])
    for index, seed in enumerate([7, 0, 3]):
        own = purerl.make_train(CFG)(jax.random.key(seed))
        chex.assert_trees_all_close(lane(result, index), own, rtol=1e-3, atol=1e-4)


def test_a_callback_sees_every_log_point_and_changes_nothing(compilations, capsys):
    plain = purerl.train_seeds(CFG, 3)
    compilations.clear()
    seen = []
    watched = purerl.train_seeds(CFG, 3, callback=lambda *args: seen.append(args), progress=True)
    purerl.train_seeds(CFG.replace(learning_rate=0.1), 3)
    assert not compilations
    chex.assert_trees_all_equal(watched, plain)
    assert [run.state.iteration.tolist() for run, _ in seen] == [[n] * 3 for n in (1, 2, 3, 4)]
    np.testing.assert_array_equal(seen[1][1]["loss"], plain.metrics["loss"][:, 1])
    assert "256/256" in capsys.readouterr().err


def test_a_callback_can_stop_the_run():
    result = purerl.train_seeds(
        CFG, 3, callback=lambda run, metrics: metrics["timesteps"][0] >= 128
    )
    assert result.metrics["timesteps"].tolist() == [[64, 128]] * 3
    assert result.state.iteration.tolist() == [2] * 3


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (0, "seeds is 0"),
        ([], "one or more"),
        ([1, -1], r"seeds\[1\] is -1"),
        ([2**32], "from 0 to"),
        (jax.random.key(0), "random keys"),
        (jax.random.PRNGKey(0), "random keys"),
    ],
)
def test_wrong_seeds_are_named(wrong, message):
    with pytest.raises(ValueError, match=message):
        purerl.train_seeds(CFG, wrong)


def test_quick_compiling_gives_the_same_run_to_rounding_and_each_seed_alone():
    quick = purerl.train_seeds(CFG.replace(quick_compile=True), 3)
    chex.assert_trees_all_close(quick, purerl.train_seeds(CFG, 3), rtol=1e-3, atol=1e-4)
    alone = purerl.train_seeds(CFG.replace(quick_compile=True), [2])
    chex.assert_trees_all_equal(lane(alone.state, 0), lane(quick.state, 2))
