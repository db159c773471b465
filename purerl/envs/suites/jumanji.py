"""Jumanji's puzzles and routing problems. One policy acts for all the agents of a task."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import jumanji
import numpy as np
from jumanji import specs, wrappers

from purerl.core import checks
from purerl.core.env import Env, TimeStep
from purerl.core.spaces import MASK, Box, Discrete, MultiDiscrete
from purerl.envs.suites.options import check_name, check_options, keywords, making, space_like
from purerl.fast.keys import standard_key


def names() -> list[str]:
    return list(jumanji.registered_environments())


def registration(name: str) -> Any:
    return jumanji.registration._REGISTRY.get(name)


def from_name(name: str, options: Mapping[str, Any]) -> Env:
    """Takes the constructor's arguments."""
    check_name("Jumanji", name, names())
    takes = keywords(jumanji.registration.load(registration(name).entry_point))
    check_options(f"jumanji/{name}", options, takes)
    arguments = dict(options)
    if arguments.get("time_limit") is not None:
        arguments["time_limit"] = checks.count("time_limit", arguments["time_limit"])
    with making(f"jumanji/{name}", options):
        env = jumanji.make(name, **arguments)
    return JumanjiEnv(env)


def from_object(env: Any, options: Mapping[str, Any]) -> Env:
    if isinstance(env, wrappers.Wrapper):
        raise ValueError(
            f"env is a {type(env).__name__}, a Jumanji wrapper, which may hide the end of an "
            "episode; pass the bare environment, and wrap it with a purerl.Wrapper."
        )
    check_options(f"A finished {type(env).__name__}", options, {})
    return JumanjiEnv(env)


class JumanjiEnv(Env):
    """Where a mask says which combinations of choices are allowed, each of those is one action."""

    render_fps = 8

    def __init__(self, env: Any) -> None:
        self.env, self.max_episode_steps = env, getattr(env, "time_limit", None)
        self._endless = copy.copy(env)
        if self.max_episode_steps is not None:
            self._endless.time_limit = 2**30
        with jax.ensure_compile_time_eval():
            self._actions = env.action_spec
        obs = jax.eval_shape(env.reset, jax.eval_shape(jax.random.key, 0))[1].observation
        mask = getattr(obs, MASK, None)
        self.action_space, self._grid = _action_space(self._actions, mask and mask.shape)
        self.observation_space = space_like(jax.eval_shape(_entries, obs))

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        state, first = self.env.reset(jax.random.key_data(standard_key(key)))
        return state, _entries(first.observation)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        action = jnp.stack(jnp.unravel_index(action, self._grid)) if self._grid else action
        after, now = self.env.step(state, action := action.astype(self._actions.dtype))
        # Most tasks report their time limit as a termination, and some scale rewards by it. XLA
        # computes what the two steps have in common only once.
        ending = self._endless.step(state, action)[1] if self.max_episode_steps else now
        terminated = ending.last() & jnp.all(ending.discount == 0)
        metrics = {name: x for name, x in (now.extras or {}).items() if getattr(x, "size", 0) == 1}
        obs, reward = _entries(now.observation), now.reward.sum()
        return after, TimeStep(obs, reward, terminated, ending.last(), metrics=metrics)

    def render(self, state: Any) -> np.ndarray:
        viewer = next(x for x in vars(self.env).values() if isinstance(x, jumanji.viewer.Viewer))
        frames = []  # Some tasks' `render` returns nothing.
        viewer._display = lambda figure: frames.append(np.array(viewer._display_rgb_array(figure)))
        viewer.figure_size = 5.0, 5.0
        try:
            self.env.render(jax.tree.map(jnp.asarray, state))
            return frames[-1]
        finally:
            viewer.close()


def _entries(obs: Any) -> Any:
    """Named tuples become one dict, with names such as "items.x_len"."""
    if checks.is_array(obs):
        return obs
    leaves = jax.tree.leaves_with_path(obs)
    found = {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}
    return {name: jnp.ravel(x) if name == MASK else jnp.asarray(x) for name, x in found.items()}


def _action_space(spec: Any, mask: tuple[int, ...] | None) -> tuple[Any, tuple[int, ...]]:
    """And the sizes of the choices, if they are numbered as one."""
    if isinstance(spec, specs.DiscreteArray):
        return Discrete(spec.num_values), ()
    if jnp.issubdtype(spec.dtype, jnp.floating):
        return Box(spec.minimum, spec.maximum, spec.shape), ()
    sizes = np.broadcast_to(np.asarray(spec.maximum) + 1, spec.shape)
    if mask == tuple(sizes.flat):
        return Discrete(math.prod(mask)), mask
    # MultiCVRP declares one node too many.
    return MultiDiscrete(sizes if mask is None else np.full(mask[:-1], mask[-1])), ()
