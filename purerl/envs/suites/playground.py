"""MuJoCo Playground's tasks, stepped beneath its training wrappers, as Brax's are."""

import atexit
import contextlib
import functools
import importlib
import importlib.util
import inspect
import io
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from purerl.core import checks
from purerl.core.env import BatchedEnv, Env, TimeStep
from purerl.core.spaces import Box
from purerl.envs.batched import OneOfBatch
from purerl.envs.repeat import ActionRepeat
from purerl.envs.suites.brax import EPISODE_OPTIONS, as_physics, without_training_wrappers
from purerl.envs.suites.options import check_options
from purerl.envs.suites.randomization import OPTION, Fields, Randomizer, check_randomization
from purerl.fast.keys import standard_key

with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from brax import envs as brax
    from mujoco_playground import dm_control_suite, locomotion, manipulation, registry, wrapper

# Playground 0.2's reacher compares versions as text, and so calls this old name from MuJoCo 3.10.
if not hasattr(mujoco.MjSpec, "find_body"):
    mujoco.MjSpec.find_body = mujoco.MjSpec.body


_POSE = "qpos", "mocap_pos", "mocap_quat"
_GROUPS = {"actor": "state", "critic": "privileged_state"}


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


def tuned_settings(name: str) -> dict[str, Any]:
    """Those that it publishes for Brax's PPO, and whether its observations come in groups."""
    if name not in names():
        raise ValueError(f"Playground has no task {name!r}. {checks.suggest(name, names())}")
    suite = next(x for x in (dm_control_suite, locomotion, manipulation) if name in x.ALL_ENVS)
    published = importlib.import_module(f"{suite.__name__.replace('_src', 'config')}_params")
    try:
        settings = published.brax_ppo_config(name, "jax").to_dict()
    except ValueError:
        raise ValueError(f"Playground publishes no settings of PPO for {name}.") from None
    # Loading the task would tell, but most download their robots for that.
    task = getattr(suite._envs[name], "func", suite._envs[name])
    return settings | {"has_groups": '"privileged_state"' in inspect.getsource(task)}


def from_object(source: Any, options: Mapping[str, Any]) -> Env:
    """The training wrappers are taken off, and their episode length and action repeat kept."""
    check_options(type(source).__name__, options, EPISODE_OPTIONS | {OPTION: None})
    if (randomize := check_randomization(options)) is True:
        raise ValueError(
            f"{OPTION} is True, and env is an object, which has no name to look up; "
            "pass the function, such as mujoco_playground.registry.get_domain_randomizer(name)."
        )
    task, found = without_training_wrappers(source, wrapper.Wrapper | brax.Wrapper, _is_taken_off)
    config = getattr(task.unwrapped, "_config", {})
    settings = {name: config.get(name, default) for name, default in EPISODE_OPTIONS.items()}
    settings |= {**found, **options}
    length, repeats = (checks.count(name, settings[name]) for name in EPISODE_OPTIONS)
    env: Env = PlaygroundEnv(task, length, randomize or None)
    if task.mjx_model.impl.value == "warp":
        env = OneOfBatch(WarpBatch(env))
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


class Camera:
    """The model's first camera, or a view of the whole scene if it has none."""

    def __init__(self, model: Any) -> None:
        self._model, self._data = model, mujoco.MjData(model)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # GLFW's, about the missing display.
                self._renderer = mujoco.Renderer(model, height=240, width=320)
        except Exception as error:  # Each of MuJoCo's back ends fails in its own way.
            raise ValueError(
                f"MuJoCo cannot draw, with MUJOCO_GL {os.environ.get('MUJOCO_GL', 'unset')}. "
                "Without a display, install libEGL or libOSMesa, and set MUJOCO_GL=egl or "
                "MUJOCO_GL=osmesa before Python starts."
            ) from error
        # Registered last, it runs first: before MuJoCo shuts OpenGL down.
        atexit.register(self._renderer.close)
        # Without a GPU, these two are most of a picture's cost.
        for effect in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._renderer.scene.flags[effect] = False

    def picture(self, data: Any) -> np.ndarray:
        for name in _POSE:
            getattr(self._data, name)[:] = getattr(data, name)
        mujoco.mj_forward(self._model, self._data)
        self._renderer.update_scene(self._data, camera=0 if self._model.ncam else -1)
        return self._renderer.render()


class PlaygroundState(NamedTuple):
    """The task's own state, and the fields of its model that were drawn for this episode."""

    task: Any
    model: Fields


class PlaygroundEnv(Env):
    def __init__(
        self, task: Any, episode_length: int, randomize: Callable[..., Any] | None
    ) -> None:
        self.task, self.max_episode_steps = task, episode_length
        self._randomizer = None if randomize is None else Randomizer(task, randomize)
        self._reset, self._step = as_physics(self._reset_task), as_physics(self._step_task)
        obs = jax.eval_shape(self.reset, jax.eval_shape(jax.random.key, 0))[1]
        self.observation_space = jax.tree.map(lambda x: Box(-np.inf, np.inf, x.shape), obs)
        self.action_space = Box(-1.0, 1.0, (task.action_size,))
        is_privileged = isinstance(obs, Mapping) and set(_GROUPS.values()) <= set(obs)
        self.obs_groups = _GROUPS if is_privileged else {}
        self.render_fps = 1 / task.dt

    def reset(self, key: jax.Array) -> tuple[PlaygroundState, Any]:
        state = self._reset(standard_key(key))  # Tasks keep their key.
        return state, state.task.obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        state = self._step(state, jnp.asarray(action, float))  # With x64 on, MJX needs float64.
        now = state.task
        extras = {name: value for name, value in now.metrics.items() if name != "reward"}
        return state, TimeStep(now.obs, now.reward, now.done, extras=extras)

    def render(self, state: PlaygroundState) -> np.ndarray:
        return self.camera.picture(state.task.data)

    @functools.cached_property
    def camera(self) -> Camera:
        return Camera(self.task.mj_model)

    def _reset_task(self, key: jax.Array) -> PlaygroundState:
        fields: Fields = {}
        if self._randomizer is not None:
            key, model_key = jax.random.split(key)
            fields = self._randomizer.draw(model_key)
        with self._using(fields):
            return PlaygroundState(self.task.reset(key), fields)

    def _step_task(self, state: PlaygroundState, action: jax.Array) -> PlaygroundState:
        with self._using(state.model):
            return PlaygroundState(self.task.step(state.task, action), state.model)

    def _using(self, fields: Fields) -> contextlib.AbstractContextManager[None]:
        if self._randomizer is None:
            return contextlib.nullcontext()
        return self._randomizer.using(fields)


class WarpBatch(BatchedEnv):
    """MuJoCo Warp keeps the contacts of a whole batch in common arrays."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.max_episode_steps = env.max_episode_steps
        vars(self).update({name: getattr(env, name) for name in ("obs_groups", "render_fps")})

    def reset(self, key: jax.Array, num_envs: int) -> tuple[Any, Any]:
        return jax.vmap(self._env.reset)(jax.random.split(key, num_envs))

    def step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, TimeStep]:
        return jax.vmap(self._env.step, (None, 0, 0))(key, state, action)

    def render(self, state: PlaygroundState) -> np.ndarray:
        data = state.task.data
        first = data.replace(**{name: getattr(data, name)[0] for name in _POSE})
        return cast(PlaygroundEnv, self._env).camera.picture(first)


def configured(env_name: str, config: Any, options: Mapping[str, Any]) -> Any:
    """`config`, changed. A field within a field is named with dots, or given in a dict."""
    defaults, changes = _dotted(config.to_dict()), _dotted(options)
    changes.pop(OPTION, None)
    check_options(env_name, changes, defaults | {OPTION: None})
    impl = checks.one_of("jax", "warp")(f"{env_name}'s option impl", changes.get("impl", "jax"))
    if impl == "warp" and not importlib.util.find_spec("warp"):
        raise ValueError(f"{env_name}'s option impl is 'warp'; run `pip install warp-lang`.")
    if changes.get("vision"):
        raise ValueError(
            f"{env_name}'s option vision is True, which is not supported; leave it out."
        )
    for name, value in changes.items():
        changes[name] = _checked(f"{env_name}'s option {name}", name, value, defaults[name])
    with config.ignore_type():  # Or it would refuse a tracer for a float.
        config.update_from_flattened_dict(changes | ({"impl": impl} if "impl" in config else {}))
    if config.ctrl_dt < config.sim_dt:
        raise ValueError(
            f"{env_name}'s ctrl_dt is {config.ctrl_dt}, less than its sim_dt of {config.sim_dt}; "
            "make it a multiple of that."
        )
    return config


def _checked(label: str, name: str, value: Any, default: Any) -> Any:
    if name in ("episode_length", "action_repeat"):
        return checks.count(label, value)
    if name in ("ctrl_dt", "sim_dt"):
        return checks.positive(label, checks.concrete(label, value))
    if isinstance(default, list | tuple) and not (
        isinstance(value, list | tuple) or (checks.is_array(value) and value.ndim)
    ):
        raise ValueError(f"{label} is {value!r}; use a sequence, such as {default!r}.")
    return value


def _dotted(fields: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        path = f"{prefix}{name}"
        flat |= _dotted(value, f"{path}.") if isinstance(value, Mapping) else {path: value}
    return flat
