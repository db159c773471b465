import collections
import graphlib
import os
import re
import subprocess
import sys
import tomllib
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


def test_no_modules_import_each_other_in_a_circle_and_no_folder_is_a_heap():
    import grimp  # Here, since tests/extras imports this file and has none.

    graph = grimp.build_graph("purerl", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()
    sizes = collections.Counter(file.parent for file in (ROOT / "purerl").rglob("*.py"))
    assert max(sizes.values()) <= 15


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


def test_the_cuda_extra_is_for_the_version_that_torch_uses():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    assert (extras["cuda"], extras["cuda12"]) == (["jax[cuda13]"], ["jax[cuda12]"])
