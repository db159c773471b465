import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import purerl
from purerl.cli.main import main
from purerl.wrappers import ActionDelay, History, ObservationNoise
from tests.probes import Matching, tiny
from tests.test_package import ROOT

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read as onnxruntime starts.
KEY = jax.random.key(0)


def lively(cfg):
    """A state whose actions depend on what it sees."""
    state = purerl.make_agent(cfg).init(KEY)
    last = state.params["actor"]["Dense_1"]
    last["kernel"] = 100 * last["kernel"]
    return state


@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize(
    ("env", "fields"),
    [
        (History(ActionDelay("gymnax/Pendulum-v1", 1), 3), {"env_options": {"g": 7.0}}),
        (History("gymnasium/CartPole-v1", 2), {"recurrent": "gru", "memory_size": 4}),
        (History("gymnasium/FrozenLake-v1", 2), {}),
        (History(ObservationNoise("purerl/Quadruped", 0.01), {"sensors": 2, "privileged": 3}), {}),
    ],
)
def test_a_file_plays_as_its_policy_does(env, fields, history, tmp_path):
    cfg = tiny(env, **fields)
    short = {"max_steps_in_episode": 12} if "gymnax" in repr(env) else {}
    cfg = cfg.replace(env_options={**cfg.env_options, **short})
    state = lively(cfg)
    path = purerl.export_onnx(cfg, state, tmp_path / "policy.onnx", history=history)
    exported = purerl.load_onnx(path)
    assert (exported[0].env_options["History"] is None) == history
    ours, theirs = (purerl.evaluate(*pair, KEY, 64) for pair in ((cfg, state), exported))
    if history and isinstance(purerl.make_env(env), purerl.Env):  # One wrapper less, so other keys.
        spread = 5 * float(ours.returns.std()) / 8
        assert theirs.returns.mean() == pytest.approx(float(ours.returns.mean()), abs=spread)
    else:
        np.testing.assert_allclose(np.median(abs(theirs.returns - ours.returns)), 0, atol=0.01)


def test_a_model_with_history_takes_one_observation_at_a_time(tmp_path):
    cfg = tiny(History("purerl/Pendulum", 3))
    state = lively(cfg)
    policy = purerl.make_policy(cfg, state)
    rows = purerl.rollout(cfg.env, lambda obs, key: policy(obs), KEY, 205)
    path = purerl.export_onnx(cfg, state, tmp_path / "policy.onnx", history=True)
    exported = purerl.make_policy(*purerl.load_onnx(path))
    memory = exported.init_memory()
    for obs, first, wanted in zip(
        rows.obs[:, 0], rows["first"][:, 0], rows.action[:, 0], strict=True
    ):
        memory, action = exported.step(memory, obs[-1], first=first)
        np.testing.assert_allclose(action, wanted, atol=1e-4)


def test_the_command_evaluates_a_file_over_a_grid(tmp_path, capsys):
    cfg = tiny(History("purerl/Quadruped", {"sensors": 2}))
    purerl.save(cfg, purerl.make_agent(cfg).init(KEY), tmp_path / "run")
    main(["export", str(tmp_path / "run"), "--history", "--out", file := str(tmp_path / "a.onnx")])
    main(["eval", file, "--episodes", "2", "--grid", "payload", "0", "99.5"])
    light, heavy = (line.split() for line in capsys.readouterr().out.splitlines()[3:5])
    assert (light[1], light[7], heavy[1]) == ("0", "250", "99.5")
    assert float(heavy[7]) < 50

    example = [sys.executable, ROOT / "examples/drive_quadruped.py", file]
    assert "stayed up" in subprocess.run(example, capture_output=True, text=True, check=True).stdout


def test_what_a_file_cannot_do_is_named(tmp_path):
    options = {"render_mode": "rgb_array"}
    cfg = tiny("gymnasium/CartPole-v1", env_options=options)
    path = purerl.export_onnx(cfg, state := lively(cfg), tmp_path / "policy.onnx")
    assert b"rgb_array" not in path.read_bytes()
    with pytest.warns(UserWarning, match="options render_mode"):
        purerl.load_onnx(path)
    with pytest.raises(ValueError, match="obs has shape"):
        purerl.evaluate(*purerl.load_onnx(path, Matching()), KEY)
    with pytest.raises(ValueError, match="is greedy"):
        purerl.evaluate(*purerl.load_onnx(path, env_options=options), KEY, greedy=False)
    with pytest.raises(ValueError, match="have no History"):
        purerl.export_onnx(cfg, state, path, history=True)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="is damaged"):
        purerl.load_onnx(path)


def test_a_file_keeps_its_wrappers_and_names_a_schedule_that_was_lost(tmp_path):
    options = {"g": 9.0, "ActionRepeat": 2, "Randomize": {"m": (1.0, 2.0)}}
    cfg = tiny("gymnax/Pendulum-v1", env_options=options, schedules={"env_options.g": abs})
    purerl.save(cfg, lively(cfg), tmp_path / "run")
    path = purerl.export_onnx(*purerl.load(tmp_path / "run"), tmp_path / "policy.onnx")
    with pytest.warns(UserWarning, match="options g,"):
        loaded = purerl.load_onnx(path, purerl.make_env("purerl/Pendulum"))[0]
    assert dict(loaded.env_options) == {"ActionRepeat": 2}
    loaded = purerl.load_onnx(path, env_options={"g": 1.0, "m": 5.0})[0]
    assert dict(loaded.env_options) == {"ActionRepeat": 2, "g": 1, "m": 5, "Randomize": None}
