import json
import resource
import signal

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.experiment import disk
from purerl.experiment.configs.as_data import spec_as_plain, spec_from
from purerl.experiment.runs.array_files import DamagedError, read_item, write_item

TREE = {
    "a.b": np.float32([1, 2]),
    "a": {"b": np.float32([3, 4]), "": (np.int64([2**40]), None, np.array([True]))},
    "empty": np.zeros((2, 0), np.float32),
    "half": jnp.ones(2, jnp.bfloat16),
    "key": jax.random.split(jax.random.key(3)),
}


@pytest.fixture
def item(tmp_path):
    write_item(tmp_path / "item", {}, TREE)
    return tmp_path / "item"


def test_awkward_trees_round_trip_in_a_relative_folder(item, monkeypatch):
    monkeypatch.chdir(item.parent)
    restored = read_item(item.relative_to(item.parent)).fill(TREE, "")
    chex.assert_trees_all_equal(restored, TREE)
    assert [x.dtype for x in jax.tree.leaves(restored)] == [x.dtype for x in jax.tree.leaves(TREE)]


def test_a_path_that_looks_like_a_pattern(tmp_path):
    write_item(path := tmp_path / "h=[64, 64]\\*" / "item", {}, TREE)
    chex.assert_trees_all_equal(read_item(path).fill(TREE, ""), TREE)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (TREE | {"half": np.ones(2, np.float32)}, r"half is bfloat16\[2\].*float32\[2\]"),
        (TREE | {"new": np.ones(1)}, "new is absent"),
        (TREE | {"half": None}, "it must be absent"),
    ],
)
def test_nothing_is_cast_invented_or_dropped(item, template, message):
    with pytest.raises(ValueError, match=message):
        read_item(item).fill(template, "")


def test_a_flipped_byte_or_a_cut_in_any_file_is_named(item):
    for path in [path for path in item.rglob("*") if path.is_file() and path.stat().st_size]:
        sound = path.read_bytes()
        flipped = bytearray(sound)
        flipped[len(sound) // 2] ^= 0x80
        for content in (flipped, sound[: len(sound) // 2]):
            path.write_bytes(content)
            with pytest.raises(DamagedError, match=str(path)):
                read_item(item)
        path.write_bytes(sound)


def test_a_newer_format_is_not_taken_for_damage(tmp_path):
    write_item(tmp_path / "item", {"format": 3}, TREE)
    with pytest.raises(ValueError, match="upgrade purerl") as raised:
        read_item(tmp_path / "item")
    assert raised.type is ValueError


def test_a_write_that_the_system_refuses_names_the_path_and_leaves_nothing(tmp_path, caplog):
    noise = {"x": np.random.default_rng(0).random(2_000_000)}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, limits[1]))
    try:
        with (
            pytest.raises(OSError, match=f"{tmp_path / 'item'}: File too large"),
            disk.atomically(tmp_path / "item") as partial,
        ):
            write_item(partial, {}, noise)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not list(tmp_path.iterdir())
    assert not [record for record in caplog.records if record.exc_info]


def test_spaces_round_trip_through_strict_json():
    observations = {
        "image": purerl.Box(0, 255, (4, 4), np.uint8),
        "rest": {"x": purerl.Box([-np.inf, 0.1], np.inf), "n": purerl.MultiDiscrete((2, 3))},
    }
    extras = {"speed": jax.ShapeDtypeStruct((), np.float32)}
    spec = purerl.EnvSpec(observations, purerl.Discrete(3), extras, has_duration=True)
    assert spec_from(json.loads(json.dumps(spec_as_plain(spec), allow_nan=False))) == spec
