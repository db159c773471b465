"""Schedules: functions from progress in [0, 1] to a factor on a config field."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core import checks

Schedule = Callable[[jax.Array], Any]

OPTIONS = "env_options."
"""What the name of a schedule for one of the environment's options begins with."""


@dataclasses.dataclass(frozen=True)
class _Ramp:
    start: float = 1.0
    end: float = 0.0
    until: float = 1.0

    def __post_init__(self) -> None:
        _check_fields(self, start=checks.non_negative, end=checks.non_negative, until=_until)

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


@dataclasses.dataclass(frozen=True)
class MetricSchedule:
    """For an entry of `env_options`: from `start` to `end` in equal stages, as a metric allows.

    Attributes:
        metric: A logged one, such as "env/final/success" or "episode_return".
        threshold: At each log point where the metric is at least this, it moves on a stage.
        start: The first factor.
        end: The last.
        stages: The moves from one to the other.
        retreat: Where the metric is below this, it moves back a stage. None is never.
    """

    metric: str
    threshold: float
    start: float = 0.0
    end: float = 1.0
    stages: int = 10
    retreat: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.metric, str):
            raise ValueError(f"MetricSchedule's metric is {self.metric!r}; give a metric's name.")
        rules = {"start": checks.finite, "end": checks.finite, "stages": checks.count}
        _check_fields(
            self, threshold=checks.finite, retreat=checks.optional(checks.finite), **rules
        )
        if self.retreat is not None and self.retreat > self.threshold:
            raise ValueError(
                f"MetricSchedule's retreat is {self.retreat}; use at most its threshold, "
                f"{self.threshold}."
            )

    def __call__(self, progress: Any) -> jax.Array:
        """Its progress is the share of its stages that it has passed."""
        return self.start * (1 - progress) + self.end * progress


def _check_fields(schedule: Any, **rules: checks.Check) -> None:
    for field, check in rules.items():
        name = f"{type(schedule).__name__}'s {field}"
        vars(schedule)[field] = check(name, checks.concrete(name, getattr(schedule, field)))


def is_of_option(name: str, option: str) -> bool:
    """Whether a schedule's or a metric's name is that of the option, or of an entry within it."""
    return f"{name}.".startswith(f"{OPTIONS}{option}.")


def schedule_path(path: list[str]) -> list[str]:
    """Of a dotted name within `schedules`, where the name of an option's has dots of its own."""
    if len(path) < 2 or f"{path[0]}." != OPTIONS:
        return path
    entries = {"kind", "until", *MetricSchedule.__dataclass_fields__}
    has_entry = len(path) > 2 and path[-1] in entries
    return [".".join(path[:-1]), path[-1]] if has_entry else [".".join(path)]


def check_schedule(name: str, schedule: Any) -> Schedule:
    if not callable(schedule) or isinstance(schedule, type):
        raise ValueError(
            f"{name} is {schedule!r}; use purerl.LinearSchedule(), purerl.CosineSchedule() "
            "or a function of progress in [0, 1]."
        )
    return schedule
