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


@pytest.fixture
def launch(tmp_path):
    """Starts the command in two processes. Each has a folder of its own, as on two hosts."""
    started = []

    def launch(*flags, last_only=()):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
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

    (tmp_path / "host_0" / "run").write_text("in the way")
    assert [x.wait(timeout=120) for x in launch()] == [1, 1]
    assert "In process 0: run exists and is not a run" in output(tmp_path, 1)
