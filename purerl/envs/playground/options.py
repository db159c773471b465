"""`env_options` as changes to the config of a Playground task."""

from collections.abc import Mapping
from typing import Any

from purerl.core import checks
from purerl.core.suite_options import check_options
from purerl.envs.playground.randomization import OPTION


def configured(env_name: str, config: Any, options: Mapping[str, Any]) -> Any:
    """`config`, changed. A field within a field is named with dots, or given in a dict."""
    defaults, changes = _dotted(config.to_dict()), _dotted(options)
    changes.pop(OPTION, None)
    check_options(env_name, changes, defaults | {OPTION: None})
    if changes.get("impl", "jax") != "jax":
        raise ValueError(
            f"{env_name}'s option impl is {changes['impl']!r}, whose environments share one "
            "state; use 'jax'."
        )
    if changes.get("vision"):
        raise ValueError(f"{env_name}'s option vision is True, which needs Warp; leave it out.")
    for name, value in changes.items():
        changes[name] = _checked(f"{env_name}'s option {name}", name, value, defaults[name])
    with config.ignore_type():  # Or it would refuse a tracer for a float.
        config.update_from_flattened_dict(changes | ({"impl": "jax"} if "impl" in config else {}))
    if config.ctrl_dt < config.sim_dt:
        raise ValueError(
            f"{env_name}'s ctrl_dt is {config.ctrl_dt}, less than its sim_dt of {config.sim_dt}; "
            "make it a multiple of that."
        )
    return config


def _checked(label: str, name: str, value: Any, default: Any) -> Any:
    if name in ("episode_length", "action_repeat"):
        return checks.count(label, value)
    if name in ("ctrl_dt", "sim_dt"):
        return checks.positive(label, checks.concrete(label, value))
    if isinstance(default, list | tuple) and not (
        isinstance(value, list | tuple) or (checks.is_array(value) and value.ndim)
    ):
        raise ValueError(f"{label} is {value!r}; use a sequence, such as {default!r}.")
    return value


def _dotted(fields: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        path = f"{prefix}{name}"
        flat |= _dotted(value, f"{path}.") if isinstance(value, Mapping) else {path: value}
    return flat
