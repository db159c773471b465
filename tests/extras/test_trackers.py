"""The real clients, offline."""

import json
import threading

import pytest

import purerl
from purerl.experiment.runs import trackers
from tests.probes import tiny

OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
OFFLINE |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
CFG = tiny("purerl/CartPole")


@pytest.fixture(autouse=True)
def _offline(only_loopback, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = {"HOME": str(tmp_path), "MLFLOW_TRACKING_URI": (tmp_path / "mlruns").as_uri()}
    for name, value in (OFFLINE | own).items():
        monkeypatch.setenv(name, value)


def stopped_and_resumed(track):
    options = {"seeds": [3, 4], "track": track, "progress": False, "resume": True}
    purerl.run(CFG, "run", callback=lambda _, x: (x["timesteps"] > 64).all(), **options)
    return purerl.run(CFG, "run", **options).metrics


def mlflow_runs():
    import mlflow

    client = mlflow.MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("purerl").experiment_id])
    return client, sorted(runs, key=lambda run: run.data.params["seed"])


@pytest.mark.filterwarnings("error:.*has failed")
def test_mlflow_gets_a_run_for_each_seed_which_a_resume_continues():
    metrics = stopped_and_resumed("mlflow")
    client, runs = mlflow_runs()
    assert [(x.data.params["seed"], x.data.params["gamma"], x.info.status) for x in runs] == [
        (seed, "0.99", "FINISHED") for seed in "34"
    ]
    logged = [(x.step, x.value) for x in client.get_metric_history(runs[1].info.run_id, "loss")]
    assert logged == list(zip([64, 128, 192, 256], metrics["loss"][1].tolist(), strict=True))


@pytest.mark.filterwarnings("error:.*has failed")
def test_wandb_gets_a_run_for_each_seed_which_a_resume_continues(tmp_path):
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    metrics = stopped_and_resumed("wandb")
    wandb.teardown()
    files = sorted(tmp_path.glob("wandb/offline-run-*/*-4.wandb"))
    assert len({file.name for file in files}) == 1
    assert len({file.name for file in tmp_path.glob("wandb/offline-run-*/*.wandb")}) == 2

    # LevelDB's log format: after a header, records with a checksum, a length and a kind each.
    data, losses, config = files[-1].read_bytes()[7:], [], {}
    while data:
        end = 7 + int.from_bytes(data[4:6], "little")
        record, data = Record.FromString(data[7:end]), data[end:]
        items = {x.key or x.nested_key[0]: x.value_json for x in record.history.item}
        losses += [(int(items["_step"]), float(items["loss"]))] if items else []
        config |= {x.key: json.loads(x.value_json) for x in record.config.update}
    assert losses == list(zip([64, 128, 192, 256], metrics["loss"][1].tolist(), strict=True))
    assert (config["seed"], config["gamma"]) == (4, 0.99)


def test_a_tracker_that_hangs_and_fails_loses_nothing_and_catches_up(monkeypatch):
    has_ended = threading.Event()

    def fail(*_):
        assert has_ended.wait(200)
        raise ConnectionError("down")

    def note(_, metrics):
        if metrics["timesteps"] == 256:
            has_ended.set()

    with monkeypatch.context() as patch:
        patch.setattr(trackers.MlflowRun, "log", fail)
        with pytest.warns(UserWarning, match=r"mlflow has failed, with ConnectionError\('down'\)"):
            purerl.run(CFG, "run", track="mlflow", callback=note, progress=False)
    assert purerl.load("run")[1].iteration == 4
    purerl.run(CFG, "run", track="mlflow", resume=True, progress=False)
    assert [run.data.metrics["timesteps"] for run in mlflow_runs()[1]] == [256]


def test_a_sweep_tracks_each_point_and_seed_once():
    for _ in range(2):
        purerl.sweep(CFG, {"gamma": [0.5, 0.9]}, 2, directory="s", track="mlflow", progress=False)
    client, runs = mlflow_runs()
    assert sorted(run.data.params["gamma"] for run in runs) == ["0.5", "0.5", "0.9", "0.9"]
    assert {len(client.get_metric_history(run.info.run_id, "loss")) for run in runs} == {4}
