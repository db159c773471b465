"""A saved policy's config: the fields that it depends on, and stand-ins for the Python objects."""

import dataclasses
from typing import Any, NoReturn

import optax

from purerl.agents.imitation.demonstrations import Unsaved
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.envs.wrapping import WRAPPER_OPTIONS
from purerl.experiment.configs.algorithms import ALGORITHMS, is_built_in
from purerl.experiment.configs.as_data import (
    Change,
    Likeness,
    algorithm_as_plain,
    as_plain,
    changes,
    defaults_as_plain,
    describe,
    python_fields,
)
from purerl.experiment.configs.files import config_from

# A policy reads these when it explores, so it needs their schedules.
_EXPLORING = (
    "epsilon_start",
    "epsilon_end",
    "exploration_fraction",
    "exploration_noise",
    "min_exploration_noise",
    "noise_correlation",
    "fixed_deviation",
)


# Those that show in the parameters' shapes, such as hidden_sizes, are caught by the shapes.
_COMPUTING = (
    "activation",
    "conv_layers",
    "obs_groups",
    "networks",
    "normalize_obs",
    "scale_pixels",
    "recurrent",
    "dueling",
    "critic_head",
    "min_value",
    "max_value",
    "squash_mean",
    "squash_actions",
    "fixed_deviation",
    "spectral_norm",
)
_MAYBE_COMPUTING = "compute_dtype", "image_layout"  # Two layouts may name the same axes.
_BUILT_IN = {
    field.name
    for cls in filter(is_built_in, ALGORITHMS.values())
    for field in dataclasses.fields(cls)
}


@dataclasses.dataclass(frozen=True)
class UnsavedOptimizer:
    """It has a state, as making a policy needs, and refuses to take a step."""

    fields: tuple[str, ...]

    def __call__(self, rate: Any) -> optax.GradientTransformation:
        def update(*_: Any, **__: Any) -> NoReturn:
            raise _refusal(self.fields)

        return optax.GradientTransformation(lambda params: (), update)


@dataclasses.dataclass(frozen=True)
class UnsavedSchedule:
    """Every schedule is called for a policy too, so it cannot refuse. It gives no usable factor."""

    def __call__(self, progress: Any) -> float:
        return float("nan")


@dataclasses.dataclass(frozen=True, repr=False)
class UnsavedEnv:
    description: str

    def __repr__(self) -> str:
        return f"{self.description} (Python objects are not saved: pass cfg= to load)"


def needed_to_act(plain: dict[str, Any]) -> list[str]:
    """The fields that had Python objects without which the policy cannot be made again."""
    spare = {"env", "env_options", "optimizer", "demonstrations", "teacher", "mirror"}
    if not set(python_fields(plain["schedules"])) & set(_EXPLORING):
        spare.add("schedules")
    return [name for name in python_fields(plain) if name not in spare]


def config_with_stand_ins(plain: dict[str, Any]) -> Config:
    names = python_fields(plain)
    stand_ins: dict[str, Any] = {}
    if "env" in names or "env_options" in names:
        options = f" with {describe(plain['env_options'])}" if plain["env_options"] else ""
        stand_ins["env"] = UnsavedEnv(describe(plain["env"]) + options)
        wrappers = set(WRAPPER_OPTIONS) - set(python_fields(plain["env_options"]))
        stand_ins["env_options"] = {k: x for k, x in plain["env_options"].items() if k in wrappers}
    if "demonstrations" in names:
        stand_ins["demonstrations"] = Unsaved()
    if "schedules" in names:
        unsaved = dict.fromkeys(python_fields(plain["schedules"]), UnsavedSchedule())
        stand_ins["schedules"] = plain["schedules"] | unsaved
    stand_ins |= {"teacher": None} if "teacher" in names else {}
    stand_ins |= {"mirror": None, "mirror_loss_coef": 0.0} if "mirror" in names else {}
    if lacking := tuple(name for name in ("optimizer", "schedules", "mirror") if name in names):
        stand_ins["optimizer"] = UnsavedOptimizer(lacking)
    return config_from(plain | stand_ins)


def check_nothing_unsaved(cfg: Config) -> None:
    if isinstance(cfg.optimizer, UnsavedOptimizer):
        raise _refusal(cfg.optimizer.fields)
    if UnsavedSchedule() in cfg.schedules.values():
        raise _refusal(("schedules",))


def _refusal(fields: tuple[str, ...]) -> ValueError:
    example = "optimizer=..." if "optimizer" in fields else "optimizer=None"
    example += "".join(f", {name}=..." for name in fields if name != "optimizer")
    return ValueError(
        f"This run had Python objects in {' and '.join(fields)}, which were not saved; "
        f"to train on, give them again with cfg.replace({example})."
    )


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
