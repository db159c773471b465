"""What each released format stored must keep opening. Never write these samples again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

import purerl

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
