import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run_python(code):
    command, env = [sys.executable, "-c", code], os.environ | {"XLA_FLAGS": ""}
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)


def test_importing_starts_no_back_end_and_loads_no_suite():
    done = run_python(
        "import sys, purerl, jax\n"
        "purerl.PPOConfig(env='gymnax/CartPole-v1')\n"
        "jax.config.update('jax_num_cpu_devices', 2)\n"  # An error once a back end has started.
        "print({'brax', 'distrax', 'gymnax', 'matplotlib', 'mujoco', 'torch'} & set(sys.modules))"
    )
    assert (done.stdout, done.stderr) == ("set()\n", "")


def test_gymnax_loads_its_plotting_libraries_only_when_it_plots():
    done = run_python(
        "import builtins, sys, purerl\n"
        "usual = builtins.__import__\n"
        "purerl.make_env('gymnax/CartPole-v1')\n"
        "print({'matplotlib', 'seaborn'} & set(sys.modules), builtins.__import__ is usual)\n"
        "from gymnax.environments.misc.pong import colors, plt, sns\n"
        "print(plt.subplots.__module__, colors.Normalize.__module__, sns.despine.__module__)"
    )
    loaded = "matplotlib.pyplot matplotlib.colors seaborn.utils"
    assert done.stdout == f"set() True\n{loaded}\n", done.stderr


def test_a_plotting_module_without_a_stand_in_is_imported_as_usual():
    done = run_python(
        "from purerl.envs.late_plotting import plotting_imported_late\n"
        "with plotting_imported_late('suite'):\n"
        "    exec('from matplotlib import animation; print(animation.__name__)', "
        "{'__name__': 'suite.task'})"
    )
    assert done.stdout == "matplotlib.animation\n", done.stderr


@pytest.mark.slow
def test_the_suites_load_in_silence():
    done = run_python("import purerl; [*map(purerl.make_env, ['brax/ant', 'gymnax/Acrobot-v1'])]")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_example_runs_with_no_warnings():
    done = run_python(python_blocks("README.md")[0])
    assert (done.returncode, done.stderr) == (0, "")
    assert float(done.stdout) > 400
