"""What each released format stored must keep opening. Never write these samples again."""

import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib import pyplot

import purerl
from purerl.experiment.formats import upgraded_run
from purerl.experiment.runs.policies import PRETRAINED, SavedPolicies
from tests.probes import Constant

FORMAT_1 = Path(__file__).parent / "format_1"


def test_a_format_1_policy_loads_and_acts_as_it_did():
    cfg, state = purerl.load(FORMAT_1, 1)
    assert cfg == purerl.load_config(FORMAT_1 / "config.yaml")
    assert (type(cfg), state.iteration) == (purerl.SACConfig, 4)
    assert purerl.make_policy(cfg, state)([0.6, 0.8, -1.0]) == pytest.approx([0.336857], abs=1e-5)
    assert purerl.load(FORMAT_1 / "best")[0] == cfg


def test_a_format_1_run_resumes_and_plots(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "run")
    result = purerl.run(purerl.load(folder)[0], folder, 2, resume=True)
    assert result.state.iteration.tolist() == [8, 8]
    np.testing.assert_allclose(result.metrics["q_value"][:, -1], [-0.33829, -0.068718], rtol=1e-3)
    assert (folder / "metrics.csv").read_text().startswith((FORMAT_1 / "metrics.csv").read_text())
    figure = purerl.plot(folder)
    assert figure.axes[0].lines[0].get_xdata().tolist() == [32, 64]
    pyplot.close(figure)


def test_a_format_1_run_of_seeds_in_turn_loads_and_goes_on(tmp_path):
    folder = shutil.copytree(FORMAT_1.with_name("format_1_in_turn"), tmp_path / "run")
    cfg, state = purerl.load(folder, 1)
    assert purerl.make_agent(cfg).value(state, np.ones(4)) == pytest.approx(2.81678, rel=1e-4)
    result = purerl.run(cfg.replace(total_timesteps=64), folder, 2, resume=True)
    assert result.metrics["timesteps"].tolist() == [[32, 64]] * 2


class Planes(Constant):
    """An image with its channels first, which format 1 took for its rows."""

    observation_space = purerl.Box(0, 1, (2, 5, 5))

    def observe(self, time):
        return np.arange(50, dtype=np.float32).reshape(2, 5, 5) * (1 + time) / 300

    def __repr__(self):
        return "Planes"


def with_images(steps):
    sizes = {"num_envs": 2, "num_steps": 4, "hidden_sizes": (), "conv_layers": [[1, 2, 1]]}
    return purerl.A2CConfig(env=Planes(), total_timesteps=steps, **sizes)


def driving(steps):
    sizes = {"num_envs": 1, "num_steps": 8, "num_minibatches": 1, "num_epochs": 1}
    sizes |= {"hidden_sizes": (), "discriminator_hidden_sizes": (), "discriminator_steps": 1}
    options = {"max_episode_steps": 20}
    return purerl.GAILConfig(
        env="purerl/Roundabout", env_options=options, total_timesteps=steps, **sizes
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_format_1_run_keeps_reading_its_images_as_it_did(tmp_path):
    folder = shutil.copytree(FORMAT_1.with_name("format_1_images"), tmp_path / "run")
    cfg, state = purerl.load(folder, cfg=with_images(16))
    assert purerl.make_agent(cfg).value(state, cfg.env.observe(1)) == pytest.approx(
        3.49594, rel=1e-4
    )
    for steps in (24, 32):
        result = purerl.run(with_images(steps), folder, resume=True, progress=False)
    assert result.metrics["value_loss"][0, -1] == pytest.approx(0.918958, rel=1e-3)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_format_1_run_keeps_its_defaults_and_gains_the_new_metrics(tmp_path):
    folder = shutil.copytree(FORMAT_1.with_name("format_1_driving"), tmp_path / "run")
    metrics = purerl.run(driving(32), folder, resume=True, progress=False).metrics
    assert metrics["imitation_reward"][0, -1] == pytest.approx(0.623757, rel=1e-3)
    assert np.isnan(metrics["env/final/completed"][0]).tolist() == [True, True, False, False]
    assert purerl.load(folder)[0].action_noise == 0


def test_a_format_1_run_keeps_its_best_score_when_its_task_only_logs_more():
    score = {("best", "score"): np.float32([3])}
    new = dict.fromkeys(
        [("history", "metrics", "env/speed"), ("best", "waiting", "score")], np.zeros(1)
    )
    assert upgraded_run(score, score | new)["best", "score"] == 3


def soft(**fields):
    sizes = {"num_envs": 1, "num_steps": 4, "total_timesteps": 8, "num_logs": 2, "hidden_sizes": ()}
    sizes |= {"buffer_size": 8, "batch_size": 2, "learning_starts": 4}
    return purerl.SACConfig(env="gymnax/Pendulum-v1", **sizes | fields)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*is kept as")
def test_a_format_1_sweep_grows_and_keeps_its_defaults(tmp_path):
    folder = shutil.copytree(FORMAT_1.with_name("format_1_sweep"), tmp_path / "sweep")
    for grid in [{"initial_temperature": [1.0, 0.5]}] * 2 + [{"gamma": [0.5]}]:
        purerl.sweep(soft(), grid, directory=folder, progress=False)
    assert len(list(folder.glob("*/run.json"))) == 3


def test_a_format_2_run_loads_and_goes_on(tmp_path):
    folder = shutil.copytree(FORMAT_1.with_name("format_2"), tmp_path / "run")
    cfg, state = purerl.load(folder)
    assert purerl.make_agent(cfg).value(state, (15, 3, 0)) == pytest.approx(-0.681092, rel=1e-4)
    assert purerl.load(folder / "best")[0] == cfg
    result = purerl.run(cfg.replace(total_timesteps=24), folder, resume=True, progress=False)
    assert result.metrics["timesteps"].tolist() == [[8, 16, 24]]


def test_a_class_of_ours_is_known_after_its_module_has_moved(tmp_path):
    sizes = {"num_envs": 1, "num_steps": 2, "total_timesteps": 2, "hidden_sizes": ()}
    cfg, env = purerl.A2CConfig(env="", **sizes), purerl.make_env("gymnax/CartPole-v1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "purerl.envs.gymnax", sys.modules[type(env).__module__])
        patch.setattr(type(env), "__module__", "purerl.envs.gymnax")
        purerl.sweep(cfg, {"env": [env]}, directory=tmp_path, progress=False)
    [folder] = tmp_path.glob("*purerl.envs.gymnax.*")
    purerl.sweep(cfg, {"env": [env]}, directory=tmp_path, progress=False)
    assert list(tmp_path.glob("*/run.json")) == [folder / "run.json"]


def test_the_shipped_policies_are_of_their_presets_and_stay_under_10_mb():
    assert sum(x.stat().st_size for x in PRETRAINED.rglob("*") if x.is_file()) < 10**7
    for folder in PRETRAINED.iterdir():
        assert SavedPolicies(folder).config() == purerl.preset(folder.name)


@pytest.mark.slow
def test_the_shipped_ant_runs_and_renders(tmp_path):
    cfg, state = purerl.load("pretrained/ddpg-brax-ant")
    played = purerl.evaluate(cfg, state, jax.random.key(0), 8)
    assert played.extras["x_velocity"].sum() / played.lengths.sum() > 3
    assert purerl.render(cfg, state, tmp_path / "ant.html", max_steps=5).path.stat().st_size > 1000
