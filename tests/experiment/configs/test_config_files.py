import codecs

import numpy as np
import optax
import pytest

import purerl
from purerl.experiment.configs.algorithms import ALGORITHMS
from purerl.experiment.configs.files import config_as_yaml, preset_names

ENV = "gymnax/CartPole-v1"
HEAD = f"algorithm: ppo\nenv: {ENV}\n"
CLEAN = HEAD + "total_timesteps: 1000000\nlearning_rate: 0.001\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return purerl.load_config(path)

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("1000000", "1e6").replace("0.001", "1e-3"),
        CLEAN.replace("1000000", "1_000_000"),
        CLEAN.replace("1000000", "'1e6'"),
        CLEAN.replace("ppo", "PPO").replace("total_t", "total-t"),
        f"---\n# A comment\n{CLEAN}\nschedules:\n\n",
    ],
)
def test_files_as_people_save_them(load, content):
    cfg = load(content)
    assert cfg == purerl.PPOConfig(env=ENV, total_timesteps=1_000_000, learning_rate=1e-3)
    assert (type(cfg.total_timesteps), type(cfg.learning_rate)) == (int, float)


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("max_grad_norm: None", {"max_grad_norm": None}),
        ("normalize_obs: no", {"normalize_obs": False}),
        ("hidden_sizes: (32, 16)", {"hidden_sizes": (32, 16)}),
        ("hidden_sizes: 32", {"hidden_sizes": (32,)}),
        ("activation: ReLU", {"activation": "relu"}),
        ("env_options.gravity: 3.7", {"env_options": {"gravity": 3.7}}),
        ("learning_rate.actor: 0.5", {"learning_rate": {"actor": 0.5, "critic": 1e-3}}),
        ("schedules: {gamma: cosine}", {"schedules": {"gamma": purerl.CosineSchedule()}}),
        ("schedules: {gamma: cosine}\nschedules.gamma: null", {}),
        ("schedules.gamma.end: 0.5", {"schedules": {"gamma": purerl.LinearSchedule(end=0.5)}}),
    ],
)
def test_other_spellings(load, line, fields):
    assert load(HEAD + line) == purerl.PPOConfig(env=ENV, **fields)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEAD + "learnig_rate: 1", "Did you mean 'learning_rate'"),
        (HEAD + "gamma: 2", "config.yaml: gamma is 2"),
        (HEAD + "gamma: high", "gamma is 'high'"),
        (HEAD + "gamma: 0.9\ngamma: 0.8", 'line 4: found duplicate key "gamma"'),
        (HEAD + "num_envs: 4\nnum-envs: 8", "num_envs is given twice"),
        (HEAD + "preset: dqn-cartpole", "is for dqn"),
        (HEAD + "\tgamma: 1", "line 3"),
        (HEAD + "gamma.x: 1", "gamma has no entry 'x'"),
        (HEAD + "schedules: {gamma: linaer}", "Did you mean 'linear'"),
        (HEAD + "schedules: {gamma: {kind: linear, ned: 1}}", "Did you mean 'end'"),
        (HEAD + "format: 3", "upgrade purerl"),
        (HEAD + "gamma: !!python/object/apply:os.getcwd []", "line 3: could not determine"),
        (f"algorithm: pop\nenv: {ENV}", "Did you mean 'ppo'"),
        (f"env: {ENV}", "algorithm is missing"),
        ("algorithm: ppo", "env is missing"),
        ("", "no settings"),
        ((HEAD + "# déjà vu").encode("cp1252"), "config.yaml, line 3: 0xe9 .* as UTF-8"),
        (HEAD.encode("utf-16-le"), "line 1: .* as UTF-8"),
        pytest.param("#" * 1_000_001, "over 1 MB", id="large"),
        pytest.param("a: " + "[" * 900, "nested too deeply", id="deep"),
        ("a: &a [*a]", "aliases"),
    ],
)
def test_a_wrong_file_is_explained(load, content, message):
    with pytest.raises(ValueError, match=message):
        load(content)


@pytest.mark.parametrize("level", ["[*a{0}, *a{0}, *a{0}]", "{{<<: [*a{0}, *a{0}, *a{0}]}}"])
def test_aliases_cannot_expand_without_bound(load, level):
    lines = [f"a{n + 1}: &a{n + 1} {level.format(n)}" for n in range(60)]
    with pytest.raises(ValueError, match="aliases"):
        load("\n".join(["a0: &a0 {x: 1}", *lines]))


def test_a_wrong_path_gets_the_nearest(load, tmp_path):
    load(CLEAN)
    with pytest.raises(FileNotFoundError, match=r"Did you mean .*config\.yaml"):
        purerl.load_config(tmp_path / "confg.yml")


@pytest.mark.parametrize("algorithm", ALGORITHMS.values())
def test_a_written_config_loads_equal(load, algorithm):
    cfg = algorithm(
        env=ENV,
        env_options={"gravity": 1e-7, "goal": np.arange(3, dtype=np.int8), "name": "no: 'é'"},
        learning_rate={"actor": 1e-5, "critic": 1.0},
        schedules={"gamma": purerl.CosineSchedule(end=0.5)},
    )
    assert load(config_as_yaml(cfg)) == cfg


def test_python_objects_are_described_and_never_rebuilt(load):
    with pytest.raises(ValueError, match="optimizer held Python objects"):
        load(config_as_yaml(purerl.PPOConfig(env=ENV, optimizer=optax.adamw)))


def test_each_algorithm_has_a_preset_that_a_mapping_can_change():
    assert {type(purerl.preset(name)) for name in preset_names()} == set(ALGORITHMS.values())
    changed = purerl.load_config({"preset": "ppo-cartpole", "gamma": 0.5})
    assert changed == purerl.preset("PPO_CartPole").replace(gamma=0.5)
    with pytest.raises(ValueError, match="Did you mean 'ppo-cartpole'"):
        purerl.preset("ppo-cartpol")
