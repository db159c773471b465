"""Configs from what people write: YAML files with an `algorithm` or a `preset`, flags and grids."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any

from purerl.core import checks
from purerl.core.config import Config
from purerl.core.files import PathLike, as_path
from purerl.core.schedules import OPTIONS
from purerl.envs.registry import env_of
from purerl.envs.wrapping import with_options
from purerl.experiment.configs.algorithms import ALGORITHMS, find_algorithm
from purerl.experiment.configs.as_data import (
    SCHEDULES,
    as_plain,
    config_as_plain,
    python_fields,
    with_arrays,
)
from purerl.experiment.configs.spellings import as_meant, needs_quotes
from purerl.experiment.configs.yaml_text import format_yaml, parse_yaml, read_yaml
from purerl.experiment.formats import FORMAT, check_format, upgraded_config
from purerl.training.scheduled_agent import fresh_state

_PRESETS = resources.files("purerl.experiment.configs") / "presets"


def load_config(source: PathLike | Mapping[str, Any]) -> Config:
    """The config in a YAML file of at most 1 MB, or in a mapping with the same keys.

    `algorithm` names one, such as "ppo", or `preset` names a preset to start from. The other keys
    are fields. A key with dots, such as "env_options.gravity", sets an entry within a field.
    """
    if isinstance(source, Mapping):
        return config_from(settings_in(source))
    path = as_path("source", source)
    content = read_yaml(path)
    with naming(path):
        return config_from(settings_in(content))


def preset(name: str) -> Config:
    """A tuned config, such as "ppo-cartpole". `purerl list` shows them all."""
    return config_from({"preset": name})


def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _PRESETS.iterdir())


def config_as_yaml(cfg: Config) -> str:
    return format_yaml({"format": FORMAT} | config_as_plain(cfg), needs_quotes)


def settings_in(content: Any) -> dict[str, Any]:
    """A file's content by name. Fields may be spelt as flags are, with hyphens."""
    if not isinstance(content, Mapping) or not content:
        raise ValueError("it holds no settings; write a line for each, such as `algorithm: ppo`.")
    settings = {}
    for key, value in content.items():
        if (name := field_name(key)) in settings:
            raise ValueError(f"{name} is given twice, once as {key!r}; keep one.")
        settings[name] = _grid(value) if name == "grid" else as_meant(name, value)
    check_format("the config", version := settings.pop("format", FORMAT))
    return upgraded_config(settings, version)


def field_name(key: Any) -> str:
    """Fields and options are Python names. The keys within an option are data, and stay as is."""
    field, *path = str(key).strip().split(".", 2)
    entry = [part.replace("-", "_") for part in path[:1]]
    return ".".join([field.lower().replace("-", "_"), *entry, *path[1:]])


def config_from(settings: Mapping[str, Any]) -> Config:
    if names := python_fields(settings):
        raise ValueError(
            f"{', '.join(names)} held Python objects, which a file cannot restore; "
            "make this config in Python."
        )
    fields = dict(settings)
    if "preset" in fields:
        name = fields.pop("preset")
        base = _preset_settings(name)
        fields = base | fields
        if find_algorithm(fields["algorithm"]) is not find_algorithm(base["algorithm"]):
            raise ValueError(
                f"algorithm is {fields['algorithm']!r}, and preset {name!r} is for "
                f"{base['algorithm']}; keep one of the two."
            )
    if "algorithm" not in fields:
        raise ValueError(f"algorithm is missing; add it, as one of {', '.join(ALGORITHMS)}.")
    return make_config(find_algorithm(fields.pop("algorithm")), fields)


@contextlib.contextmanager
def naming(source: object) -> Iterator[None]:
    """Says which file a wrong setting is in."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{source}: {error}") from None


def _grid(grid: Any) -> Any:
    if not isinstance(grid, Mapping):
        return as_meant("grid", grid)
    return {str(key): as_meant(field_name(key), values) for key, values in grid.items()}


def _preset_settings(name: Any) -> dict[str, Any]:
    spelt = str(name).strip().lower().replace("_", "-")
    if spelt not in preset_names():
        raise ValueError(f"There is no preset {name!r}. {checks.suggest(name, preset_names())}")
    settings = settings_in(parse_yaml((_PRESETS / f"{spelt}.yaml").read_bytes(), spelt))
    return (_preset_settings(settings.pop("preset")) if "preset" in settings else {}) | settings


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
        path, value = cfg._path(field, path), fields.get(field, getattr(cfg, field))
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
    if where[0] == "env_options" and isinstance(tree, list | tuple):
        return with_options(tree, {".".join(path): value})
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
    fields |= {name: with_arrays(fields[name]) for name in fields.keys() & {"mirror"}}
    if isinstance(schedules := fields.get("schedules"), Mapping):
        if isinstance(nested := schedules.get("env_options"), Mapping):
            schedules = {name: x for name, x in schedules.items() if name != "env_options"}
            schedules |= {OPTIONS + name: x for name, x in nested.items()}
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
    for argument in dataclasses.fields(schedule):
        if argument.default is dataclasses.MISSING and argument.name not in arguments:
            raise ValueError(f"{name} is of the kind {kind}; give its {argument.name}.")
    return schedule(**arguments)
