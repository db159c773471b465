"""A Playground task as an `Env`."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.env import Env, TimeStep
from purerl.core.spaces import Box
from purerl.envs.playground.camera import Camera
from purerl.envs.playground.randomization import Fields, Randomizer
from purerl.ops.keys import standard_key

_GROUPS = {"actor": "state", "critic": "privileged_state"}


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
        # Physics is slow to trace, and jit remembers the trace. Its arguments are also copies,
        # which matters since tasks change the dicts of the state that they are given.
        self._reset, self._step = jax.jit(self._reset_task), jax.jit(self._step_task)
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
        return self._camera.picture(state.task.data)

    @functools.cached_property
    def _camera(self) -> Camera:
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
