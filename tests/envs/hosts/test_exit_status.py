"""Jobs in a process of their own, whose Isaac Sim ends it with `os._exit` as it closes."""

import subprocess
import sys
from pathlib import Path

import pytest

PRELUDE = """
import contextlib, os, sys, traceback, types
import pytest, purerl
from purerl.cli.main import main
from tests.envs.hosts import doubles

doubles.install_isaaclab(pytest.MonkeyPatch(), {version})
sys.modules["omni.kit.app"] = None

@contextlib.contextmanager
def launch_simulation(cfg, arguments):
    status = 0
    try:
        yield
    except SystemExit as exit:
        status = exit.code
    except Exception:
        status = 1
        traceback.print_exc()
    finally:
        os._exit(status)

app = sys.modules["isaaclab.app"]
if {version} == 3:
    app.launch_simulation = launch_simulation
else:
    running = types.SimpleNamespace(close=lambda: os._exit(0))
    app.AppLauncher = lambda arguments: types.SimpleNamespace(app=running)
print("buffered")
"""
DDPG = "main(['train', 'ddpg', '--env', 'isaaclab/Double', '--out', sys.argv[1]])"
LAUNCH = "purerl.make_agent(purerl.A2CConfig(env='isaaclab/Double'))\n"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("version", "job", "status", "message"),
    [
        (3, DDPG, 1, "action_bounds"),
        slow(3, LAUNCH + "{}['mine']", 1, "KeyError: 'mine'"),
        slow(3, "env = purerl.make_env('isaaclab/Double'); 1 / 0", 1, "ZeroDivisionError"),
        slow(3, LAUNCH + "raise SystemExit(3)", 3, ""),
        slow(3, LAUNCH + "raise KeyboardInterrupt", 130, "KeyboardInterrupt"),
        slow(3, LAUNCH, 0, ""),
        slow(2, DDPG, 1, "action_bounds"),
        slow(2, "purerl.make_env('isaaclab/Dubble')", 1, "Did you mean 'Double'"),
    ],
)
def test_a_job_ends_with_its_own_status_and_all_its_output(tmp_path, version, job, status, message):
    command = [sys.executable, "-c", PRELUDE.format(version=version) + job, tmp_path / "run"]
    ended = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (status, "buffered\n"), ended.stderr
    assert message in ended.stderr
