"""The environments that come with purerl, as the suite "purerl"."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from purerl.core import checks
from purerl.core.env import Env
from purerl.envs.suite_options import check_options, keywords
from purerl.envs.tasks.driving import make_driving
from purerl.envs.tasks.factory import Factory
from purerl.envs.tasks.humanoid.env import Humanoid

_ENVS: dict[str, Callable[..., Env]] = {
    "Crossroads": partial(make_driving, "crossroads"),
    "Factory": Factory,
    "Humanoid": Humanoid,
    "Roundabout": partial(make_driving, "roundabout"),
}


def names() -> list[str]:
    return list(_ENVS)


def registration(name: str) -> Any:
    return _ENVS.get(name)


def from_name(name: str, options: Mapping[str, Any]) -> Env:
    if name not in _ENVS:
        raise ValueError(f"purerl has no environment {name!r}. {checks.suggest(name, _ENVS)}")
    check_options(f"purerl/{name}", options, keywords(_ENVS[name]))
    return _ENVS[name](**options)
