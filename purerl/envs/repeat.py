"""Action repeat."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core import checks
from purerl.core.env import Env, TimeStep, Wrapper
from purerl.core.rollout import PLAIN_OBS
from purerl.envs.contract import checked


class ActionRepeat(Wrapper):
    """Holds each action for `repeats` steps, or to the episode's end. Rewards and extras add up."""

    def __init__(self, env: Env, repeats: int) -> None:
        super().__init__(checked(env))
        self.repeats = checks.count("action_repeat", repeats)

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        state, obs = self.env.reset(key)
        return (state, jnp.int32(0)), obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        state, time = state

        def once(state: Any, key: jax.Array) -> tuple[Any, TimeStep]:
            state, step = self.env.step(key, state, action)
            return state, step.replace(duration=jnp.int32(1)) if step.duration is None else step

        def add(carry: tuple[Any, TimeStep], key: jax.Array) -> tuple[Any, None]:
            total = carry[1]
            state, step = once(carry[0], key)
            extras = jax.tree.map(jnp.add, total.extras, step.extras)
            if PLAIN_OBS in extras:  # The action answers the first.
                pair = total.extras[PLAIN_OBS], step.extras[PLAIN_OBS]
                extras[PLAIN_OBS] = jax.tree.map(partial(jnp.where, total.duration > 0), *pair)
            step = step.replace(
                reward=total.reward + step.reward,
                extras=extras,
                duration=total.duration + step.duration,
            )
            if self.max_episode_steps is not None:
                at_limit = time + step.duration >= self.max_episode_steps
                step = step.replace(truncated=step.truncated | at_limit)
            over = total.terminated | total.truncated
            return jax.tree.map(lambda a, b: jnp.where(over, a, b), carry, (state, step)), None

        # Starting from an empty step, and not the first real one, compiles the simulator once.
        shapes = jax.eval_shape(once, state, key)[1]
        empty = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        (state, total), _ = jax.lax.scan(add, (state, empty), jax.random.split(key, self.repeats))
        return (state, time + total.duration), total

    # Properties, so that each is missing where the wrapped environment lacks it.

    @property
    def render(self) -> Callable[[Any], Any]:
        draw = self.__getattr__("render")
        return lambda state: draw(state[0])

    @property
    def render_fps(self) -> float:
        return max(self.__getattr__("render_fps") / self.repeats, 1)

    @property
    def render_html(self) -> Callable[[list[Any]], str]:
        write = self.__getattr__("render_html")
        return lambda states: write([state for state, _ in states], self.repeats)
