import os
import signal
import socket
import subprocess
import sys
import time

import chex
import pytest

import purerl

pytestmark = [pytest.mark.usefixtures("only_loopback"), pytest.mark.timeout(900)]

QUICK = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
CFG = purerl.PPOConfig(
    env="gymnax/CartPole-v1", total_timesteps=204_800, hidden_sizes=(16,), num_devices=2
)
FLAGS = "ppo --env gymnax/CartPole-v1 --total-timesteps 204800 --hidden-sizes [16] --num-devices 2"


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def launch(tmp_path):
    """Starts the command in two processes. Each has a folder of its own, as on two hosts."""
    started = []

    def launch(*flags, last_only=()):
        address = free_address()
        for index in range(2):
            (home := tmp_path / f"host_{index}").mkdir(exist_ok=True)
            job = f"--coordinator {address} --num-processes 2 --process-id {index} --out run"
            arguments = [*FLAGS.split(), *job.split(), *flags, *(last_only if index else ())]
            with (home / "output").open("w") as output:
                started.append(
                    subprocess.Popen(
                        [sys.executable, "-m", "purerl", "train", *arguments],
                        cwd=home,
                        env=os.environ | QUICK | {"PYTHONPATH": os.getcwd()},
                        stdout=output,
                        stderr=subprocess.STDOUT,
                    )
                )
        return started[-2:]

    yield launch
    for process in started:
        process.kill()
        process.wait()


def output(tmp_path, index):
    return (tmp_path / f"host_{index}" / "output").read_text()


def wait_for_a_new_checkpoint(tmp_path, processes):
    def saved():
        return set(tmp_path.glob("host_0/run/checkpoints/*[0-9]"))

    before = saved()
    while saved() <= before:
        assert [x.poll() for x in processes] == [None, None], output(tmp_path, 0)
        time.sleep(0.02)


def test_two_processes_survive_the_loss_of_either_and_a_signal(launch, tmp_path):
    for victim in (1, 0):
        processes = launch("--resume")
        wait_for_a_new_checkpoint(tmp_path, processes)
        processes[victim].kill()
        assert processes[1 - victim].wait(timeout=150) != 0

    processes = launch("--resume")
    wait_for_a_new_checkpoint(tmp_path, processes)
    processes[1].send_signal(signal.SIGTERM)
    assert [x.wait(timeout=60) for x in processes] == [143, 143]

    assert [x.wait(timeout=300) for x in launch("--resume")] == [0, 0], output(tmp_path, 0)
    assert "Saved in run" in output(tmp_path, 0)
    assert "steps" not in output(tmp_path, 1)
    assert not (tmp_path / "host_1" / "run").exists()

    folder = tmp_path / "host_0" / "run"
    assert len((folder / "metrics.csv").read_text().splitlines()) == 101
    cfg, state = purerl.load(folder)
    assert cfg == CFG
    script = (
        "import jax, purerl, sys; assert jax.device_count() == 1;"
        "print(purerl.evaluate(*purerl.load(sys.argv[1]), jax.random.key(0)).returns.mean())"
    )
    assert float(subprocess.check_output([sys.executable, "-c", script, folder])) > 400

    (tmp_path / "host_0" / "run").rename(tmp_path / "disturbed")
    assert [x.wait(timeout=300) for x in launch()] == [0, 0]
    chex.assert_trees_all_equal(purerl.load(folder)[1], state)
    assert (folder / "metrics.csv").read_text() == (tmp_path / "disturbed/metrics.csv").read_text()


def test_an_error_in_one_process_ends_both(launch, tmp_path):
    assert [x.wait(timeout=120) for x in launch(last_only=["--gamma", "0.5"])] == [1, 1]
    assert "gamma is 0.5 in process 1, and 0.99 in process 0" in output(tmp_path, 0)


SCRIPT = """
import sys, chex, jax, pytest, purerl
from tests.probes import tiny

address, index = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, index, cluster_detection_method="deactivate", coordinator_bind_address=address
)
cfg = tiny("gymnax/CartPole-v1", purerl.DQNConfig, num_devices=2)
with pytest.raises(FileExistsError, match="is not a run"):
    purerl.run(cfg, sys.argv[3])
with pytest.raises(ValueError, match="seeds is .1. in process 1"):
    purerl.train_seeds(cfg, [index])

def stop_in_one(run_state, metrics):
    return index == 1 and metrics["timesteps"][0] == 128

folder = f"{sys.argv[3]}/run"
assert purerl.run(cfg, folder, 3, callback=stop_in_one).state.iteration.tolist() == [2] * 3
resumed = purerl.run(cfg, folder, 3, resume=True)
chex.assert_trees_all_equal(resumed, purerl.train_seeds(cfg, 3))
assert len({x.tobytes() for x in resumed.state.extras["replay"]["obs"].reshape(6, -1)}) == 6

if index == 1:  # Unsharded runs are each process's own.
    assert purerl.train_seeds(cfg.replace(num_devices=1), 1).state.iteration.tolist() == [4]
"""


def test_a_script_spreads_sharded_seeds_over_processes_of_two_devices(tmp_path):
    (tmp_path / "notes.txt").touch()
    address, env = free_address(), os.environ | QUICK | {"JAX_NUM_CPU_DEVICES": "2"}
    processes = [
        subprocess.Popen([sys.executable, "-c", SCRIPT, address, str(index), tmp_path], env=env)
        for index in range(2)
    ]
    try:
        assert [x.wait(timeout=400) for x in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
