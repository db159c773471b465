import io

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import purerl
from purerl.experiment.reports.curves import Curve, labels, pooled
from purerl.experiment.reports.plots import summarize
from tests.probes import Constant

ENV = "gymnax/CartPole-v1"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def result(returns):
    steps = np.broadcast_to(100.0 * np.arange(1, 1 + np.shape(returns)[-1]), np.shape(returns))
    return purerl.TrainResult(None, {"timesteps": steps, "episode_return": np.asarray(returns)})


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_the_line_and_the_band_agree_with_scipy():
    values = np.random.default_rng(1).standard_t(2, (20, 1))
    middle, *band = summarize(values)[:, 0]

    def iqm(x, axis):
        return stats.trim_mean(x, 0.25, axis)

    expected = stats.bootstrap([values[:, 0]], iqm, method="percentile", rng=0).confidence_interval
    assert middle == pytest.approx(iqm(values[:, 0], 0))
    assert band == pytest.approx(expected, abs=0.1 * np.ptp(expected))


def test_an_outlier_and_seeds_with_no_episode_yet_are_left_out():
    returns = [[np.nan, np.nan, 1], [np.nan, 4, 2], [np.nan, 6, 4], [np.nan, np.nan, 1e9]]
    (axes,) = purerl.plot(result(returns)).axes
    np.testing.assert_array_equal(axes.lines[0].get_xydata(), [[100, np.nan], [200, 5], [300, 3]])
    assert len(axes.collections) == 1


def test_a_panel_for_each_environment_and_labels_that_tell_runs_apart():
    configs = [purerl.PPOConfig(env=ENV, gamma=gamma) for gamma in (0.5, 0.9)]
    configs += [purerl.DQNConfig(env=ENV), purerl.DQNConfig(env="gymnax/Acrobot-v1")]
    first, second = purerl.plot([(cfg, result([[1, 2], [3, 4]])) for cfg in configs]).axes
    assert (first.get_title(), legend(second)) == (ENV, ["dqn (2 seeds)"])
    assert legend(first) == [f"{x} (2 seeds)" for x in ("ppo, gamma=0.5", "ppo, gamma=0.9", "dqn")]
    assert first.lines[2].get_color() == second.lines[0].get_color()


def test_runs_with_one_label_are_pooled():
    (axes,) = purerl.plot({"PPO": [result([1, 2]), result([[2, 3], [6, 7]])]}).axes
    assert (legend(axes), axes.lines[0].get_ydata().tolist()) == (["PPO (3 seeds)"], [3, 4])


def test_a_label_stays_text():
    figure = purerl.plot({r"_$\nonsense$": result([1, 2])})
    figure.savefig(io.BytesIO())
    assert legend(figure.axes[0]) == [r"_$\nonsense$"]


def test_wrong_runs_are_named(tmp_path):
    with pytest.raises(ValueError, match="Did you mean 'episode_return'"):
        purerl.plot(result([1]), metric="episode_reward")
    with pytest.raises(FileNotFoundError, match="holds no run"):
        purerl.plot(tmp_path)
    with pytest.raises(TypeError, match="A run is a float"):
        purerl.plot(1.0)


def test_a_panel_names_a_users_class_and_says_when_it_is_empty():
    (axes,) = purerl.plot((purerl.PPOConfig(env=Constant()), result([[np.nan]]))).axes
    assert (axes.get_title(), axes.texts[0].get_text()) == ("Constant", "no values yet")


def test_objects_with_one_repr_get_their_own_panels_and_labels():
    def scaled(factor):
        return lambda x: factor * x

    envs = [purerl.make_env(ENV, max_steps_in_episode=limit) for limit in (5, 6, 5)]
    figure = purerl.plot([(purerl.PPOConfig(env=env), result([1, 2])) for env in envs])
    assert [len(axes.lines) for axes in figure.axes] == [2, 1]
    assert len({axes.get_title() for axes in figure.axes}) == 2

    configs = [purerl.PPOConfig(env=ENV, activation=scaled(factor)) for factor in (1, 2)]
    (axes,) = purerl.plot([(cfg, result([1, 2])) for cfg in configs]).axes
    assert len(set(legend(axes))) == 2
    assert all(label.startswith("ppo, activation=") for label in legend(axes))


def test_thousands_of_runs_are_pooled_with_each_seed_once():
    def curve(rate, seed):
        config = {"algorithm": "ppo", "env": ENV, "learning_rate": rate}
        return Curve(np.ones(1), np.ones((1, 1)), config, seeds=frozenset([seed]))

    pools = pooled([curve(rate, seed) for seed in (0, 1, 0) for rate in range(3_000)])
    assert [len(pool.values) for pool in pools] == [2] * 3_000 + [1] * 3_000
    assert labels(pools)[:3_000] == [f"ppo, learning_rate={rate}" for rate in range(3_000)]


def test_a_broken_seed_is_not_dropped_in_silence():
    returns = np.array([[np.nan, 1, 2], [np.nan, 1, np.nan]])
    result = purerl.TrainResult(
        None, {"timesteps": np.tile([1, 2, 3], (2, 1)), "episode_return": returns}
    )
    with pytest.warns(UserWarning, match="1 of 2 seeds have no finite episode_return"):
        pyplot.close(purerl.plot(result))
