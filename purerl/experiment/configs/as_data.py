"""A config's values as plain data, which JSON and YAML can hold, and back.

A value that only Python can give, such as a network, is stored as a description to read and a
fingerprint to compare. Neither is ever evaluated.
"""

import collections
import dataclasses
import enum
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.config import Config, check_obs_groups
from purerl.core.env import EnvSpec, Team
from purerl.core.fingerprint import fingerprint
from purerl.core.rollout import FEATURES
from purerl.core.schedules import CosineSchedule, LinearSchedule, MetricSchedule
from purerl.core.spaces import Box, Discrete, MultiDiscrete
from purerl.envs.wrapping import unfolded
from purerl.experiment.configs.algorithms import algorithm_name, is_built_in
from purerl.fast.keys import is_key

SCHEDULES = {"linear": LinearSchedule, "cosine": CosineSchedule, "metric": MetricSchedule}
_ARRAY, _PYTHON, _FINGERPRINT = "$array", "$python", "fingerprint"


def config_as_plain(cfg: Config) -> dict[str, Any]:
    fields = {field.name: getattr(cfg, field.name) for field in dataclasses.fields(cfg)}
    fields["env"], fields["env_options"] = unfolded(cfg.env, cfg.env_options)
    return {"algorithm": algorithm_as_plain(cfg)} | as_plain(fields)


def algorithm_as_plain(cfg: Config, like: Any = None) -> Any:
    """`like` is a stored one to compare with, which may be from before the class had a name."""
    name = None if _is_python(like) and not is_built_in(type(cfg)) else algorithm_name(cfg)
    return name or python_value(type(cfg).__name__, fingerprint(type(cfg)))


def defaults_as_plain(cfg: Config | type[Config]) -> dict[str, Any]:
    """What a field was in a folder that is older than the field."""

    def default(field: dataclasses.Field[Any]) -> Any:
        factory = field.default_factory
        return field.default if factory is dataclasses.MISSING else factory()

    return {field.name: as_plain(default(field)) for field in dataclasses.fields(cfg)}


def as_plain(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: as_plain(value[key]) for key in value}
    if type(value) in (list, tuple):
        return [as_plain(entry) for entry in value]
    if checks.is_array(value) and not is_key(value) and value.dtype.kind in "biuf":
        return {_ARRAY: np.asarray(value).tolist(), "dtype": value.dtype.name}
    for kind, schedule in SCHEDULES.items():
        if type(value) is schedule:
            return {"kind": kind, **vars(value)}
    if checks.is_nnx_module(value):  # Its repr is long, and has colours in a terminal.
        return python_value(f"{type(value).__name__}(...)", fingerprint(value))
    return python_value(checks.without_addresses(" ".join(repr(value).split())), fingerprint(value))


def python_value(description: str, digest: str) -> dict[str, str]:
    return {_PYTHON: description, _FINGERPRINT: digest}


def with_arrays(value: Any) -> Any:
    """Undoes `as_plain` for arrays."""
    if isinstance(value, Mapping) and _ARRAY in value:
        return np.array(value[_ARRAY], jnp.dtype(value.get("dtype", "float32")))
    if isinstance(value, Mapping):
        return {key: with_arrays(value[key]) for key in value}
    return [with_arrays(entry) for entry in value] if isinstance(value, list) else value


def python_fields(plain: Mapping[str, Any]) -> list[str]:
    """The fields that cannot be made again from their plain form."""
    return [name for name, value in plain.items() if _needs_python(value)]


def _needs_python(value: Any) -> bool:
    if isinstance(value, Mapping):
        return _PYTHON in value or any(map(_needs_python, value.values()))
    return isinstance(value, list) and any(map(_needs_python, value))


def describe(plain: Any) -> str:
    """A plain value in a line, for tables and messages."""
    if not isinstance(plain, dict):
        return f"[{', '.join(map(describe, plain))}]" if isinstance(plain, list) else str(plain)
    if _PYTHON in plain or _ARRAY in plain:
        return str(plain.get(_PYTHON, plain.get(_ARRAY)))
    return "{" + ", ".join(f"{key}: {describe(plain[key])}" for key in sorted(plain)) + "}"


def fingerprint_in(plain: Any) -> str:
    """One for all the Python objects in it. It is empty if there are none."""
    if _is_python(plain):
        return plain.get(_FINGERPRINT, "")
    if isinstance(plain, dict) and _ARRAY not in plain:
        plain = [plain[key] for key in sorted(plain)]
    found = [x for x in map(fingerprint_in, plain) if x] if isinstance(plain, list) else []
    return fingerprint(found) if len(found) > 1 else "".join(found)


def told_apart(plains: Sequence[Any]) -> list[str]:
    """Their descriptions, with the start of a fingerprint where different objects share one."""
    described = [(describe(plain), fingerprint_in(plain)) for plain in plains]
    objects = collections.Counter(text for text, digest in set(described) if digest)
    return [f"{text} #{x[:8]}" if x and objects[text] > 1 else text for text, x in described]


class Likeness(enum.IntEnum):
    """How two plain values compare. Of several entries, the highest holds for the whole."""

    SAME = enum.auto()
    OTHER_FINGERPRINT = enum.auto()
    OTHER_OBJECT = enum.auto()
    OTHER_VALUE = enum.auto()


def likeness(old: Any, new: Any) -> Likeness:
    """An object that was stored with no fingerprint compares by its description."""
    old, new = (x.get(_ARRAY, x) if isinstance(x, dict) else x for x in (old, new))
    if _is_python(old) and _is_python(new):
        if _without_modules(old[_PYTHON]) != _without_modules(new[_PYTHON]):
            return Likeness.OTHER_OBJECT
        digests = {x[_FINGERPRINT] for x in (old, new) if _FINGERPRINT in x}
        return Likeness.OTHER_FINGERPRINT if len(digests) > 1 else Likeness.SAME
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        return max((likeness(old[key], new[key]) for key in old), default=Likeness.SAME)
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return max(map(likeness, old, new), default=Likeness.SAME)
    are_nan = old != old and new != new
    return Likeness.SAME if old == new or are_nan else Likeness.OTHER_VALUE


class Change(NamedTuple):
    name: str
    kind: Likeness
    text: str


def changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[Change]:
    """In the fields that both have, or only in the algorithm if that is another."""
    found = []
    for name in (name for name in before if name in now):
        if (kind := likeness(before[name], now[name])) is Likeness.SAME:
            continue
        old, new = describe(before[name]), describe(now[name])
        if kind is Likeness.OTHER_FINGERPRINT:
            text = f"{name} is still {new}, with other code or contents"
        else:
            old, new = (old, new) if old != new else (repr(before[name]), repr(now[name]))
            text = f"{name} was {old} and is now {new}"
        found.append(Change(name, kind, text))
    return [x for x in found if x[:2] == ("algorithm", Likeness.OTHER_VALUE)] or found


def listed(found: Sequence[Change]) -> str:
    return "; ".join(change.text for change in found)


def _without_modules(description: str) -> str:
    """A class of ours is the same in whichever module a release keeps it."""
    return re.sub(r"<purerl\.(\w+\.)+", "<", description)


def _is_python(plain: Any) -> bool:
    return isinstance(plain, Mapping) and _PYTHON in plain


def spec_as_plain(spec: EnvSpec) -> dict[str, Any]:
    """Of the extras it keeps those that are one array, and the features."""
    return {
        "observation_space": _space_as_plain(spec.observation_space),
        "action_space": _space_as_plain(spec.action_space),
        "extras": {
            name: {"shape": list(x.shape), "dtype": x.dtype.name}
            for name, x in spec.extras.items()
            if isinstance(x, jax.ShapeDtypeStruct) and not is_key(x)
        },
        "features": _features_as_plain(spec.extras.get(FEATURES)),
        "has_duration": spec.has_duration,
        "obs_groups": dict(spec.obs_groups),
    } | ({"team": as_plain(dataclasses.asdict(spec.team))} if spec.team else {})


def spec_from(plain: Mapping[str, Any]) -> EnvSpec:
    extras = {
        name: jax.ShapeDtypeStruct(tuple(x["shape"]), jnp.dtype(x["dtype"]))
        for name, x in plain["extras"].items()
    }
    if features := plain.get("features"):
        layout = _space_from(features)
        extras[FEATURES] = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), layout)
    spaces = _space_from(plain["observation_space"]), _space_from(plain["action_space"])
    groups = check_obs_groups("obs_groups", plain.get("obs_groups", {}))
    if team := plain.get("team"):
        team = Team(team["names"], shared_reward=team["shared_reward"])
    return EnvSpec(*spaces, extras, plain["has_duration"], dict(groups), team=team)


def _features_as_plain(features: Any) -> dict[str, Any] | None:
    if not isinstance(features, dict):
        return None
    return _space_as_plain(jax.tree.map(lambda x: Box(0, 0, x.shape, x.dtype), features))


def _space_as_plain(space: Any) -> dict[str, Any]:
    if isinstance(space, Discrete | MultiDiscrete):
        sizes: dict[str, Any]
        if isinstance(space, Discrete):
            sizes = {"kind": "discrete", "n": space.n}
        else:
            sizes = {"kind": "multi_discrete", "nvec": np.asarray(space.nvec).tolist()}
        return sizes | {"start": np.asarray(space.start).tolist(), "dtype": space.dtype.name}
    if isinstance(space, tuple):
        return {"kind": "tuple", "spaces": list(map(_space_as_plain, space))}
    if isinstance(space, Box):
        bounds = {"low": _bound_as_plain(space.low), "high": _bound_as_plain(space.high)}
        return {"kind": "box", **bounds, "shape": list(space.shape), "dtype": space.dtype.name}
    return {"kind": "dict", "spaces": {name: _space_as_plain(space[name]) for name in space}}


def _bound_as_plain(bound: np.ndarray) -> Any:
    """As text, since JSON has no infinity."""
    return (bound.flat[0] if np.all(bound == bound.flat[0]) else bound).astype(str).tolist()


def _space_from(plain: Mapping[str, Any]) -> Any:
    start, dtype = plain.get("start", 0), plain.get("dtype", "int32")  # Format 1 has neither.
    match plain["kind"]:
        case "discrete":
            return Discrete(plain["n"], start, dtype)
        case "multi_discrete":
            return MultiDiscrete(plain["nvec"], start, dtype)
        case "tuple":
            return tuple(map(_space_from, plain["spaces"]))
        case "box":
            low, high = (np.array(plain[side], np.float64) for side in ("low", "high"))
            return Box(low, high, plain["shape"], jnp.dtype(dtype))
    return {name: _space_from(space) for name, space in plain["spaces"].items()}
