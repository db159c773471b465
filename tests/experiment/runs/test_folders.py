"""A run's folder loses nothing of the user's, survives mistakes, and knows its own checkpoints."""

import json
import shutil

import pytest

import purerl
from purerl.experiment import disk
from purerl.experiment.runs import checkpoints
from tests.probes import tiny

CFG = tiny("gymnax/CartPole-v1", num_logs=4)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def run(folder, steps=256, cfg=CFG, seeds=1, **options):
    options = {"resume": True, "progress": False, "checkpoint_every": 128} | options
    return purerl.run(cfg.replace(total_timesteps=steps), folder, seeds, **options)


def stop(*_):
    return True


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run(folder := tmp_path_factory.mktemp("finished"))
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_the_users_files_outlive_the_checkpoints_that_they_were_put_in(folder):
    (best,) = checkpoints.newest_first(folder / "best")
    places = "checkpoints/128/policy/arrays/notes", "checkpoints/2024/notes", "best/model.partial"
    files = [best / "policy.onnx", folder / "run.json.partial", *(folder / x for x in places)]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    (unfinished := folder / f"checkpoints/64{disk.PARTIAL}").mkdir()
    run(folder)
    assert checkpoints.newest_first(folder / "best") == [best]
    run(folder, 512)
    assert {file.read_text() for file in files} == {"mine"}
    assert [x.name for x in checkpoints.newest_first(folder / "checkpoints")] == ["512", "384"]
    assert not unfinished.exists()
    assert purerl.load(folder)[1].iteration == 8


def test_each_damaged_checkpoint_is_kept(folder):
    for _ in range(2):
        (folder / "checkpoints/256/resume/item.json").write_text("")
        with pytest.warns(UserWarning, match="is damaged"):
            run(folder)
    assert len(list(folder.glob("checkpoints/*.damaged"))) == 2


def test_edited_files_stay_or_are_set_aside(folder):
    config, metrics = folder / "config.yaml", folder / "metrics.csv"
    config.write_text(commented := "# My best so far.\n" + config.read_text())
    run(folder)
    assert config.read_text() == commented

    metrics.write_text(noted := metrics.read_text() + "It levels off here.\n")
    with pytest.warns(UserWarning, match="has been edited"):
        run(folder, 512)
    assert (folder / "config-old.yaml").read_text() == commented
    assert (folder / "metrics-old.csv").read_text() == noted
    assert purerl.load_config(config).total_timesteps == 512


def test_changed_line_ends_are_neither_damage_nor_edits(folder):
    for file in (x for x in folder.rglob("*") if x.suffix in (".json", ".yaml", ".csv")):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert purerl.load(folder / "best")[0] == CFG
    assert run(folder, 512).state.iteration == 8


def test_a_length_can_be_taken_back_to_what_was_trained(tmp_path):
    run(tmp_path, 512, callback=stop)
    with pytest.raises(ValueError, match="no less than the 128 that it has trained"):
        run(tmp_path, 64)
    assert run(tmp_path, 128).state.iteration == 2
    assert run(tmp_path, 256).state.iteration == 4


def test_seeds_in_turn_take_a_length_back_and_notice_another_runs_seed(tmp_path):
    cfg, folder = CFG.replace(env="gymnasium/CartPole-v1"), tmp_path / "run"
    with pytest.raises(ZeroDivisionError):
        run(folder, 512, cfg, 2, callback=lambda *_: 1 / 0)
    assert run(folder, 128, cfg, 2).state.iteration.tolist() == [2, 2]
    shutil.rmtree(folder / "seed_1")
    shutil.copytree(folder / "seed_0", folder / "seed_1")
    for call in (lambda: purerl.load(folder), lambda: run(folder, 128, cfg, 2)):
        with pytest.raises(ValueError, match=r"seeds was \[0\] and is now \[1\]"):
            call()


def test_a_start_that_saved_nothing_does_not_block_a_corrected_one(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "write_item", lambda *_: 1 / 0)
        with pytest.raises(OSError, match="Could not write"):
            run(tmp_path, cfg=CFG.replace(gamma=0.5))
    with pytest.warns(UserWarning, match="earlier run, which has no checkpoint"):
        run(tmp_path, resume=False)
    assert purerl.load(tmp_path)[0] == CFG
    assert purerl.load_config(tmp_path / "config-old.yaml").gamma == 0.5


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"cfg": CFG.replace(gamma=0.5)}, "gamma was 0.5"),
        ({"seeds": [3]}, r"seeds was \[3\]"),
        ({}, "another run with the same settings"),
    ],
)
def test_another_runs_checkpoint_is_noticed_and_left_alone(folder, tmp_path, other, reason):
    run(tmp_path / "other", **other)
    for kind, loaded in (("checkpoints", folder), ("best", folder / "best")):
        source = checkpoints.newest_first(tmp_path / "other" / kind)[0]
        shutil.rmtree(folder / kind / source.name, ignore_errors=True)
        copied = shutil.copytree(source, folder / kind / source.name)
        with pytest.raises(ValueError, match=reason):
            run(folder)
        with pytest.raises(ValueError, match=reason):
            purerl.load(loaded)
        with pytest.warns(UserWarning, match=reason):
            purerl.load(copied)
        shutil.rmtree(copied)


def test_checkpoints_load_beside_a_damaged_manifest(folder):
    (folder / "run.json").write_text(json.dumps([]))
    assert purerl.load(folder)[1].iteration == 4
