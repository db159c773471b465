"""A policy that keeps its own history, so that a robot hands it one observation at a time."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import spaces
from purerl.core.config import Config
from purerl.core.spaces import Space
from purerl.envs.filters import History, for_each_part
from purerl.envs.wrapping import REPEAT, split_options, unfolded
from purerl.ops.moments import Moments
from purerl.training.policy import Policy


def history_of(cfg: Config) -> Any:
    """The value of its `History`."""
    wrappers = split_options(unfolded(cfg.env, cfg.env_options)[1])[1]
    if "History" not in wrappers:
        raise ValueError(
            "history is True, and the config's outermost wrappers have no History; leave it out."
        )
    if REPEAT in wrappers and list(wrappers).index(REPEAT) > list(wrappers).index("History"):
        raise ValueError(f"history is True, and it is within {REPEAT}, whose steps no policy sees.")
    return wrappers["History"]


class WithHistory:
    """It has a policy's `init_memory` and `step`. `space` is what that policy reads."""

    def __init__(self, policy: Policy, space: Any, length: Any) -> None:
        if isinstance(length, Mapping):
            length = {name: x for name, x in length.items() if name in space}
        self._policy, self._stacked = policy, space
        self._lengths = for_each_part("History", length, space, lambda _: True)
        self.observation_space = jax.tree.map(
            lambda part, length: spaces.unstacked(part) if length else part, space, self._lengths
        )
        self._history = History(length, self.observation_space, None)

    def init_memory(self, num_envs: int | None = None) -> Any:
        batch = () if num_envs is None else (num_envs,)
        stack = jax.tree.map(
            lambda x: np.tile(x, batch + (1,) * x.ndim), spaces.zeros(self._stacked)
        )
        return self._policy.init_memory(num_envs), stack

    def step(self, memory: Any, obs: Any, *, first: Any) -> tuple[Any, Any]:
        def pushed(stack: Any, obs: Any, first: Any) -> Any:
            key = jax.random.key(0)  # A history draws nothing.
            pair = self._history.start(key, obs)[1], self._history.see(key, stack, obs)[1]
            return jax.tree.map(lambda *x: jnp.where(first, *x), *pair)

        stack = (jax.vmap(pushed) if np.ndim(first) else pushed)(memory[1], obs, first)
        own, action = self._policy.step(memory[0], stack, first=first)
        return (own, stack), action

    def latest_moments(self, moments: Any) -> Any:
        """From the normaliser of the stacked observation."""

        def latest(_: Space, length: int | None, own: Moments | None) -> Moments | None:
            if own is None or length is None:
                return own
            return own.replace(mean=own.mean[-1], variance=own.variance[-1])

        if moments is None:
            return None
        read = (
            {name: moments[name] for name in self._stacked}
            if isinstance(moments, dict)
            else moments
        )
        return jax.tree.map(latest, self._stacked, self._lengths, read)
