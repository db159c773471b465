"""Values as people type them, in files, flags and grids."""

import argparse
import random
import warnings

import pytest

import purerl
from purerl.cli.field_flags import add_field_flags, given_fields
from purerl.experiment.configs.files import config_as_yaml, config_from, settings_in
from purerl.experiment.configs.yaml_text import parse_yaml

BASE = {"algorithm": "ppo", "env": "gymnax/CartPole-v1"}
HEAD = "algorithm: ppo\nenv: gymnax/CartPole-v1\n"
FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


def from_file(text):
    return config_from(settings_in(parse_yaml((HEAD + text).encode(), "file")))


def from_flags(*arguments):
    parser = argparse.ArgumentParser()
    parsed = parser.parse_args(add_field_flags(parser, list(arguments)))
    return config_from(BASE | given_fields(parsed))


def grid_of(text):
    return settings_in(parse_yaml(f"grid:\n  {text}", "file"))["grid"]


@pytest.fixture(params=["file", "flag", "grid"])
def read(request):
    def read(name, text):
        if request.param == "file":
            return from_file(f"{name}: {text}")
        if request.param == "flag":
            return from_flags(f"--{name}={text}")
        return config_from(BASE | {name: grid_of(f"{name}:\n  - {text}")[name][0]})

    return read


MILLION = ["1e6", "1_000_000", "1,000,000", "1.000.000", "1 000 000", "1'000'000", "1M", "1000k"]
MILLION += ["1\u202f000\u202f000", "1000000".translate(FULL_WIDTH), "1,000,000.0", "01000000"]
CLEAR = {
    "total_timesteps": dict.fromkeys(MILLION, 10**6) | {"500,000": 500_000, "2,5e5": 250_000},
    "num_envs": {"0x10": 16, "1,200": 1200, "16.0": 16, "'1,024'": 1024},
    "gamma": {"0,99": 0.99, "0,999": 0.999, "0.999": 0.999, "1.000": 1, "99%": 0.99, ".5": 0.5},
    "learning_rate": {"3e\u22124": 3e-4, "2,5E-4": 2.5e-4, "{actor: 0,001}": {"actor": 0.001}},
    "max_grad_norm": {"None": None, "~": None, "1.500": 1.5},
    "normalize_obs": {"Off": False, "n": False, "'no'": False, "YES": True},
    "activation": {"\u201crelu\u201d": "relu"},
    "conv_layers": {"[(16, 3, 1), (8,3,1)]": ((16, 3, 1), (8, 3, 1)), "[[16,3,1]]": ((16, 3, 1),)},
    "hidden_sizes": dict.fromkeys(["1,024", "[1,024]", "1 024", "(1024,)", "1024.0"], (1024,))
    | dict.fromkeys(["64,128", "[64,128]", "64 128", "[64 128]", "(64, 128)", "64, 128"], (64, 128))
    | {"[512, 1,024]": (512, 1024), "[1, 200]": (1, 200), "()": (), "256,256": (256, 256)}
    | {"[64,32]".translate(FULL_WIDTH): (64, 32)},
}
UNCLEAR = {
    "total_timesteps": ["500.000", "1.500", "1,00,000", "10\u2076", "10**6", "1:30", "2024-01-01"],
    "num_envs": ["4k", "5%", "1,5", "16.000", "1000.000", "1,000e3"],
    "max_grad_norm": ["1,000", "05", "1/2", "no", "1m"],
    "hidden_sizes": ["1,200", "[1,536]", "1.024", "[1.000]", "512,1,024", "[1, 024]", "16,384"],
    "learning_rate.actor": ["1,500"],
    "env_options.x": ["1,000", "1.000", "9,81", "100,200,300", "10k", "5%", "007", "n", "1/30"],
    "env_options.y": ["[0,9, 0,99]", "[1,024]", "{a: 0,5}", "False,", "(1,000, 2)", "[0,9; 0,99]"],
}


@pytest.mark.parametrize(("name", "text"), [(x, text) for x in CLEAR for text in CLEAR[x]])
def test_what_has_one_meaning_is_read(read, name, text):
    assert read(name, text) == purerl.PPOConfig(env=BASE["env"], **{name: CLEAR[name][text]})


@pytest.mark.parametrize(("name", "text"), [(x, text) for x in UNCLEAR for text in UNCLEAR[x]])
def test_what_is_unclear_is_refused_with_a_remedy(read, name, text):
    with pytest.raises(ValueError, match=rf"{name}\S* (is|has) '.+'.*; (write|use) "):
        read(name, text)


OPTIONS = {"no": False, "Off": False, "yes": True, "None": None, "(1, 2)": [1, 2], "(1,)": [1]}
OPTIONS |= {
    "((1,2), ('no', no))": [[1, 2], ["no", False]],
    "{a: (1, 1), b: on}": {"a": [1, 1], "b": True},
}
OPTIONS |= {
    "1,000,000": 10**6,
    "9.807": 9.807,
    ".5e3": 500.0,
    "-inf": float("-inf"),
    "[-1,1]": [-1, 1],
}
OPTIONS |= {"[3,224,224]": [3, 224, 224], "'no'": "no", '"1,000"': "1,000", "!!str off": "off"}
OPTIONS |= {text: text for text in ("4x4", "2024-01-01", "1:30", "1.2.3", "a,b", "clip (1).npz")}


@pytest.mark.parametrize("text", OPTIONS)
def test_an_option_is_text_only_if_it_is_quoted_or_can_be_nothing_else(read, text):
    value = read("env_options.x", text).env_options["x"]
    assert (value, type(value)) == (OPTIONS[text], type(OPTIONS[text]))


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("num_envs: [8,16,128]", [8, 16, 128]),
        ("total_timesteps: [100,000, 1,000,000, 1e5]", [10**5, 10**6, 1e5]),
        ("hidden_sizes: [(64, 64), (32,), 1,024]", [[64, 64], [32], 1024]),
        ("gamma: [0.9,0.99,1]", [0.9, 0.99, 1]),
        ("env_options: {x: [yes, no]}", {"x": [True, False]}),
        ("gamma: [0,9, 0,99]", None),
        ("entropy_coef: [0,1]", None),
        ("learning_rate: [2,5e-4]", None),
        ("total_timesteps: [102,400, 204,800]", None),
        ("total_timesteps: [100,000,200,000]", None),
    ],
)
def test_commas_in_a_grid(line, values):
    name = line.partition(":")[0]
    if values is None:
        with pytest.raises(ValueError, match=f"{name} has .* a comma and a space"):
            grid_of(line)
    else:
        assert grid_of(line) == {name: values}


def test_a_size_on_a_line_of_its_own():
    assert from_file("hidden_sizes:\n- 1,024\n- 64").hidden_sizes == (1024, 64)


def test_flags_that_the_shell_or_yaml_would_cut():
    assert from_flags("--hidden-sizes", "64,", "32").hidden_sizes == (64, 32)
    assert from_flags("--hidden-sizes", "64", "32", "8").hidden_sizes == (64, 32, 8)
    for text in ("#ff0000", "take #2.npz"):
        assert from_flags("--env-options.x", text).env_options["x"] == text
    with pytest.raises(ValueError, match="--max-grad-norm is empty"):
        from_flags("--max-grad-norm", "")


def test_the_keys_within_an_option_keep_their_hyphens(read):
    for key in ("left-foot", "left_foot"):
        assert read(f"env_options.my_costs.{key}", "1").env_options["my_costs"] == {key: 1}
    cfg = from_file("env_options: {a-b: {c_d: 1}}\nenv_options.a-b.c-d: 2\nenv_options.e-f: 3")
    assert dict(cfg.env_options) == {"a-b": {"c_d": 2}, "e_f": 3}


def test_what_is_written_reads_back_the_same():
    rng = random.Random(0)
    atoms = [*OPTIONS, *MILLION, *UNCLEAR["env_options.x"], "", " ", "(a", "b)", "\u201ca\u201d"]
    atoms += ["a\nb", "<<", "no\n", 0, 1, 200, 1.0, 1.024, 1e-7, 1e22, float("inf"), True, None]

    def draw(depth):
        if not depth or rng.random() < 0.4:
            return rng.choice(atoms)
        entries = [draw(depth - 1) for _ in range(rng.randrange(4))]
        return entries if rng.random() < 0.5 else {str(rng.choice(atoms)): x for x in entries}

    for _ in range(50):
        cfg = purerl.PPOConfig(env=BASE["env"], env_options={x: draw(3) for x in "xyn"})
        assert config_from(settings_in(parse_yaml(config_as_yaml(cfg), "file"))) == cfg


def test_a_stored_config_with_bare_text_keeps_it():
    with pytest.warns(UserWarning, match="Line 5 .* keeps as text"):
        cfg = from_file(
            "format: 1\nenv_options:\n  a: no\n  b: 1,000\n  c: [(x, y), yes, false, 2]"
        )
    assert dict(cfg.env_options) == {"a": "no", "b": "1,000", "c": ["(x", "y)", "yes", False, 2]}
    with pytest.raises(ValueError, match=r"500\.000"):
        from_file("format: 1\ntotal_timesteps: 500.000")


def test_an_edit_to_a_written_config_means_what_it_does_in_any_file():
    text = config_as_yaml(purerl.PPOConfig(env=BASE["env"], env_options={"wind": True}))
    with warnings.catch_warnings(action="error"):
        settings = settings_in(parse_yaml(text.replace("wind: true", "wind: no"), "file"))
    assert settings["env_options"] == {"wind": False}


@pytest.mark.parametrize("line", ["gravity: off", "gravity: '3.7'", "max_steps_in_episode: 1.500"])
def test_an_option_of_the_wrong_type_is_named(line):
    cfg = from_file(f"env_options.{line}")
    with pytest.raises(ValueError, match=f"option {line.partition(':')[0]} is .*; use"):
        purerl.make_env(cfg.env, **cfg.env_options)
