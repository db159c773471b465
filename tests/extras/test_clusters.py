import json
import os
import threading
import time
from pathlib import Path

import chex
import pytest

import purerl
from purerl.cli.main import main
from purerl.experiment.configs.as_data import config_as_plain
from purerl.experiment.sweeps import ray_executor
from tests.probes import tiny
from tests.test_package import python_blocks

pytestmark = pytest.mark.timeout(600)

CFG = tiny("gymnax/CartPole-v1")
GRID = {"learning_rate": [1e-3, 1e-2], "env_options.gravity": [9.8, 20.0, 30.0]}


def _held_on(node, marks, function, *args):
    """On that node a task says that it has begun, and then waits to be killed."""
    import ray

    with Path(marks).open("a") as file:
        file.write(f"{ray.get_runtime_context().get_node_id() == node}\n")
    if ray.get_runtime_context().get_node_id() == node:
        time.sleep(600)
    return function(*args)


def test_a_sweep_on_two_nodes_equals_the_local_one_also_if_one_is_lost(ray_cluster, tmp_path):
    local = purerl.sweep(CFG, GRID, 2, directory=tmp_path / "local", progress=False)
    node = ray_cluster.add_worker_node()

    file = tmp_path / "grid.yaml"
    file.write_text(json.dumps(config_as_plain(CFG) | {"grid": GRID, "seeds": 2}))
    main(["sweep", str(file), "--ray", ray_cluster.address, "--out", str(tmp_path / "ray")])
    logs = [path.relative_to(tmp_path / "local") for path in tmp_path.glob("local/**/*.csv")]
    assert len(logs) == 7
    for path in logs:
        assert (tmp_path / "ray" / path).read_text() == (tmp_path / "local" / path).read_text()

    marks = tmp_path / "marks"
    marks.touch()

    class Held(purerl.RayExecutor):
        def submit(self, *task):
            return super().submit(_held_on, node.node_id, marks, *task)

    def kill_the_node_at_work():
        while "True" not in marks.read_text():
            time.sleep(0.1)
        ray_cluster.remove_node(node, allow_graceful=False)

    threading.Thread(target=kill_the_node_at_work, daemon=True).start()
    disturbed = purerl.sweep(CFG, GRID, 2, executor=Held(scheduling_strategy="SPREAD"))
    chex.assert_trees_all_equal(disturbed, local)
    assert sorted(marks.read_text().split()) == ["False"] * 6 + ["True"]


@pytest.mark.parametrize(
    ("address", "message"),
    [("head", "give the head's HOST:PORT"), ("127.0.0.1:9", "No Ray cluster")],
)
def test_a_wrong_address_is_refused_at_once(ray_cluster, address, message):
    import ray

    ray.shutdown()
    with pytest.raises((ValueError, OSError), match=message):
        purerl.RayExecutor(address)


def test_the_manuals_recipes_run(ray_cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    purerl.RayExecutor(ray_cluster.address)
    names = {"purerl": purerl}
    exec("\n".join(python_blocks("docs/scaling.md")[1:]), names)

    for cfg, result in names["points"]:
        chex.assert_trees_all_close(result, purerl.train_seeds(cfg, 1), rtol=1e-3, atol=1e-3)
    assert len(names["study"].best_trial.intermediate_values) == 10
    assert names["trials"].get_best_result().config == {"learning_rate": 1e-3}


def test_a_worker_refuses_other_gpus_than_its_first(monkeypatch):
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "0"})
    assert [ray_executor._call(abs, -1) for _ in range(2)] == [1, 1]
    os.environ["CUDA_VISIBLE_DEVICES"] = "1,2"
    with pytest.raises(RuntimeError, match=r"'1,2'.*'0'.*max_calls=1"):
        ray_executor._call(abs, -1)


def test_a_task_with_gpus_gets_a_new_worker(ray_cluster):
    node = ray_cluster.add_worker_node(num_gpus=2)
    executor = purerl.RayExecutor(ray_cluster.address)
    workers = {executor.submit(os.getpid).result() for _ in range(2)}
    ray_cluster.remove_node(node)
    assert len(workers) == 2
