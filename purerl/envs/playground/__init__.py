"""MuJoCo Playground's tasks, stepped beneath its training wrappers, as Brax's are."""

import contextlib
import io
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import mujoco

from purerl.core import checks
from purerl.core.env import Env
from purerl.core.suite_options import check_options
from purerl.envs.brax import EPISODE_OPTIONS, without_training_wrappers
from purerl.envs.playground.env import PlaygroundEnv
from purerl.envs.playground.options import configured
from purerl.envs.playground.randomization import OPTION, check_randomization
from purerl.envs.repeat import ActionRepeat

with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from brax import envs as brax
    from mujoco_playground import dm_control_suite, locomotion, manipulation, registry, wrapper

# Playground 0.2's reacher compares versions as text, and so calls this old name from MuJoCo 3.10.
if not hasattr(mujoco.MjSpec, "find_body"):
    mujoco.MjSpec.find_body = mujoco.MjSpec.body


def names() -> list[str]:
    # Not the registry's own list, which lacks the tasks that a user has registered.
    return [*dm_control_suite.ALL_ENVS, *locomotion.ALL_ENVS, *manipulation.ALL_ENVS]


def registration(name: str) -> Any:
    suites = dm_control_suite, locomotion, manipulation
    return [(suite._envs[name], suite._cfgs[name]) for suite in suites if name in suite._envs]


def from_name(name: str, options: Mapping[str, Any]) -> Env:
    """Takes `domain_randomization` and the fields of the task's config."""
    if name not in names():
        raise ValueError(f"Playground has no task {name!r}. {checks.suggest(name, names())}")
    config = configured(f"playground/{name}", registry.get_default_config(name), options)
    if (randomize := check_randomization(options)) is True:
        randomize = _registered_randomizer(name)
    with jax.ensure_compile_time_eval():
        task = registry.load(name, config)
    return from_object(task, {OPTION: randomize})


def from_object(source: Any, options: Mapping[str, Any]) -> Env:
    """The training wrappers are taken off, and their episode length and action repeat kept."""
    check_options(type(source).__name__, options, EPISODE_OPTIONS | {OPTION: None})
    if (randomize := check_randomization(options)) is True:
        raise ValueError(
            f"{OPTION} is True, and env is an object, which has no name to look up; "
            "pass the function, such as mujoco_playground.registry.get_domain_randomizer(name)."
        )
    task, found = without_training_wrappers(source, wrapper.Wrapper | brax.Wrapper, _is_taken_off)
    if (impl := task.mjx_model.impl.value) != "jax":
        raise ValueError(
            f"env was loaded with impl {impl!r}, whose environments share one state; "
            "load it with config_overrides={'impl': 'jax'}."
        )
    config = getattr(task.unwrapped, "_config", {})
    settings = {name: config.get(name, default) for name, default in EPISODE_OPTIONS.items()}
    settings |= {**found, **options}
    length, repeats = (checks.count(name, settings[name]) for name in EPISODE_OPTIONS)
    env = PlaygroundEnv(task, length, randomize or None)
    return env if repeats == 1 else ActionRepeat(env, repeats)


def _registered_randomizer(name: str) -> Any:
    with contextlib.redirect_stdout(io.StringIO()):  # It prints where it finds none.
        randomize = registry.get_domain_randomizer(name)
    if randomize is None:
        raise ValueError(
            f"{OPTION} is True, and Playground has no randomiser for {name}; "
            "give your own function, (model, rng) -> (model, in_axes), or leave it out."
        )
    return randomize


def _is_taken_off(layer: Any) -> bool:
    if isinstance(layer, wrapper.BraxDomainRandomizationVmapWrapper):
        raise ValueError(
            "env holds a BraxDomainRandomizationVmapWrapper, which is batched; "
            f"pass one unbatched environment, with env_options={{{OPTION!r}: your_function}}."
        )
    return isinstance(layer, wrapper.BraxAutoResetWrapper)
