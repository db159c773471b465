"""What changes observations and actions on their way: history, delay and noise.

A filter is pure functions of one environment's memory, so the same one serves an `Env` and a
simulator outside JAX.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks, spaces
from purerl.core.env import Env, EnvSpec, TimeStep, Wrapper
from purerl.core.rollout import PLAIN_OBS
from purerl.core.spaces import ALIVE, MASK, Box, Space
from purerl.envs.contract import checked

MAX_STEPS = 10_000  # Of a history or a delay.


class Filter:
    """By default it changes nothing. `check(name, value)` needs no environment."""

    check: ClassVar[checks.Check]
    changes_obs: ClassVar[bool] = True

    def __init__(self, value: Any, observation_space: Any, action_space: Any) -> None:
        self.value = type(self).check(type(self).__name__, value)
        self.observation_space, self.action_space = observation_space, action_space

    def start(self, key: jax.Array, obs: Any) -> tuple[Any, Any]:
        """The memory and the observation as an episode begins."""
        return self.see(key, None, obs)

    def act(self, memory: Any, action: Any) -> tuple[Any, Any]:
        return memory, action

    def see(self, key: jax.Array, memory: Any, obs: Any) -> tuple[Any, Any]:
        return memory, obs


def _steps(minimum: int) -> checks.Check:
    def check(name: str, value: Any) -> int:
        if (steps := checks.whole(minimum)(name, value)) > MAX_STEPS:
            raise ValueError(f"{name} is {steps:,}; use at most {MAX_STEPS:,} steps.")
        return steps

    return check


def _one_or_by_entry(check: checks.Check) -> checks.Check:
    by_entry = checks.mapping_of(check, "{'policy': ...}")
    return lambda name, value: (by_entry if isinstance(value, Mapping) else check)(name, value)


def _delays(name: str, value: Any) -> tuple[int, int]:
    given = checks.one_or_more(name, value, _steps(0))
    if len(given) > 2 or given[0] > given[-1]:
        raise ValueError(f"{name} is {value!r}; give the steps, or the least and the most.")
    return given[0], given[-1]


def _deviation(name: str, value: Any) -> Any:
    is_listed = isinstance(value, list | tuple)
    return checks.non_negative(name, checks.array(name, value) if is_listed else value)


class History(Filter):
    check = _one_or_by_entry(_steps(1))

    def __init__(self, value: Any, observation_space: Any, action_space: Any) -> None:
        super().__init__(value, observation_space, action_space)
        self._plain = observation_space
        self._lengths = for_each_part("History", self.value, observation_space, lambda _: True)
        self.observation_space = self._map(lambda n, x: spaces.stacked(x, n), observation_space)

    def start(self, key: jax.Array, obs: Any) -> tuple[Any, Any]:
        stack = self._map(lambda length, x: jnp.broadcast_to(x, (length, *x.shape)), obs)
        return stack, stack

    def see(self, key: jax.Array, memory: Any, obs: Any) -> tuple[Any, Any]:
        stack = self._map(lambda _, x, old: jnp.concatenate([old[1:], x[None]]), obs, memory)
        return stack, stack

    def _map(self, function: Callable[..., Any], *trees: Any) -> Any:
        def of_part(_: Space, length: int | None, x: Any, *others: Any) -> Any:
            return x if length is None else function(length, x, *others)

        return jax.tree.map(of_part, self._plain, self._lengths, *trees)


class ObservationNoise(Filter):
    check = _one_or_by_entry(_deviation)

    def __init__(self, value: Any, observation_space: Any, action_space: Any) -> None:
        super().__init__(value, observation_space, action_space)
        self._deviations = for_each_part(
            "ObservationNoise", self.value, observation_space, spaces.is_float
        )
        self.observation_space = jax.tree.map(_noisy_space, observation_space, self._deviations)

    def see(self, key: jax.Array, memory: Any, obs: Any) -> tuple[Any, Any]:
        keys = iter(jax.random.split(key, len(jax.tree.leaves(obs))))

        def noisy(x: jax.Array, deviation: Any) -> jax.Array:
            if deviation is None:
                return x
            return (x + deviation * jax.random.normal(next(keys), x.shape)).astype(x.dtype)

        return None, jax.tree.map(noisy, obs, self._deviations)


def _noisy_space(part: Space, deviation: Any) -> Space:
    if deviation is None:
        return part
    if (shape := np.shape(deviation)) != part.shape[len(part.shape) - len(shape) :]:
        raise ValueError(
            f"ObservationNoise has deviations of shape {shape}, for the observation {part}; give "
            "one number, or one for each entry."
        )
    return Box(-np.inf, np.inf, part.shape, part.dtype)


class ActionDelay(Filter):
    check, changes_obs = _delays, False

    def start(self, key: jax.Array, obs: Any) -> tuple[Any, Any]:
        low, high = self.value

        def waiting(part: Space) -> jax.Array:
            if isinstance(part, Box):
                bounds = part.low, part.high
            else:
                first, sizes = spaces.category_range(part)
                bounds = first, first + sizes - 1
            rest = np.clip(np.zeros(part.shape), *bounds).astype(spaces.array_dtype(part))
            return jnp.broadcast_to(rest, (high + 1, *part.shape))

        delay = jax.random.randint(key, (), low, high + 1, jnp.int32)
        return (jax.tree.map(waiting, self.action_space), delay), obs

    def act(self, memory: Any, action: Any) -> tuple[Any, Any]:
        def pushed(old: jax.Array, x: Any) -> jax.Array:
            return jnp.concatenate([jnp.asarray(x, old.dtype).reshape(old[:1].shape), old[:-1]])

        queue, delay = jax.tree.map(pushed, memory[0], action), memory[1]
        return (queue, delay), jax.tree.map(lambda x: x[delay], queue)


class ForEachAgent(Filter):
    """Another filter, of which each of a team's agents has its own. Who is alive passes it by."""

    def __init__(self, kind: type[Filter], value: Any, spec: EnvSpec) -> None:
        assert spec.team is not None
        own = jax.tree.map(spaces.unstacked, (spec.observation_space, spec.action_space))
        self._filter, self._size = kind(value, _without_alive(own[0]), own[1]), spec.team.size
        filtered = spec.team.stack(self._filter.observation_space)
        self.observation_space = _with_alive(filtered, spec.observation_space)

    def start(self, key: jax.Array, obs: Any) -> tuple[Any, Any]:
        keys = jax.random.split(key, self._size)
        memory, seen = jax.vmap(self._filter.start)(keys, _without_alive(obs))
        return memory, _with_alive(seen, obs)

    def act(self, memory: Any, action: Any) -> tuple[Any, Any]:
        return jax.vmap(self._filter.act)(memory, action)

    def see(self, key: jax.Array, memory: Any, obs: Any) -> tuple[Any, Any]:
        keys = jax.random.split(key, self._size)
        memory, seen = jax.vmap(self._filter.see)(keys, memory, _without_alive(obs))
        return memory, _with_alive(seen, obs)


def _without_alive(obs: Any) -> Any:
    return {name: obs[name] for name in obs if name != ALIVE} if _has(obs, ALIVE) else obs


def _with_alive(obs: Any, source: Any) -> Any:
    return obs | {ALIVE: source[ALIVE]} if _has(source, ALIVE) else obs


def filter_for(spec: EnvSpec, kind: type[Filter], value: Any) -> Filter:
    if spec.team is not None:
        return ForEachAgent(kind, value, spec)
    return kind(value, spec.observation_space, spec.action_space)


def for_each_part(name: str, value: Any, space: Any, suits: Callable[[Space], bool]) -> Any:
    """A tree like the space: the value for each part that it reaches, and elsewhere None."""

    def spread(value: Any, space: Any) -> Any:
        return jax.tree.map(lambda part: value if suits(part) else None, space)

    def check_reached(label: str, found: Any, space: Any) -> None:
        if not jax.tree.leaves(found):
            raise ValueError(f"{label} reaches nothing in the observation {space}; leave it out.")

    if not isinstance(value, Mapping):
        found = spread(value, space)
        found = found | {MASK: spread(None, space[MASK])} if _has(space, MASK) else found
        check_reached(name, found, space)
        return found
    if not isinstance(space, Mapping):
        raise ValueError(
            f"{name} is {dict(value)}, and the observation is {space}; give one value."
        )
    for entry in value.keys() - (known := space.keys() - {MASK}):
        raise ValueError(f"{name} has the unknown entry {entry!r}. {checks.suggest(entry, known)}")
    found = {entry: spread(value.get(entry), part) for entry, part in space.items()}
    for entry in value:
        check_reached(f"{name}[{entry!r}]", found[entry], space[entry])
    return found


def _has(space: Any, entry: str) -> bool:
    return isinstance(space, Mapping) and entry in space


class Nesting(Wrapper):
    """A wrapper whose state is a tuple that begins with the wrapped environment's."""

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        if name == "render":
            return lambda state: found(state[0])
        if name == "render_html":
            return lambda states, *rest: found([state[0] for state in states], *rest)
        return found


class Filtered(Nesting):
    """An `Env` behind a filter. One that changes observations keeps them in `plain_obs`."""

    def __init__(self, env: Env, kind: type[Filter], value: Any) -> None:
        super().__init__(inner := checked(env))
        self._filter = filter_for(inner.spec, kind, value)
        self.observation_space = self._filter.observation_space
        self._keeps_obs = kind.changes_obs and PLAIN_OBS not in inner.spec.extras

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        own_key, key = jax.random.split(key)
        inner, plain = self.env.reset(key)
        memory, obs = self._filter.start(own_key, plain)
        return (inner, memory, plain if self._keeps_obs else None), obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        (inner, memory, plain), (own_key, key) = state, jax.random.split(key)
        memory, action = self._filter.act(memory, action)
        inner, step = self.env.step(key, inner, action)
        memory, obs = self._filter.see(own_key, memory, step.obs)
        if self._keeps_obs:
            step, plain = step.replace(extras={**step.extras, PLAIN_OBS: {"obs": plain}}), step.obs
        return (inner, memory, plain), step.replace(obs=obs)
