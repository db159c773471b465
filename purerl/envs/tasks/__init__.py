"""The environments that come with purerl, as the suite "purerl"."""

import pkgutil
from collections.abc import Mapping
from functools import partial
from typing import Any

from purerl.core import checks
from purerl.core.env import Env
from purerl.envs.suites.options import check_options, keywords

# What makes each, and its first arguments. They are imported when needed: some bring in MuJoCo.
_ENVS = {
    "Acrobot": ("classic_control:Acrobot",),
    "CartPole": ("classic_control:CartPole",),
    "Crossroads": ("driving:make_driving", "crossroads"),
    "Factory": ("factory:Factory",),
    "Humanoid": ("humanoid.env:Humanoid",),
    "Pendulum": ("classic_control:Pendulum",),
    "Quadruped": ("quadruped:Quadruped",),
    "Roundabout": ("driving:make_driving", "roundabout"),
}


def names() -> list[str]:
    return list(_ENVS)


def registration(name: str) -> Any:
    if name not in _ENVS:
        return None
    where, *arguments = _ENVS[name]
    make = pkgutil.resolve_name(f"{__name__}.{where}")
    return partial(make, *arguments) if arguments else make


def from_name(name: str, options: Mapping[str, Any]) -> Env:
    if (make := registration(name)) is None:
        raise ValueError(f"purerl has no environment {name!r}. {checks.suggest(name, _ENVS)}")
    check_options(f"purerl/{name}", options, keywords(make))
    return make(**options)
