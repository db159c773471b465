import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
from matplotlib import pyplot
from scipy import stats

import purerl
from purerl.cli.main import main
from tests.experiment.reports.test_plots import legend, result

TASKS = "gymnax/CartPole-v1", "gymnax/Acrobot-v1"
A, B = np.random.default_rng(0).normal([[[0.6]], [[0.4]]], 0.3, (2, 4, 6)).round(1)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def by_task(scores):
    return {f"task {index}": x for index, x in enumerate(scores)}


@pytest.mark.filterwarnings("error")
def test_the_statistics_agree_with_scipy():
    found = purerl.compare({"a": by_task(A), "b": by_task(B)}, normalize=False)

    def iqm(*tasks, axis=-1):
        return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)

    interval = stats.bootstrap(list(A), iqm, method="percentile", rng=0).confidence_interval
    assert found.aggregates["a"]["IQM"] == pytest.approx((iqm(*A), *interval), abs=0.01)
    points = [x.value for x in found.aggregates["a"].values()]
    assert points == pytest.approx(
        [iqm(*A), np.median(A.mean(1)), A.mean(), 1 - A.clip(max=1).mean()]
    )
    chance = stats.mannwhitneyu(A, B, axis=1).statistic.mean() / 36
    assert [found.improvement[x].value for x in [("a", "b"), ("b", "a")]] == pytest.approx(
        [chance, 1 - chance]
    )
    assert found.profiles([0.3, 0.7])["b"].value.tolist() == [(B > 0.3).mean(), (B > 0.7).mean()]


def test_seeds_are_drawn_within_each_task():
    found = purerl.compare({"a": {"easy": [9, 9, 9], "hard": [1, 1, 1]}}, normalize=False)
    assert found.aggregates["a"]["mean"] == (5, 5, 5)


def test_scores_are_scaled_by_task():
    scores = {"a": {"x": [0, 10], "y": [-3, -3]}, "b": {"x": [5, 5], "y": [-1, -2]}}
    np.testing.assert_allclose(purerl.compare(scores).normalized["b"], [[0.5, 0.5], [1, 0.5]])
    given = purerl.compare(scores, normalize={"x": (0, 20), "y": (-5, -1)})
    np.testing.assert_allclose(given.normalized["a"], [[0, 0.5], [0.5, 0.5]])
    with pytest.raises(ValueError, match="normalize has None for 'y'"):
        purerl.compare(scores, normalize={"x": (0, 20)})


@pytest.mark.filterwarnings("ignore:learning_starts")
def test_unequal_budgets_and_missing_seeds_and_tasks_are_named():
    def run(algorithm, task, returns):
        return algorithm(env=TASKS[task], total_timesteps=300), result(returns)

    runs = [run(purerl.PPOConfig, task, [[1, 2, 3]] * 3) for task in (0, 1)]
    runs.append(run(purerl.DQNConfig, 0, [[4, 5], [4, 7], [np.nan, np.nan]]))
    with pytest.warns(UserWarning, match="Left out") as caught:
        found = purerl.compare(runs)
    assert found.caveats == [
        f"Left out, with no finite episode_return: seed 2 of dqn on {TASKS[0]}.",
        f"Seeds are missing on {TASKS[0]}, of 3: dqn has 2.",
        f"Scores on {TASKS[0]} are at unequal steps: ppo at 300, dqn at 200.",
        f"Scores on {TASKS[0]} are short of their steps: dqn at 200 of 300.",
        f"{TASKS[1]} is left out of the aggregates, as it has no run of dqn.",
    ]
    for text in (str(caught[0].message), *map(found.table, ["markdown", "csv", "latex"])):
        assert "ppo at 300, dqn at 200" in text
    with pytest.warns(UserWarning, match="Left out"):
        level = purerl.compare(runs, at=200)
    assert (level.scores["ppo"][TASKS[0]].tolist(), len(level.caveats)) == ([2, 2, 2], 3)


def test_a_score_is_not_taken_beyond_the_steps_that_are_asked_for():
    runs = {"a": result([np.arange(1, 101)])}
    assert [purerl.compare(runs, at=x).scores["a"][""] for x in (5000, 399)] == [50, 4]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_repeated_mixed_and_unstarted_runs_are_named(tmp_path):
    def copy(name, **changes):
        folder = shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path / name)
        manifest = json.loads((folder / "run.json").read_text())
        manifest["config"] |= changes
        (folder / "run.json").write_text(json.dumps(manifest))
        return folder

    def compare(*runs):
        return purerl.compare(*runs, metric="value_loss")

    ((task, once),) = compare(first := copy("a")).scores["sac"].items()
    twice = compare(first, copy("b", policy_delay=1))  # That field is newer than the first.
    assert (twice.scores["sac"][task].tolist(), twice.caveats[0][:11]) == ([*once], "Given twice")
    assert "different configs" in compare({"x": [first, copy("c", gamma=0.5)]}).caveats[0]
    with pytest.raises(ValueError, match="both runs and given scores"):
        compare(first, {"sac": {task: [1]}})
    assert list(compare({"ours": first, "theirs": {task: once}}).scores) == ["ours", "theirs"]

    (copy("s/begun", gamma=0.5) / "metrics.csv").unlink()
    labels = {copy("s/done").name: "A", "begun": "B", "later": "C"}
    (tmp_path / "s/sweep.json").write_text(json.dumps({"methods": labels}))
    unstarted, empty, _ = compare(tmp_path / "s").caveats
    assert (unstarted.endswith("later."), " of B on " in empty) == (True, True)


def test_names_stay_text_in_every_table_and_in_the_figure():
    name = r"=a|b_$\x$ 5%"
    found = purerl.compare({name: {"t": [1, 2]}, "b": {"t": [0, 3]}})
    assert r"| =a\|b\_\$\\x\$ 5% " in found.table()
    assert r"& =a\textbar{}b\_\$\textbackslash{}x\$ 5\% &" in found.table("latex")
    assert list(csv.reader(io.StringIO(found.table("csv"))))[1][:3] == [f"'{name}", "t", "1.5"]
    found.figure().savefig(io.BytesIO())


def test_plot_takes_axes_and_labels():
    figure, axes = pyplot.subplots()
    assert purerl.plot(result([1, 2]), result([3, 4]), labels=["a", "b"], ax=axes) is figure
    purerl.plot(result([5, 6]), labels="c", ax=axes)
    assert (legend(axes), [x.get_color() for x in axes.lines]) == (list("abc"), ["C0", "C1", "C2"])
    with pytest.raises(ValueError, match="has no clock"):
        purerl.plot(result([1, 2]), x="seconds")


def test_a_folder_as_a_table_and_against_the_clock(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path / "run")
    logged = pandas.read_csv(folder / "metrics.csv").sort_values(["seed", "timesteps"])
    steps = logged.timesteps.unique()
    rows = "".join(f"{x},{x / 8:.3f}\n" for x in steps)
    (folder / "clock.csv").write_text(f"timesteps,seconds\n{rows}99,1")
    table = pandas.DataFrame(purerl.metrics_table({"mine": folder}))
    assert list(table)[:5] == ["method", "env", "seed", "timesteps", "seconds"]
    np.testing.assert_allclose(table[list(logged)], logged)
    assert (set(table.method), list(table.seconds)) == ({"mine"}, list(table.timesteps / 8))
    line = purerl.plot(folder, metric="value_loss", x="seconds").axes[0].lines[0]
    assert list(line.get_xdata()) == list(steps / 8)


@pytest.mark.slow
def test_from_a_sweep_of_methods_to_a_table(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = (
        "--total-timesteps 2048 --num-envs 2 --num-logs 2 --env-options.max-steps-in-episode 100"
    )

    def sweep(algorithms):
        Path("s.yaml").write_text(
            f"seeds: 2\ngrid:\n  algorithm: {algorithms}\n  env: {list(TASKS)}"
        )
        main(f"sweep s.yaml {flags}".split())
        return {x: x.stat().st_mtime for x in Path("runs/s").glob("*ppo*/checkpoints/*")}

    assert len(first := sweep("[ppo]")) == 2
    assert sweep("[ppo, a2c]") == first
    capsys.readouterr()
    main(["compare", "runs/s", "--out", "t.csv", "--out", "f.pdf"])
    printed = capsys.readouterr()
    assert ("P(better than a2c)" in printed.out, printed.err) == (True, "")
    assert set(pandas.read_csv("t.csv").method) == {"ppo", "a2c"}
    assert Path("f.pdf").read_bytes().startswith(b"%PDF")
