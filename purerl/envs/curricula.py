"""Curricula: the values that a config's schedules give its `env_options` as a run goes on.

A `MetricSchedule` has a stage, which the run keeps. The others go by the run's progress.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.agent import Metrics
from purerl.core.config import Config
from purerl.core.schedules import (
    OPTIONS,
    CosineSchedule,
    LinearSchedule,
    MetricSchedule,
    Schedule,
    is_of_option,
)
from purerl.envs.wrapping import COUNTED, RANDOMIZE, option_at, unfolded, with_options

Stages = dict[str, jax.Array] | None

_TASK = "task_config."  # Its entries are set one by one, since most cannot change after a launch.


def option_schedules(cfg: Config) -> dict[str, Schedule]:
    """By the option's name."""
    names = sorted(name for name in cfg.schedules if name.startswith(OPTIONS))
    return {name.removeprefix(OPTIONS): cfg.schedules[name] for name in names}


def followed_metrics(cfg: Config) -> dict[str, MetricSchedule]:
    return {name: x for name, x in option_schedules(cfg).items() if isinstance(x, MetricSchedule)}


def final_request(cfg: Config) -> tuple[Any, dict[str, Any]]:
    """What `make_env` takes for the environment at the end of any curriculum."""

    def last(name: str, schedule: Schedule) -> float:
        if isinstance(schedule, CosineSchedule | LinearSchedule | MetricSchedule):
            return schedule.end
        with jax.ensure_compile_time_eval():
            if np.isnan(factor := float(schedule(jnp.float32(1)))):
                raise ValueError(
                    f"schedules[{OPTIONS + name!r}] has no last value, as a function of a loaded "
                    "run has none; give it again, or set that option for the evaluation."
                )
        return factor

    return _request(cfg, last)


def current_request(cfg: Config, iteration: Any, stages: Stages) -> tuple[Any, dict[str, Any]]:
    """The same, for that iteration."""
    progress = cfg._progress(iteration)

    def current(name: str, schedule: Schedule) -> jax.Array:
        if stages and isinstance(schedule, MetricSchedule):
            return jnp.float32(schedule(stages[name] / schedule.stages))
        return jnp.float32(schedule(progress))

    return _request(cfg, current)


def with_fixed_options(cfg: Config, values: Mapping[str, Any]) -> Config:
    """A config whose options have those values, neither scheduled nor randomised."""

    def is_fixed(scheduled: str) -> bool:
        return any(is_of_option(scheduled, name) for name in values)

    kept = {name: x for name, x in cfg.schedules.items() if not is_fixed(name)}
    id, options = final_request(cfg.replace(schedules=kept))
    others = {name: x for name, x in kept.items() if not name.startswith(OPTIONS)}
    if ranges := options.get(RANDOMIZE):
        options[RANDOMIZE] = {name: x for name, x in ranges.items() if name not in values} or None
    return cfg.replace(env=id, env_options=with_options(options, values), schedules=others)


def scheduled_values(cfg: Config, options: Mapping[str, Any]) -> dict[str, Any]:
    """For `HostEnv.set_options`: by name, in Python's and NumPy's types."""

    def plain(x: Any) -> Any:
        return np.asarray(x) if np.ndim(x) else float(x)

    names = [
        name if name.startswith(_TASK) else name.partition(".")[0] for name in option_schedules(cfg)
    ]
    return {name: jax.tree.map(plain, option_at(options, name)) for name in names}


def logged_options(cfg: Config, options: Mapping[str, Any]) -> Metrics:
    """Each number among the scheduled ones, and the mean of each array."""
    scheduled = {OPTIONS + name: option_at(options, name) for name in option_schedules(cfg)}
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): jnp.mean(jnp.float32(x))
        for path, x in jax.tree.leaves_with_path(scheduled)
    }


def first_stages(cfg: Config) -> Stages:
    return {name: jnp.zeros((), jnp.int32) for name in followed_metrics(cfg)} or None


def next_stages(cfg: Config, stages: Stages, metrics: Mapping[str, Any]) -> Stages:
    """After a log point with those metrics."""
    if stages is None:
        return None
    moved = {}
    for name, schedule in followed_metrics(cfg).items():
        if schedule.metric not in metrics:
            raise ValueError(
                f"schedules[{OPTIONS + name!r}] follows {schedule.metric!r}, which is not logged. "
                f"{checks.suggest(schedule.metric, metrics)}"
            )
        value = metrics[schedule.metric]
        is_new = jnp.isfinite(value)
        if schedule.metric.startswith("episode_"):  # Where none has ended, it is the last again.
            is_new &= metrics["episode_count"] > 0
        move = jnp.int32(value >= schedule.threshold)
        move -= 0 if schedule.retreat is None else jnp.int32(value < schedule.retreat)
        moved[name] = jnp.clip(stages[name] + jnp.where(is_new, move, 0), 0, schedule.stages)
    return moved


def _request(cfg: Config, factor_of: Callable[[str, Schedule], Any]) -> tuple[Any, dict[str, Any]]:
    id, options = unfolded(cfg.env, cfg.env_options)
    for name, schedule in option_schedules(cfg).items():
        if name.partition(".")[0] in COUNTED:
            raise ValueError(f"schedules has {OPTIONS + name!r}, which counts steps; leave it out.")
        value = option_at(options, name)
        leaves = jax.tree.leaves(value)
        if not leaves or not all(type(x) in (int, float) or checks.is_array(x) for x in leaves):
            raise ValueError(
                f"schedules has {OPTIONS + name!r}, and that option is "
                f"{'not set' if value is None else repr(value)}; give env_options the number that "
                "the schedule multiplies."
            )
        factor = factor_of(name, schedule)
        scaled = jax.tree.map(lambda x, factor=factor: x * factor, value)
        options = with_options(options, {name: scaled})
    return id, options
