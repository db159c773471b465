import csv
import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from types import SimpleNamespace

import chex
import numpy as np
import pytest

import purerl
from purerl.experiment.sweeps import sweep
from purerl.experiment.sweeps.grids import grid_points, sharing_a_program
from purerl.training import driver
from purerl.training.parallel import placement
from tests.probes import tiny

CFG = tiny("gymnax/CartPole-v1", max_grad_norm=None)


def ranking(folder):
    return list(csv.DictReader((folder / "ranking.csv").read_text().splitlines()))


def test_it_ranks_survives_divergence_and_skips_finished_points(tmp_path, capsys, monkeypatch):
    grid = {"learning_rate": [1e30, 1e-3, 1e-2]}
    points = purerl.sweep(CFG, grid, 2, directory=tmp_path, metric="entropy", direction="min")
    assert [cfg.learning_rate for cfg, _ in points] == grid["learning_rate"]
    chex.assert_trees_all_equal(points[1][1], purerl.train_seeds(points[1][0], 2))
    rows = [(row["status"], row["learning_rate"]) for row in ranking(tmp_path)]
    assert rows == [("ok", "0.01"), ("ok", "0.001"), ("diverged", "1e+30")]
    assert purerl.load_config(tmp_path / "best.yaml") == points[2][0]
    assert purerl.load(tmp_path / ranking(tmp_path)[0]["folder"])[0] == points[2][0]
    printed = capsys.readouterr()
    assert "learning_rate: 0.01" in printed.out
    assert printed.err.count("compiling") == 1

    saved, save_point = [], sweep._save_point
    monkeypatch.setattr(sweep, "_save_point", lambda *x: saved.append(x[0].cfg) or save_point(*x))
    larger = {"learning_rate": [0.0, 1e-2]}
    with pytest.warns(UserWarning, match="is kept as"):
        again = purerl.sweep(CFG, larger, 2, directory=tmp_path, metric="entropy")
    assert [cfg.learning_rate for cfg in saved] == [0.0]
    assert ranking(tmp_path)[0]["learning_rate"] == "0.0"
    chex.assert_trees_all_equal(again[1][1], points[2][1])
    with pytest.raises(ValueError, match=r"gamma was 0\.99 and is now 0\.5"):
        purerl.sweep(CFG.replace(gamma=0.5), grid, 2, directory=tmp_path)


@pytest.mark.parametrize("place", [placement.OnThreads, placement.Vmapped])
def test_leaves_share_one_program_and_each_point_is_its_own_run(place, monkeypatch):
    monkeypatch.setattr(driver, "place", place)
    compiled = []
    compile_ = place.compile
    monkeypatch.setattr(place, "compile", lambda self: compiled.append(self._env) or compile_(self))
    grid = {"env_options": {"gravity": [9.8, 100.0]}, "gamma": np.array([0.5, 0.9])}
    points = purerl.sweep(CFG, grid, [5], progress=False)
    assert set(compiled) == {None}  # The environment is built inside the one program.
    monkeypatch.undo()
    for cfg, result in points[2:]:
        chex.assert_trees_all_close(result, purerl.train_seeds(cfg, [5]), rtol=1e-3, atol=1e-4)
    assert not np.allclose(*(points[index][1].metrics["loss"] for index in (0, 2)))


class Unreliable:
    """Runs each task when its result is asked for, on copies, as another process would."""

    def __init__(self, failing=()):
        self.failing, self.rates = failing, []

    def submit(self, function, *args):
        self.rates.append(rate := args[0].learning_rate)

        def result():
            if rate in self.failing:
                raise MemoryError("the worker died")
            return pickle.loads(pickle.dumps(function(*pickle.loads(pickle.dumps(args)))))

        return SimpleNamespace(result=result)


def test_a_failed_task_costs_only_its_own_point(tmp_path):
    grid = {"learning_rate": [1e-3, 1e-2]}
    with pytest.raises(OSError, match=r"1 of the points .* learning_rate=0\.001: .* worker died"):
        purerl.sweep(CFG, grid, 2, directory=tmp_path, executor=Unreliable([1e-3]))
    points = purerl.sweep(CFG, grid, 2, directory=tmp_path, executor=(second := Unreliable()))
    assert second.rates == [1e-3]
    for cfg, result in points:
        chex.assert_trees_all_equal(result, purerl.train_seeds(cfg, 2))
    with pytest.raises(TypeError, match="executor is 'ray'"):
        purerl.sweep(CFG, grid, executor="ray")
    with pytest.raises(ValueError, match="executor forks"):
        purerl.sweep(CFG, grid, executor=ProcessPoolExecutor(1, get_context("fork")))


@pytest.mark.slow
def test_seeds_that_take_turns_on_a_worker_are_saved_as_a_run_would(tmp_path):
    cfg, grid = CFG.replace(env="gymnasium/CartPole-v1"), {"gamma": [0.9]}
    ((cfg, result),) = purerl.sweep(cfg, grid, 2, directory=tmp_path, executor=Unreliable())
    (folder,) = tmp_path.glob("gamma*")
    chex.assert_trees_all_equal(purerl.run(cfg, folder, 2, resume=True), result)


def test_shapes_and_options_that_bound_a_space_are_looped():
    grid = {"env_options.max_torque": [1.0, 2.0], "hidden_sizes": [[4], [8]], "gamma": [0.5, 0.9]}
    groups = sharing_a_program(grid_points(CFG.replace(env="gymnax/Pendulum-v1"), grid))
    assert [[point.cfg.gamma for point in group] for group in groups] == [[0.5, 0.9]] * 4


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"gama": [0.5]}, {}, "Did you mean 'gamma'"),
        ({"gamma": [0.5, 2]}, {}, "At gamma=2: gamma is 2"),
        ({"gamma": 0.5}, {}, "give a list"),
        ({"gamma": [0.5, 0.5]}, {}, "0.5 twice"),
        ({"env_options.gravty": [1.0]}, {}, "Did you mean 'gravity'"),
        ({"num_envs": range(1, 102), "num_steps": range(1, 101)}, {}, "at most 10,000"),
        ({"num_logs": range(1, 10**30)}, {}, "at most 10,000"),
        ({"gamma": [0.5]}, {"resume": "yes"}, "use True, False or 'anyway'"),
        ({}, {}, "give lists by field"),
        ({"gamma": [0.5]}, {"metric": "retrun"}, "no metric 'retrun'"),
        ({"gamma": [0.5]}, {"metric": "eval_return"}, "Set eval_episodes"),
        ({"gamma": [0.5]}, {"direction": "maximum"}, "Did you mean 'max'"),
    ],
)
def test_a_wrong_sweep_writes_nothing(tmp_path, grid, options, message):
    with pytest.raises(ValueError, match=message):
        purerl.sweep(CFG, grid, directory=tmp_path / "sweep", **options)
    assert not list(tmp_path.iterdir())
