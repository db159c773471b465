import os
import subprocess
import sys

import chex
import jax
import numpy as np
import pytest

import purerl
from purerl.core import machine
from purerl.envs.registry import env_of
from purerl.training.parallel import vmapped
from tests.probes import lane, tiny

CFG = tiny("gymnax/CartPole-v1", purerl.DQNConfig, buffer_size=6400)
CLOSE = {"rtol": 1e-3, "atol": 1e-4}


@pytest.fixture
def layouts(monkeypatch):
    """The mesh's shape and the groups' of each placement that advances."""
    seen, advance = set(), vmapped.Vmapped.advance

    def watched(self, start, stop):
        seen.add((self._mesh.devices.shape, self._groups.shape))
        return advance(self, start, stop)

    monkeypatch.setattr(vmapped.Vmapped, "advance", watched)
    return seen


def stop_halfway(run_state, metrics):
    return metrics["timesteps"][0] >= 128


@pytest.mark.parametrize(
    ("shards", "seeds", "layout"), [(1, 5, ((4, 1), (1, 8))), (2, 3, ((2, 2), (1, 4)))]
)
def test_seeds_that_the_devices_do_not_divide_are_each_their_own_run(
    shards, seeds, layout, layouts
):
    cfg = CFG.replace(num_devices=shards)
    result = purerl.train_seeds(cfg, seeds)
    assert layouts == {layout}
    assert result.state.iteration.shape == (seeds,)
    for seed in range(seeds):
        own = jax.device_get(purerl.make_train(cfg)(jax.random.key(seed)))
        chex.assert_trees_all_close(lane(result, seed), own, **CLOSE)


def test_seeds_that_do_not_fit_together_run_in_groups_and_resume(layouts, tmp_path, monkeypatch):
    together = purerl.train_seeds(CFG, 9)
    layouts.clear()
    replay = 6400 * 43
    monkeypatch.setattr(machine, "usable_device_memory", lambda: int(2.9 * replay))
    purerl.run(CFG, tmp_path, 9, callback=stop_halfway, progress=False)
    grouped = purerl.run(CFG, tmp_path, 9, resume=True, progress=False)
    assert layouts == {((4, 1), (2, 8))}
    chex.assert_trees_all_close(grouped, together, **CLOSE)


@pytest.mark.xfail(jax.__version_info__ >= (0, 11), reason="its XLA copies them once a call")
def test_seeds_on_one_row_of_shards_do_not_copy_their_replays():
    cfg = CFG.replace(num_devices=4, buffer_size=64_000)
    placed = vmapped.Vmapped(env_of(cfg), [cfg] * 2)
    placed._compile_for_groups()
    assert machine.working_bytes(placed._advance) < 16_000 * 4 * 4


def test_one_seed_follows_the_default_device_and_can_move():
    with jax.default_device(device := jax.devices()[1]):
        result = purerl.train_seeds(CFG, 1)
    assert {(*x.devices(), x.committed) for x in jax.tree.leaves(result)} == {(device, False)}


def test_a_sweep_spreads_its_points(layouts):
    points = purerl.sweep(CFG, {"learning_rate": [0.0, 1e-3, 1e-2]}, [3], progress=False)
    assert layouts == {((3, 1), (1, 3))}
    for cfg, result in points:
        own = purerl.make_train(cfg)(jax.random.key(3))
        chex.assert_trees_all_close(lane(result, 0), own, **CLOSE)


def test_a_sharded_run_resumes_exactly_and_opens_on_one_device(tmp_path):
    cfg, folder = CFG.replace(num_devices=2), tmp_path / "run"
    purerl.run(cfg, folder, 3, callback=stop_halfway, progress=False)
    resumed = purerl.run(cfg, folder, 3, resume=True, progress=False)
    chex.assert_trees_all_equal(resumed, purerl.train_seeds(cfg, 3))

    script = """if True:
        import jax, numpy, purerl
        assert jax.device_count() == 1
        cfg, state = purerl.load("run", 2)
        purerl.make_policy(cfg, state)(numpy.zeros(4))
        whole = purerl.run(cfg, "run", 3, resume=True)
        numpy.savez("read.npz", *jax.tree.leaves((state.params, whole.state)))
    """
    env = os.environ | {"PYTHONPATH": os.getcwd()}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=env, check=True)
    written = jax.tree.leaves((lane(resumed.state.params, 2), resumed.state))
    chex.assert_trees_all_equal(list(np.load(tmp_path / "read.npz").values()), written)
