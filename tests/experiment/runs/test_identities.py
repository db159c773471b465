"""A changed object, registration or file never gets an earlier folder or policy."""

import csv
import json
import shutil

import gymnasium
import jax
import numpy as np
import optax
import pytest
from matplotlib import pyplot

import purerl
from purerl.experiment.configs.as_data import config_as_plain
from purerl.experiment.configs.of_policies import policy_changes
from purerl.experiment.runs import folders
from tests.probes import tiny

CFG = tiny("gymnax/CartPole-v1", total_timesteps=64)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def sgd(momentum):
    return lambda rate: optax.sgd(rate, momentum)


def limited(steps):
    return purerl.make_env(CFG.env, max_steps_in_episode=steps)


def run(cfg, folder, **options):
    return purerl.run(cfg, folder, **{"resume": True, "progress": False} | options)


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "run.json").read_text())
    edit(manifest)
    (folder / "run.json").write_text(json.dumps(manifest))


@pytest.fixture(scope="module")
def own_objects(tmp_path_factory):
    schedules = {"entropy_coef": lambda progress: 1 - progress}
    cfg = CFG.replace(env=limited(5), optimizer=sgd(0.9), schedules=schedules)
    run(cfg, folder := tmp_path_factory.mktemp("objects"))
    return cfg, folder


def test_a_changed_closure_is_refused_unless_it_is_called_harmless(own_objects, tmp_path):
    cfg, folder = own_objects[0], shutil.copytree(own_objects[1], tmp_path / "run")
    run(cfg.replace(env=limited(5), optimizer=sgd(0.9)), folder)
    edited = cfg.replace(optimizer=sgd(0.5))
    with pytest.raises(ValueError, match=r"optimizer is still .* other code .*resume='anyway'"):
        run(edited, folder)
    with pytest.raises(ValueError, match="gamma was"):
        run(edited.replace(gamma=0.5), folder, resume="anyway")
    run(edited, folder, resume="anyway")
    run(edited, folder)

    edit_manifest(folder, lambda manifest: manifest["versions"].update(python="3.0.0"))
    with pytest.warns(UserWarning, match=r"optimizer is still .* python was 3\.0\.0"):
        run(cfg, folder)
    edit_manifest(folder, lambda manifest: manifest["config"]["optimizer"].pop("fingerprint"))
    (folder / "config.yaml").unlink()
    run(edited, folder)


def test_what_only_training_needs_is_not_needed_to_load(own_objects, tmp_path):
    cfg, folder = own_objects
    loaded, state = purerl.load(folder)
    obs, key = np.random.default_rng(0).normal(size=(8, 4)), jax.random.key(0)
    np.testing.assert_array_equal(*(purerl.make_policy(x, state)(obs, key) for x in (cfg, loaded)))
    with pytest.raises(ValueError, match="pass cfg= to load"):
        purerl.evaluate(loaded, state, key)
    loaded = loaded.replace(env=cfg.env)
    with pytest.raises(ValueError, match="Python objects in optimizer and schedules"):
        purerl.make_train(loaded)(key)
    with pytest.raises(ValueError, match="Python objects in schedules"):
        run(loaded.replace(optimizer=None), tmp_path)


def test_loading_with_a_config_that_makes_another_policy_is_named(own_objects):
    cfg, folder = own_objects
    purerl.load(folder, cfg=CFG.replace(gamma=0.5, total_timesteps=10**6))
    with pytest.raises(ValueError, match="activation was tanh and is now elu"):
        purerl.load(folder, cfg=cfg.replace(activation="elu"))
    with pytest.warns(UserWarning, match="algorithm was ppo and is now a2c"):
        purerl.load(folder, cfg=purerl.A2CConfig(env=cfg.env, hidden_sizes=cfg.hidden_sizes))


@pytest.mark.parametrize(
    "change",
    [
        {"conv_layers": [[4, 3, 2]]},
        {"obs_groups": {"actor": "right"}},
        {"squash_mean": True},
        {"fixed_deviation": 0.1},
        {"activation": lambda x: 2 * x},
    ],
)
def test_fields_that_leave_the_shapes_alone_are_compared(change):
    box = purerl.Box(-1, 1, (2,))
    spec = purerl.EnvSpec({"left": box, "right": box}, box, obs_groups={"actor": "left"})
    cfg = purerl.AMPConfig(env="any", conv_layers=[[4, 3, 1]], activation=lambda x: x)
    saved = config_as_plain(cfg)
    assert not policy_changes(saved, cfg.replace(obs_groups={"actor": ["left"]}), spec)
    assert [x.name for x in policy_changes(saved, cfg.replace(**change), spec)] == list(change)


def test_a_class_a_registration_and_a_file_are_known_by_what_they_hold(tmp_path, monkeypatch):
    def config(scale=1, pay=1, level=b"a\nb\n"):
        class Mine(purerl.PPOConfig):
            def scale(self):
                return scale

        spec = gymnasium.envs.registration.EnvSpec("Mine-v0", "none:None", kwargs={"pay": pay})
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        (tmp_path / "level.txt").write_bytes(level)
        return Mine(env="gymnasium/Mine-v0", env_options={"level": tmp_path / "level.txt"})

    folders.write_manifest(tmp_path, config(), [0], warm_start=False)
    folders.check_same_run(tmp_path, config(level=b"a\r\nb\r\n"), [0])
    for change, message in [
        ({"scale": 2}, "algorithm is still Mine"),
        ({"pay": 2}, "env is the same id, registered with other"),
        ({"level": b"c"}, r"files that env_options\.level names"),
    ]:
        with pytest.raises(ValueError, match=message):
            folders.check_same_run(tmp_path, config(**change), [0])


def test_fingerprints_are_those_of_the_runs_beginning(tmp_path):
    def config(calls):
        return CFG.replace(schedules={"entropy_coef": lambda progress: 1 + 0 * len(calls)})

    run(config(calls := []), tmp_path, callback=lambda *_: calls.append(1))
    assert calls
    run(config([]), tmp_path)


def test_objects_with_one_repr_are_separate_points(tmp_path):
    def sweep(*limits):
        grid = {"env": list(map(limited, limits))}
        points = purerl.sweep(CFG, grid, directory=tmp_path, progress=False)
        return [result.metrics["episode_length"][0, -1] for _, result in points]

    assert sweep(3) == [3]
    (first,) = tmp_path.glob("env*")
    first.rename(unmarked := first.with_name(first.name.partition("@")[0]))
    (tmp_path / "ranking.csv").unlink()
    assert sweep(3) == [3]
    assert list(tmp_path.glob("env*")) == [unmarked]
    unmarked.rename(first)

    with pytest.warns(UserWarning, match="is kept as"):
        assert sweep(4, 3) == [4, 3]
    rows = list(csv.DictReader((tmp_path / "ranking.csv").read_text().splitlines()))
    assert len({row["env"] for row in rows}) == len(list(tmp_path.glob("env*"))) == 2
    figure = purerl.plot(tmp_path)
    assert len(figure.axes) == 2
    pyplot.close(figure)
    with pytest.raises(ValueError, match="twice"):
        sweep(3, 3)


@pytest.mark.parametrize("named_by", ["a folder", "the registration"])
def test_a_changed_file_is_noticed_however_it_is_named(named_by, tmp_path, monkeypatch):
    for name in ("data", "logs"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text("1")
    given = {"path": str(tmp_path / "data/a.txt")} if named_by == "the registration" else {}
    options = {"log_dir": str(tmp_path / "logs")} | ({} if given else {"path": tmp_path / "data"})
    spec = gymnasium.envs.registration.EnvSpec(
        "Filed-v0", lambda **_: gymnasium.make("CartPole-v1").unwrapped, kwargs=given
    )
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    cfg = CFG.replace(env="gymnasium/Filed-v0", env_options=options)
    run(cfg, tmp_path / "run")
    (tmp_path / "logs/a.txt").write_text("2")
    run(cfg, tmp_path / "run")
    (tmp_path / "data/a.txt").write_text("2")
    with pytest.raises(ValueError, match=r"the files that env.* names have changed"):
        run(cfg, tmp_path / "run")


def test_a_warm_start_that_comes_too_late_is_named(own_objects, tmp_path):
    cfg, folder = own_objects[0], shutil.copytree(own_objects[1], tmp_path / "run")
    with pytest.warns(UserWarning, match="began with no warm start"):
        run(cfg, folder, state=purerl.load(folder, cfg=cfg)[1])
