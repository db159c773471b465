"""Setting a config's fields from what people write in files, in flags and in grids."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from purerl.core import checks
from purerl.core.config import Config
from purerl.envs.registry import env_of
from purerl.experiment.algorithms import ALGORITHMS
from purerl.experiment.plain_values import SCHEDULES, as_plain, with_arrays
from purerl.experiment.spellings import as_meant
from purerl.training.agents import fresh_state


def make_config(algorithm: type[Config], written: Mapping[str, Any]) -> Config:
    """A name with dots, such as "env_options.gravity", sets an entry within a field."""
    whole = {name: value for name, value in written.items() if "." not in name}
    for name in whole:
        _check_field(algorithm, name)
    if "env" not in whole:
        raise ValueError("env is missing; name an environment, such as gymnax/CartPole-v1.")
    cfg = algorithm(**_as_fields(algorithm, whole))
    nested = {name: value for name, value in written.items() if name not in whole}
    return changed(cfg, nested) if nested else cfg


def changed(cfg: Config, changes: Mapping[str, Any]) -> Config:
    """`cfg.replace`, for names and values as `make_config` takes them."""
    fields: dict[str, Any] = {}
    for name in sorted(changes, key=lambda name: name.count(".")):
        field, *path = name.split(".")
        _check_field(type(cfg), field)
        value = fields.get(field, getattr(cfg, field))
        if path and field in ("learning_rate", "optimizer") and not isinstance(value, Mapping):
            value = dict.fromkeys(_roles(cfg), value)
        fields[field] = _with_entry(value, [field], path, changes[name])
    return cfg.replace(**_as_fields(type(cfg), fields))


def _check_field(algorithm: type[Config], name: str) -> None:
    if name not in (names := [field.name for field in dataclasses.fields(algorithm)]):
        owners = [owner for owner, cls in ALGORITHMS.items() if name in cls.__dataclass_fields__]
        advice = f"It belongs to {', '.join(owners)}." if owners else checks.suggest(name, names)
        raise ValueError(f"{algorithm.__name__} has no field {name!r}. {advice}")


def _roles(cfg: Config) -> list[str]:
    spec = env_of(cfg).spec
    return list(fresh_state.eval_shape(spec, cfg).opt_state)


def _with_entry(tree: Any, where: list[str], path: list[str], value: Any) -> Any:
    if not path:
        return value
    if where[0] == "schedules" and len(where) == 2:
        tree = {"kind": tree} if isinstance(tree, str) else as_plain(tree or {"kind": "linear"})
    if not isinstance(tree, Mapping):
        name = ".".join(where)
        raise ValueError(f"{name} has no entry {path[0]!r}, as it is not a dict; set {name} whole.")
    key = path[0]
    if key not in tree:  # Hyphens may stand for the underscores of an entry that is there.
        key = next((x for x in tree if str(x).replace("-", "_") == key.replace("-", "_")), key)
    return {**tree, key: _with_entry(tree.get(key, {}), [*where, key], path[1:], value)}


def _as_fields(algorithm: type[Config], written: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {field.name: field.default for field in dataclasses.fields(algorithm)}
    defaults["critic_hidden_sizes"] = ()  # Its default does not show that it is a sequence.
    fields = {
        name: _value(as_meant(name, x, algorithm), defaults[name]) for name, x in written.items()
    }
    for name in fields.keys() & {"env_options", "networks", "obs_groups", "schedules"}:
        fields[name] = {} if fields[name] is None else with_arrays(fields[name])
    fields |= {name: with_arrays(fields[name]) for name in fields.keys() & algorithm._arrays}
    if isinstance(schedules := fields.get("schedules"), Mapping):
        fields["schedules"] = {
            name: _schedule(name, schedule)
            for name, schedule in schedules.items()
            if str(schedule).lower() != "none"
        }
    return fields


def _value(value: Any, default: Any) -> Any:
    if isinstance(default, tuple) and type(value) in (int, float):
        return (value,)
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.lower() == "none":
        return None
    return text.lower() if isinstance(default, str) else text


def _schedule(field: str, written: Any) -> Any:
    if isinstance(written, str):
        written = {"kind": written}
    if not isinstance(written, Mapping):
        return written
    name, arguments = f"schedules.{field}", dict(written)
    kind = arguments.pop("kind", None)
    if (schedule := SCHEDULES.get(str(kind).lower())) is None:
        raise ValueError(f"{name}.kind is {kind!r}. {checks.suggest(kind, SCHEDULES)}")
    known = [argument.name for argument in dataclasses.fields(schedule)]
    for key in arguments:
        if key not in known:
            raise ValueError(f"{name} has no entry {key!r}. {checks.suggest(key, known)}")
    return schedule(**arguments)
