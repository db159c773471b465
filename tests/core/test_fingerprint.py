import argparse
import collections
import functools
import subprocess
import sys
import types

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import purerl
from purerl.core.fingerprint import file_stamps, fingerprint
from tests.probes import Constant

SCALE = 1.0
LOG = []


def scaled(x):
    return SCALE * x


def adding(amount):
    return lambda x: x + amount


class Head(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.width)(x)


class Slotted:
    __slots__ = ("size",)

    def __init__(self, size):
        self.size = size


class Tossing(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prize):
        self._table, self.history, self.visits = np.array([0, prize]), [], np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.side, {}

    def step(self, action):
        self.history.append(action)
        self.visits[self.side] += 1
        return self.side, self._table[action], True, False, {}


class Priced(Constant):
    """JAX's `add` changes nothing, and `step` only converts what the constructor was given."""

    def __init__(self, price, tax=0):
        self.prices, self.tax = jnp.full(2, price), tax

    def step(self, key, time, action):
        self.tax = float(self.tax)
        return time, purerl.TimeStep(self.observe(time), self.prices.at[action].add(1)[0], False)


class Noting(Constant):
    calls = 0

    def observe(self, time):
        self.calls += 1
        LOG.append(self.calls)
        return jnp.zeros(1)

    def reset(self, key):
        return 0, self.observe(0)


class Levelled(Tossing):
    def __init__(self, level=0):
        super().__init__(1)
        self.level, self.player = level, types.SimpleNamespace(x=0)

    def paying(self, pay):
        self.pay = pay
        return self

    def step(self, action):
        self.level += 1
        self.player.x += 1
        return super().step(action)


def in_a_submodule(value):
    package, constants = types.ModuleType("lab"), types.ModuleType("lab.constants")
    package.__file__ = constants.__file__ = __file__
    package.constants, constants.VALUE = constants, value
    return lambda: package.constants.VALUE


def with_arguments(**values):
    arguments = argparse.Namespace(**values)
    return lambda x: max(x, arguments.floor)


def halving(value):
    settings = {"whole": value}

    def half():
        settings["half"] = settings["whole"] / 2
        return settings["half"]

    return half


class Halving(Constant):
    def __init__(self, value):
        self.settings = {"whole": value}

    def reset(self, key):
        self.settings["half"] = self.settings["whole"] / 2


def through_a_class(value):
    physics = type("Physics", (), {"G": value, "pull": classmethod(lambda cls: cls.G)})
    return lambda: (physics.pull,)


MAKERS = {
    "read and written": halving,
    "attribute read and written": Halving,
    "class method": through_a_class,
    "updated by JAX": Priced,
    "converted": lambda x: Priced(1, tax=x),
    "submodule": in_a_submodule,
    "parsed argument": lambda x: with_arguments(floor=x),
    "deque": lambda x: collections.deque([x]),
    "bound to a dict": lambda x: {"a": x}.get,
    "curriculum": Levelled,
    "setter": lambda x: Levelled().paying(x),
    "table": lambda x: gymnasium.make("FrozenLake-v1", is_slippery=x == 3),
    "vector": lambda x: gymnasium.make_vec("Pendulum-v1", 2, g=x),
    "attribute": lambda x: Constant(reward=x),
    "wrapped": lambda x: purerl.Wrapper(Constant(reward=x)),
    "gymnax": lambda x: purerl.make_env("gymnax/Pendulum-v1", max_steps_in_episode=x),
    "array": lambda x: np.pad([x], 5_000),  # Its repr shows only the ends.
    "key": jax.random.key,
    "closure": adding,
    "jitted": lambda x: jax.jit(adding(x)),
    "code": lambda x: eval(f"lambda y: y * {x}"),
    "class": lambda x: type("Mine", (), {"gain": x})(),
    "partial": lambda x: functools.partial(optax.adam, eps=x),
    "library closure": lambda x: optax.linear_schedule(1.0, 0.0, x),
    "module": lambda x: nn.Sequential([Head(x), nn.relu]),
    "slots": Slotted,
    "set": lambda x: {"a", "b", x},
    "simulator": Tossing,
    "wrapped simulator": lambda x: gymnasium.make("Pendulum-v1", g=x),
    "time limit": lambda x: gymnasium.make("CartPole-v1", max_episode_steps=x),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_values_that_are_made_alike_agree_and_others_do_not(kind):
    first, again, other = (fingerprint(MAKERS[kind](x)) for x in (3, 3, 4))
    assert first == again != other


def test_another_process_agrees():
    code = f"from {__name__} import *; print(fingerprint([make(3) for make in MAKERS.values()]))"
    theirs = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert theirs.strip() == fingerprint([make(3) for make in MAKERS.values()])


def test_a_global_that_the_code_reads_counts(monkeypatch):
    before = fingerprint(scaled)
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert fingerprint(scaled) != before


def test_what_is_only_noted_or_never_read_does_not_count():
    before = fingerprint(env := Noting())
    env.reset(None)
    assert fingerprint(env) == before
    assert len({fingerprint(with_arguments(floor=0, resume=x)) for x in (False, True)}) == 1


def test_a_file_that_an_attribute_names_gets_a_new_program(tmp_path):
    (file := tmp_path / "pay.txt").write_text("1")
    before = jax.tree.structure(cfg := purerl.PPOConfig(env=Constant(reward=file)))
    assert jax.tree.structure(cfg) == before
    file.write_text("22")
    assert jax.tree.structure(cfg) != before


@pytest.mark.parametrize(
    "kind", ["simulator", "wrapped simulator", "time limit", "curriculum", "table", "vector"]
)
def test_stepping_a_simulator_changes_nothing(kind):
    before = fingerprint(env := MAKERS[kind](3))
    env.reset(seed=0)
    env.step(env.action_space.sample())
    assert fingerprint(env) == before


def test_using_a_module_changes_nothing_and_cycles_end():
    before = fingerprint(module := Head(2))
    module.init(jax.random.key(0), jnp.ones(1))
    assert fingerprint(module) == before
    loop = []
    loop.append(loop)
    assert fingerprint(loop) != fingerprint([[]])
    assert jax.tree.structure(purerl.PPOConfig(env=Constant(reward=loop)))


def test_files_are_noticed_by_name_and_by_folder(tmp_path):
    (file := tmp_path / "a.csv").write_text("1")
    named = {"file": [str(file)], "other": "spring"}, tmp_path
    before = list(map(file_stamps, named))
    file.write_text("22")
    assert all(file_stamps(x) != old for x, old in zip(named, before, strict=True))


def test_a_function_may_name_the_stand_in_for_a_missing_package():
    class Missing:
        def __getattribute__(self, name):
            if name == "__class__":
                return type(None)
            raise ModuleNotFoundError("No module named 'shapely'")

    def scaling(factor, shapely):
        return lambda x: shapely.area(x) if x is None else factor * x

    missing = Missing()
    assert fingerprint(scaling(1, missing)) == fingerprint(scaling(1, missing))
    assert fingerprint(scaling(1, missing)) != fingerprint(scaling(2, missing))


def test_a_package_in_the_users_site_folder_is_a_library(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path))
    program = """
import pathlib, site, sys
from purerl.core.fingerprint import fingerprint
(folder := pathlib.Path(site.getusersitepackages())).mkdir(parents=True)
(folder / "installed.py").write_text("calls = 0\\ndef count(): return calls")
sys.path.append(str(folder))
import installed
before, installed.calls = fingerprint(installed.count), 1
assert fingerprint(installed.count) == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
