"""Config files: YAML with an `algorithm` or a `preset`, and then any of its fields."""

import contextlib
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any

from purerl.core import checks
from purerl.core.config import Config
from purerl.core.paths import PathLike, as_path
from purerl.experiment.algorithms import ALGORITHMS, find_algorithm
from purerl.experiment.fields import make_config
from purerl.experiment.formats import FORMAT, check_format, upgraded_config
from purerl.experiment.plain_values import config_as_plain, python_fields
from purerl.experiment.spellings import as_meant, needs_quotes
from purerl.experiment.yaml_text import format_yaml, parse_yaml, read_yaml

_PRESETS = resources.files("purerl.experiment") / "presets"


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
