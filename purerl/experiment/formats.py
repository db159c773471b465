"""The version of all that purerl stores, and reading earlier ones as the present one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

FORMAT = 2

Name = tuple[str, ...]

# A field, the value that a program gives it, and what that meant in a run of format 1.
_MEANINGS_IN_1 = (
    ("image_layout", None, "hwc"),
    ("action_noise", None, 0.0),
    ("imitation_reward", None, "positive"),
    ("initial_temperature", 1.0, None),
)
# The arrays of a run that format 1 lacks, by the last part of their names. They start at zero.
_NEW_IN_2 = "largest_rewards", "is_warm", "nudge"


def check_format(source: object, found: Any) -> None:
    if found not in range(1, FORMAT + 1):
        raise ValueError(
            f"The format of {source} is {found!r}, and this release reads formats 1 to {FORMAT}; "
            "upgrade purerl."
        )


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """A manifest or a header, with its config in the present format's terms."""
    if "config" not in stored:
        return stored
    return stored | {"config": upgraded_config(stored["config"], stored.get("format"))}


def upgraded_config(config: dict[str, Any], version: Any) -> dict[str, Any]:
    if version != 1:
        return config
    config = dict(config)
    config.setdefault("image_layout", "hwc" if config.get("conv_layers") else None)
    if config.get("initial_temperature") == 1:
        config["initial_temperature"] = None
    return config


def settings_of_format_1(given: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """What to change in a config, for it to mean what it did when it began such a run."""
    return {
        name: meant
        for name, value, meant in _MEANINGS_IN_1
        if name in given and name in stored and (given[name], stored[name]) == (value, meant)
    }


def upgraded_run(
    arrays: dict[Name, np.ndarray], wanted: Mapping[Name, Any]
) -> dict[Name, np.ndarray]:
    """The arrays of a `resume` item of format 1, given the shapes that the run needs now."""
    new = {name: np.zeros(x.shape, x.dtype) for name, x in wanted.items() if name not in arrays}
    arrays = dict(arrays)
    for name, zeros in new.items():
        if name[:2] == ("history", "metrics"):
            arrays[name] = zeros + np.float32(np.nan)
        elif name[:3] == ("best", "waiting", "score"):
            arrays[name] = zeros - np.float32(np.inf)
        elif name[:2] == ("best", "waiting"):
            arrays[name] = arrays.get(("best", *name[2:]), zeros)
        elif name[:2] == ("paused", "tally") or name[-1] in _NEW_IN_2:
            arrays[name] = zeros
    if ("history", "metrics", "env/final/completed") in new:
        # Driving now has a score of its own, with which a return does not compare.
        arrays["best", "score"] = arrays["best", "waiting", "score"]
    for name in arrays.keys() & wanted.keys():
        if arrays[name].dtype.kind in "iu" and wanted[name].dtype.kind == "f":  # Wide integers.
            arrays[name] = arrays[name].astype(wanted[name].dtype)
    return arrays
