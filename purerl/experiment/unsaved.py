"""What stands in a loaded config for the Python objects that only training needs."""

import dataclasses
from typing import Any, NoReturn

import optax

from purerl.agents.demonstrations import Unsaved
from purerl.core.config import Config
from purerl.experiment.config_files import config_from
from purerl.experiment.plain_values import describe, python_fields

# A policy reads these when it explores, so it needs their schedules.
_EXPLORING = (
    "epsilon_start",
    "epsilon_end",
    "exploration_fraction",
    "exploration_noise",
    "noise_correlation",
    "fixed_deviation",
)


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
    spare = {"env", "env_options", "optimizer", "demonstrations"}
    if not set(python_fields(plain["schedules"])) & set(_EXPLORING):
        spare.add("schedules")
    return [name for name in python_fields(plain) if name not in spare]


def config_with_stand_ins(plain: dict[str, Any]) -> Config:
    names = python_fields(plain)
    stand_ins: dict[str, Any] = {}
    if "env" in names or "env_options" in names:
        options = f" with {describe(plain['env_options'])}" if plain["env_options"] else ""
        stand_ins["env"] = UnsavedEnv(describe(plain["env"]) + options)
        stand_ins["env_options"] = {}
    if "demonstrations" in names:
        stand_ins["demonstrations"] = Unsaved()
    if "schedules" in names:
        unsaved = dict.fromkeys(python_fields(plain["schedules"]), UnsavedSchedule())
        stand_ins["schedules"] = plain["schedules"] | unsaved
    if lacking := tuple(name for name in ("optimizer", "schedules") if name in names):
        stand_ins["optimizer"] = UnsavedOptimizer(lacking)
    return config_from(plain | stand_ins)


def check_nothing_unsaved(cfg: Config) -> None:
    if isinstance(cfg.optimizer, UnsavedOptimizer):
        raise _refusal(cfg.optimizer.fields)
    if UnsavedSchedule() in cfg.schedules.values():
        raise _refusal(("schedules",))


def _refusal(fields: tuple[str, ...]) -> ValueError:
    example = "optimizer=..." if "optimizer" in fields else "optimizer=None"
    example += ", schedules=..." if "schedules" in fields else ""
    return ValueError(
        f"This run had Python objects in {' and '.join(fields)}, which were not saved; "
        f"to train on, give them again with cfg.replace({example})."
    )
