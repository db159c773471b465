"""The wrappers that `env_options` name, around a simulator outside JAX."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core import spaces
from purerl.core.env import HostEnv, TimeStep
from purerl.core.frozen import as_options
from purerl.core.rollout import AGENT_REWARDS, DEMONSTRATIONS, PLAIN_OBS, RESET_ONLY, Row
from purerl.envs.filters import Filter, filter_for
from purerl.envs.hosts.contract import CheckedHost
from purerl.envs.ids import adapted
from purerl.envs.wrapping import FILTERS, check_wrapper_value, hinting, split_options

_OUTCOME = "next_obs", "reward", "terminated", "truncated"
_PASSED_ON = DEMONSTRATIONS, "render", "render_fps"


def wrapped_host(id: Any, options: Mapping[str, Any]) -> HostEnv:
    """`adapted`, within its wrappers."""
    own, wrappers = split_options(options)
    for name, value in wrappers.items():  # A launch can take minutes.
        if name not in FILTERS:
            raise ValueError(
                f"{name} needs an environment in JAX, and env is {id!r}; use the simulator's own "
                "frame skip or randomisation."
            )
        check_wrapper_value(name, value)
    with hinting(own):
        launched = env = adapted(id, own)
    try:
        for name, value in wrappers.items():
            env = FilteredHost(env, name, value)
    except ValueError:
        if isinstance(id, str):
            launched.close()
        raise
    return env


class FilteredHost(HostEnv):
    """It costs one compiled call a step."""

    def __init__(self, env: HostEnv, name: str, value: Any) -> None:
        self.env, self._host, self._name = env, CheckedHost(env), name
        self._options, spec = as_options(name, {name: value}), self._host.spec
        self.num_envs, self.obs_groups = self._host.num_envs, spec.obs_groups
        self.observation_space = self._filter(self._options).observation_space
        self.action_space, self.extras = spec.action_space, dict(spec.extras)
        self.team = spec.team
        self._changes_obs = FILTERS[name].changes_obs
        self.stacks_frames = spec.frame_stack and not self._changes_obs
        self._keeps_obs = self._changes_obs and PLAIN_OBS not in spec.extras
        if self._keeps_obs:
            plain: Any = jax.eval_shape(lambda: {"obs": spaces.zeros(spec.observation_space)})
            self.extras[PLAIN_OBS] = plain
        vars(self).update({x: getattr(env, x) for x in _PASSED_ON if hasattr(env, x)})
        self._start, self._act = jax.jit(self._starting), jax.jit(self._acting)
        self._see = jax.jit(self._seeing)

    def reset(self, seed: int) -> Any:
        self._plain = self._host.observation("reset", "obs", self.env.reset(seed))
        self._key, self._memory, obs = self._start(self._options, jax.random.key(seed), self._plain)
        return obs

    def step(self, action: Any) -> tuple[Any, TimeStep]:
        if not self._changes_obs:
            self._memory, action = self._act(self._options, self._memory, action)
        row = self._host.step(action)
        extras = {name: x for name, x in row.items() if name not in _OUTCOME}
        extras |= {PLAIN_OBS: {"obs": self._plain}} if self._keeps_obs else {}
        self._plain = self._host.sight.obs
        read = {name: row[name] for name in ("next_obs", "terminated", "truncated", RESET_ONLY)}
        self._key, self._memory, final, following = self._see(
            self._options, self._key, self._memory, read, self._plain
        )
        reward = extras.pop(AGENT_REWARDS) if self.team and AGENT_REWARDS in row else row["reward"]
        outcome = reward, row["terminated"], row["truncated"], extras
        return following, TimeStep(final, *outcome, metrics=self._host.step_metrics)

    def set_options(self, options: Mapping[str, Any]) -> None:
        others = dict(options)
        if self._name in others:
            self._options = as_options(self._name, {self._name: others.pop(self._name)})
        if others:
            self.env.set_options(others)

    def metrics(self) -> Mapping[str, float]:
        return self.env.metrics()

    def set_step_count(self, steps: int) -> None:
        self.env.set_step_count(steps)

    def zero_episode_clocks(self) -> None:
        self.env.zero_episode_clocks()

    def close(self) -> None:
        self.env.close()

    def _filter(self, options: Mapping[str, Any]) -> Filter:
        return filter_for(self._host.spec, FILTERS[self._name], options[self._name])

    def _starting(self, options: Any, key: jax.Array, obs: Any) -> Any:
        key, own = jax.random.split(key)
        keys = jax.random.split(own, self.num_envs)
        return key, *jax.vmap(self._filter(options).start)(keys, obs)

    def _acting(self, options: Any, memory: Any, action: Any) -> Any:
        return jax.vmap(self._filter(options).act)(memory, action)

    def _seeing(self, options: Any, key: jax.Array, memory: Any, row: Row, obs: Any) -> Any:
        key, own = jax.random.split(key)
        keys = jax.random.split(own, self.num_envs)
        going = jax.vmap(self._filter(options).see)(keys, memory, row["next_obs"])
        key, *fresh = self._starting(options, key, obs)
        begins = row["terminated"] | row["truncated"] | row[RESET_ONLY]
        choose = partial(jax.vmap(jnp.where), begins)
        memory, following = jax.tree.map(choose, tuple(fresh), going)
        return key, memory, going[1], following
