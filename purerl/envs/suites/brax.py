"""Brax environments, stepped beneath Brax's training wrappers.

Those reuse one start state for every episode and drop the final observation.
"""

import contextlib
import copy
import io
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.env import Env, TimeStep
from purerl.core.spaces import Box
from purerl.envs.repeat import ActionRepeat
from purerl.envs.suites.options import check_options, keywords

# On import, MJX prints that Warp is missing, and jaxopt warns that it is unmaintained.
with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from brax import envs, fluid
    from brax.envs.wrappers import training

_BACKENDS = ("generalized", "mjx", "positional", "spring")
EPISODE_OPTIONS = {"episode_length": 1000, "action_repeat": 1}


class _NumpyWithOldClip:
    """Brax 0.14's fluid model, which the swimmer needs, gives `clip` a keyword that JAX dropped."""

    def clip(self, x: Any, *bounds: Any, **named: Any) -> jax.Array:
        return jnp.clip(x, *bounds, **{name.removeprefix("a_"): named[name] for name in named})

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp, name)


fluid.jp = _NumpyWithOldClip()


def names() -> list[str]:
    return list(envs._envs)


def registration(name: str) -> Any:
    return envs._envs.get(name)


def from_name(name: str, options: Mapping[str, Any]) -> Env:
    """Takes `episode_length`, `action_repeat` and the arguments of the task's constructor."""
    if name not in envs._envs:
        raise ValueError(f"Brax has no environment {name!r}. {checks.suggest(name, envs._envs)}")
    task = envs._envs[name]
    takes = {"n_frames": 1, "debug": False} | keywords(task)
    check_options(f"brax/{name}", options, takes | EPISODE_OPTIONS)
    if (backend := options.get("backend", "mjx")) not in _BACKENDS:
        raise ValueError(f"Brax's backend is {backend!r}. {checks.suggest(backend, _BACKENDS)}")
    with jax.ensure_compile_time_eval(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Brax System, .* not actively being maintained")
        env = task(**{key: value for key, value in options.items() if key not in EPISODE_OPTIONS})
    return from_object(env, {key: options[key] for key in EPISODE_OPTIONS if key in options})


def from_object(source: Any, options: Mapping[str, Any]) -> Env:
    """The training wrappers are taken off, and their episode length and action repeat kept."""
    check_options(type(source).__name__, options, EPISODE_OPTIONS)
    bare, found = _unwrap(source)
    settings = {**EPISODE_OPTIONS, **found, **options}
    env = BraxEnv(bare, checks.count("episode_length", settings["episode_length"]))
    repeats = checks.count("action_repeat", settings["action_repeat"])
    return env if repeats == 1 else ActionRepeat(env, repeats)


def as_physics(function: Callable[..., Any]) -> Callable[..., Any]:
    """Jitted anew, and in full float32: a GPU would round the inputs of products to ten bits.

    Physics is slow to trace, and jit remembers the trace. Its arguments are also copies, which
    matters since tasks change the dicts of the state that they are given.
    """

    @jax.jit
    def physics(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return physics


class BraxEnv(Env):
    def __init__(self, env: envs.Env, episode_length: int) -> None:
        self.env, self.max_episode_steps = env, episode_length
        self._reset, self._step = as_physics(env.reset), as_physics(env.step)
        obs = jax.eval_shape(self._reset, jax.eval_shape(jax.random.key, 0)).obs
        self.observation_space = jax.tree.map(lambda x: Box(-np.inf, np.inf, x.shape), obs)
        self.action_space = Box(-1.0, 1.0, (env.action_size,))

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        state = self._reset(key)
        return state, state.obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        state = self._step(state, action)
        extras = {name: value for name, value in state.metrics.items() if name != "reward"}
        return state, TimeStep(state.obs, state.reward, state.done, extras=extras)

    def render_html(self, states: list[Any], repeats: int = 1) -> str:
        """Brax's viewer, which loads its scripts from the web."""
        from brax.io import html

        system = self.env.sys.tree_replace({"opt.timestep": self.env.dt * repeats})
        return html.render(system, [state.pipeline_state for state in states])


def _unwrap(env: envs.Env) -> tuple[envs.Env, dict[str, Any]]:
    def is_taken_off(layer: Any) -> bool:
        if isinstance(layer, training.DomainRandomizationVmapWrapper):
            raise ValueError(
                "env holds a DomainRandomizationVmapWrapper, which is batched; "
                "pass one unbatched environment, and randomise in its reset."
            )
        return isinstance(layer, training.AutoResetWrapper)

    return without_training_wrappers(env, envs.Wrapper, is_taken_off)


def without_training_wrappers(
    env: Any, wrapper_type: Any, is_taken_off: Callable[[Any], bool]
) -> tuple[Any, dict[str, Any]]:
    """The user's own wrappers stay. It also returns the episode options of any that went."""
    if not isinstance(env, wrapper_type):
        return env, {}
    goes = is_taken_off(env) or isinstance(env, training.VmapWrapper | training.EvalWrapper)
    inner, found = without_training_wrappers(env.env, wrapper_type, is_taken_off)
    if isinstance(env, training.EpisodeWrapper):
        return inner, {name: getattr(env, name) for name in EPISODE_OPTIONS}
    if goes:
        return inner, found
    users_wrapper = copy.copy(env)
    users_wrapper.env = inner
    return users_wrapper, found
