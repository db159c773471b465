"""The fields of a config that decide what a policy makes of its parameters."""

import dataclasses
from typing import Any

from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.experiment.algorithms import ALGORITHMS, is_built_in
from purerl.experiment.plain_values import (
    Change,
    Likeness,
    algorithm_as_plain,
    as_plain,
    changes,
    defaults_as_plain,
)

# Those that show in the parameters' shapes, such as hidden_sizes, are caught by the shapes.
_COMPUTING = (
    "activation",
    "conv_layers",
    "obs_groups",
    "networks",
    "normalize_obs",
    "recurrent",
    "dueling",
    "critic_head",
    "min_value",
    "max_value",
    "squash_mean",
    "fixed_deviation",
    "spectral_norm",
)
_MAYBE_COMPUTING = "compute_dtype", "image_layout"  # Two layouts may name the same axes.
_BUILT_IN = {
    field.name
    for cls in filter(is_built_in, ALGORITHMS.values())
    for field in dataclasses.fields(cls)
}


def policy_changes(saved: dict[str, Any], cfg: Config, spec: EnvSpec) -> list[Change]:
    """The fields of a user's own class count too, since nothing says what they do."""
    own = [field.name for field in dataclasses.fields(cfg) if field.name not in _BUILT_IN]
    saved = defaults_as_plain(cfg) | saved
    # Where one algorithm lacks a field of the other, it is off.
    names = [*_COMPUTING, *_MAYBE_COMPUTING, *own]
    names = [x for x in names if hasattr(cfg, x) or saved.get(x)]
    before: dict[str, Any] = {name: saved.get(name) for name in names}
    now = {name: as_plain(getattr(cfg, name, None)) for name in names}
    for fields in (before, now):
        fields["obs_groups"] = {
            role: [group] if isinstance(group, str) else list(group)
            for role, group in {**spec.obs_groups, **fields["obs_groups"]}.items()
        }
    stored = saved["algorithm"]
    algorithms = {"algorithm": stored}, {"algorithm": algorithm_as_plain(cfg, like=stored)}
    return changes(*algorithms) + changes(before, now)


def is_certain(change: Change) -> bool:
    """An edit to one's own code may be harmless, and PPO's policy is also A2C's."""
    return change.name in _COMPUTING and change.kind is Likeness.OTHER_VALUE
