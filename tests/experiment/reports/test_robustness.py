import jax
import numpy as np
import pytest

import purerl
from purerl.cli.main import main
from tests.probes import slow, tiny
from tests.training.test_curricula import GAIN

KEY = jax.random.key(0)


def untrained(id, **fields):
    cfg = tiny(id, **fields)
    return cfg, purerl.make_agent(cfg).init(KEY)


@pytest.mark.parametrize("id", ["tests/Wage", slow("tests/HostWage")])
def test_each_point_has_its_own_options_whatever_their_schedule(id):
    cfg, state = untrained(id, env_options={"gain": 1.0}, schedules={GAIN: purerl.LinearSchedule()})
    found = purerl.robustness(cfg, state, KEY, {"gain": [2, 6.5]}, episodes=4)
    assert (found.returns.tolist(), found.success.tolist()) == ([2, 6.5], [1, 0])
    assert found.table("csv").split() == [
        "gain,return,deviation,length,success",
        "2,2,0,1,1",
        "6.5,6.5,0,1,0",
    ]


def test_floats_compile_once_and_are_not_randomised(compilations):
    cfg, state = untrained("tests/Wage", env_options={"Randomize": {"gain": (0, 1)}})
    counts = []
    for values in ([1.0], [1.0], [2.0, 3.0, 4.0]):
        compilations.clear()
        assert purerl.robustness(cfg, state, KEY, {GAIN: values}, 2).returns.tolist() == values
        counts.append(len(compilations))
    assert counts[1] == counts[2]


def test_the_command_pools_seeds_and_writes_a_table_and_a_heat_map(tmp_path, capsys):
    cfg, state = untrained("tests/Stairs")
    purerl.save(cfg, jax.tree.map(lambda x: np.stack([x, x]), state), tmp_path / "run")
    outs = [f"--out={tmp_path / name}" for name in ("grid.md", "grid.png")]
    grid = ["--grid", "level", "1", "3", "--grid", "gain", "-1.5", "--episodes", "2"]
    main(["eval", str(tmp_path / "run"), *grid, *outs])
    table = (tmp_path / "grid.md").read_text()
    assert table in capsys.readouterr().out
    assert "| 3 | -1.5 | 6 | 0 | 2 |" in " ".join(table.split())
    assert "Means of 4 episodes" in table
    assert (tmp_path / "grid.png").stat().st_size > 1000


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({}, "give lists by option"),
        ({"gain": []}, "is empty"),
        ({"gian": [1]}, "env_options are: gain"),
        ({"ObservationNoise": [0.1, -1.0]}, "at least 0"),
        ({"gain": range(2000)}, "at most 1,000"),
    ],
)
def test_a_wrong_grid_is_refused(grid, message):
    with pytest.raises(ValueError, match=message):
        purerl.robustness(*untrained("tests/Wage"), KEY, grid)
