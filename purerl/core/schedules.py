"""Schedules: functions from progress in [0, 1] to a factor on a config field."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core import checks

Schedule = Callable[[jax.Array], Any]


@dataclasses.dataclass(frozen=True)
class _Ramp:
    start: float = 1.0
    end: float = 0.0
    until: float = 1.0

    def __post_init__(self) -> None:
        rules = {"start": checks.non_negative, "end": checks.non_negative, "until": _until}
        for field, check in rules.items():
            name = f"{type(self).__name__}'s {field}"
            vars(self)[field] = check(name, checks.concrete(name, getattr(self, field)))

    def __call__(self, progress: Any) -> jax.Array:
        done = self._ease(jnp.clip(progress / self.until, 0.0, 1.0))
        return self.start * (1 - done) + self.end * done

    def _ease(self, progress: jax.Array) -> jax.Array:
        raise NotImplementedError


_until = checks.number("a share of the run, above 0 and at most 1", lambda x: (x > 0) & (x <= 1))


class LinearSchedule(_Ramp):
    """A straight line from `start` to `end` over the first `until` of the run, then flat."""

    def _ease(self, progress: jax.Array) -> jax.Array:
        return progress


class CosineSchedule(_Ramp):
    """Half a cosine from `start` to `end` over the first `until` of the run, then flat."""

    def _ease(self, progress: jax.Array) -> jax.Array:
        return (1 - jnp.cos(jnp.pi * progress)) / 2


def check_schedule(name: str, schedule: Any) -> Schedule:
    if not callable(schedule) or isinstance(schedule, type):
        raise ValueError(
            f"{name} is {schedule!r}; use purerl.LinearSchedule(), purerl.CosineSchedule() "
            "or a function of progress in [0, 1]."
        )
    return schedule
