"""A user's own algorithm and environment, by name."""

import functools
import sys
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import purerl
from purerl.cli.main import main
from purerl.envs import ids
from purerl.experiment.configs import algorithms
from tests.probes import Constant, always, tiny

KEY = jax.random.key(0)
LAB = str(Path(__file__).with_name("my_lab.py"))


@pytest.fixture(autouse=True)
def _nothing_stays_registered(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = [(table, dict(table)) for table in (ids._envs, ids._suites, algorithms.ALGORITHMS)]
    yield
    sys.modules.pop("my_lab", None)
    for table, entries in before:
        table.clear()
        table.update(entries)


def test_they_train_resume_and_evaluate_from_the_command_line(capsys):
    sizes = "--num-envs 4 --total-timesteps 640 --hidden-sizes 4 --learning-rate 0.1 --num-logs 2"
    own = "--env lab/Door --env-options.right 1 --is-generous --config-seed 3"
    common = ["--import", LAB, "--out", "run", "--checkpoint-every", "1e6"]
    main(["train", "tipped", "--tips", "[0, 0.25]", *f"{sizes} {own}".split(), *common])
    main(["train", "run", "--resume", "--total-timesteps", "1280", *common])
    capsys.readouterr()
    main(["eval", "run", "--episodes", "2", "--import", LAB])
    assert "is_success 1" in capsys.readouterr().out

    cfg, _ = purerl.load("run")
    assert (cfg.tips.tolist(), cfg.is_generous, cfg.seed) == ([0, 0.25], True, 3)
    assert cfg == purerl.load_config("run/config.yaml")
    header, *_, last = (line.split(",") for line in Path("run/metrics.csv").read_text().split())
    assert dict(zip(header, last, strict=True))["tips/1"] == "0.5"

    type(cfg).build = lambda self, spec: purerl.A2CConfig.build(self, spec)
    with pytest.raises(ValueError, match="algorithm has the same name, and other code"):
        purerl.run(cfg, "run", resume=True)
    del algorithms.ALGORITHMS["tipped"]
    with pytest.raises(ValueError, match=r"algorithm is 'tipped'.*--import MODULE"):
        purerl.load("run")


def test_the_list_and_the_help_show_them(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--import", LAB, "--help"])
    assert "--tips VALUE" in capsys.readouterr().out
    main(["list", "--import", LAB])
    assert {"tipped", "lab/Door,"} <= set(capsys.readouterr().out.split())


def test_a_run_goes_on_once_its_class_has_a_name():
    class Mine(purerl.A2CConfig):
        pass

    cfg = tiny("gymnax/CartPole-v1", Mine, total_timesteps=64)
    purerl.run(cfg, "run", progress=False)
    purerl.register_algorithm("mine", Mine)
    purerl.run(cfg.replace(total_timesteps=128), "run", resume=True, progress=False)
    assert type(purerl.load("run")[0]) is Mine


def test_a_suite_gets_the_name_and_registering_again_replaces_it():
    for factor in (1, 10):
        purerl.register_suite(
            "pays", lambda name, more=0, factor=factor: Constant(reward=factor * int(name) + more)
        )
        assert purerl.rollout("pays/3", always(0), KEY, 1).reward == 3 * factor
    assert purerl.make_env("pays/3", more=2).reward == 32


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.make("CartPole-v1"),
        lambda num_envs: gymnasium.make_vec("CartPole-v1", num_envs),
        CartPoleEnv,
    ],
)
def test_an_id_may_stand_for_a_simulator_outside_jax(make):
    purerl.register_env("Pole", make)
    rows = purerl.rollout("Pole", always(0), KEY, 2, num_envs=3)
    assert len(np.unique(rows.obs[0], axis=0)) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: purerl.register_algorithm("PPO", purerl.A2CConfig), "a built-in algorithm"),
        (lambda: purerl.register_algorithm("mine", Constant), "a subclass of purerl.Config"),
        (lambda: purerl.register_env("gymnax/Mine", Constant), "gymnax is a built-in suite"),
        (lambda: purerl.register_env("mine", Constant()), "pass a class, or a function"),
        (lambda: purerl.register_suite("a/b", Constant), "no slash"),
        (lambda: purerl.make_env("own/Constant", limt=3), "'limt'.* are: limit, end, reward"),
        (lambda: purerl.make_env("own/Constnt"), "Did you mean 'own/Constant'"),
    ],
)
def test_mistakes_are_named(call, message):
    purerl.register_env("own/Constant", Constant)
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("module", ["nowhere", "nowhere.py"])
def test_a_module_that_is_missing_is_named(module, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["list", "--import", module])
    assert f"--import is {module}" in capsys.readouterr().err.replace("'", "")


def test_a_file_among_a_registrations_arguments_is_read_again(tmp_path):
    def make(path):
        return Constant(reward=float(path.read_text()))

    purerl.register_env("Filed", functools.partial(make, path=(file := tmp_path / "pay.txt")))
    for pay in (1, 55):
        file.write_text(str(pay))
        cfg = tiny("Filed", total_timesteps=64)
        assert purerl.make_train(cfg)(KEY).metrics["episode_return"] == 5 * pay


def test_a_make_that_cannot_give_a_batch_is_named():
    purerl.register_env("Same", functools.cache(lambda: CartPoleEnv()))
    purerl.register_env("Batched", lambda num_envs: Constant())
    for name, message in ("Same", "one object again"), ("Batched", "drop that parameter"):
        with pytest.raises(ValueError, match=message):
            purerl.rollout(name, always(0), KEY, 1, num_envs=2)
