"""No ranking prefers a broken run, compares two tasks' scores, or costs an earlier ranking."""

from types import SimpleNamespace

import numpy as np
import pytest

import purerl
from purerl.experiment.sweeps.grids import grid_points
from purerl.experiment.sweeps.ranking import rank
from tests.probes import tiny

CFG = tiny("gymnax/CartPole-v1")  # Four iterations of 64 steps and four updates.
NAN, INF = np.nan, np.inf


def result(returns=(1, 1, 1, 1), weight=0.0, **logged):
    logged = {"timesteps": [64, 128, 192, 256], "episode_count": [1] * 4} | logged
    logged["episode_return"] = np.broadcast_to(returns, 4)
    state = SimpleNamespace(params={"w": np.float32([weight])}, normalizers={})
    return purerl.TrainResult(state, {name: np.float32([x]) for name, x in logged.items()})


@pytest.mark.parametrize("direction", ["max", "min"])
@pytest.mark.parametrize(
    ("logged", "status"),
    [
        ({"weight": NAN}, "diverged"),
        ({"skipped_update_count": [0, 0, 0, 4]}, "diverged"),
        ({"skipped_update_count": [4, 4, 4, 0]}, "diverged"),
        ({"skipped_update_count": [0, 0, 0, 1], "update_count": [0, 1, 1, 0]}, "diverged"),
        ({"nonfinite_count": [16, 16, 0, 0]}, "not finite"),
        ({"returns": [NAN, NAN, NAN, 1]}, "not finite"),
        ({"returns": [1, 1, 1, INF]}, "no score"),
        ({"returns": [1, 1, 1, -INF]}, "no score"),
        ({"returns": [1, 1, NAN, NAN]}, "no score"),
        ({"skipped_update_count": [4, 0, 0, 1]}, "ok"),
        ({"returns": [1, 1, 1, NAN], "nonfinite_count": [0, 0, 0, 2]}, "ok"),
    ],
)
def test_a_broken_run_comes_last_and_a_glitch_does_not(logged, status, direction):
    points, worse = grid_points(CFG, {"gamma": [0.5, 0.9]}), -5 if direction == "max" else 5
    ranking = rank(points, [result(**logged), result(worse)], "episode_return", direction)
    assert {row[1]: row[-1] for row in ranking.table()[1:]} == {"0.5": status, "0.9": "ok"}
    assert ranking.best()[0].cfg.gamma == (0.5 if status == "ok" else 0.9)


def test_tasks_are_ranked_apart_and_the_best_has_the_best_mean_rank():
    def ranked(grid, returns):
        return rank(grid_points(CFG, grid), list(map(result, returns)), "episode_return", "max")

    envs = ["gymnax/CartPole-v1", "gymnax/Acrobot-v1", "gymnax/MountainCar-v0"]
    grid = {"env": envs, "gamma": [0.5, 0.9]}
    ranking = ranked(grid, [500, 10, -2, -1, -4, -3])
    assert [(row[0], row[1]) for row in ranking.table()[1:]] == [(x, y) for y in envs for x in "12"]
    assert ranking.best()[0].values == {"env": envs[0], "gamma": "0.9"}
    assert ranked(grid, [500, NAN, -2, -1, -4, -3]).best()[0].cfg.gamma == 0.5
    assert ranked({"env": envs}, [500, -1, -3]).best()[0] is None
    assert ranked({"env": envs}, [NAN, -1, NAN]).table()[1][1] == envs[1]


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_earlier_ranking_is_never_lost(tmp_path):
    def sweep(gammas, cfg=CFG, **options):
        purerl.sweep(cfg, {"gamma": gammas}, directory=tmp_path, progress=False, **options)

    sweep([0.5])
    (tmp_path / "sweep.json").write_text('{"format": 1}')
    sweep([0.5, 0.9])
    ranking = (tmp_path / "ranking.csv").read_text()
    with pytest.raises(ValueError, match="another sweep: learning_rate was"):
        sweep([0.7], CFG.replace(learning_rate=0.1))
    with pytest.raises(ValueError, match="another sweep: seeds was"):
        sweep([0.7], seeds=2)

    (tmp_path / "best.yaml").write_text("mine")
    with pytest.warns(UserWarning, match="is kept as") as warned:
        sweep([0.5, 0.9], metric="entropy")
    assert len(warned) == 2
    assert (tmp_path / "ranking-old.csv").read_text() == ranking
    assert (tmp_path / "best-old.yaml").read_text() == "mine"
