"""Wrappers as entries of `env_options`: telling them from a suite's own, and putting them on."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.env import BatchedEnv, Env, TimeStep, WrapperOption, at_level
from purerl.envs import filters
from purerl.envs.batched import is_natively_batched
from purerl.envs.repeat import ActionRepeat

FILTERS: dict[str, type[filters.Filter]] = {
    kind.__name__: kind for kind in (filters.ActionDelay, filters.ObservationNoise, filters.History)
}
REPEAT, RANDOMIZE, ORDER = "ActionRepeat", "Randomize", "wrapper_order"
_USUAL_ORDER = "ActionDelay", REPEAT, "ObservationNoise", "History"  # From the inside out.
COUNTED = "ActionDelay", REPEAT, "History"
WRAPPER_OPTIONS = (*_USUAL_ORDER, RANDOMIZE, ORDER)

_NO_DRAWS = (
    f"env steps as one batch, so {RANDOMIZE} cannot build it for each episode; draw in reset."
)

Options = Mapping[str, Any]


def check_wrapper_value(name: str, value: Any) -> Any:
    own = {REPEAT: checks.count, RANDOMIZE: _ranges}
    return (own[name] if name in own else FILTERS[name].check)(name, value)


def unfolded(env: Any, options: Options) -> tuple[Any, dict[str, Any]]:
    """What is inside any of `purerl.wrappers`, and those as options. Given options come first."""
    own: dict[str, Any] = {}
    while isinstance(env, WrapperOption) and (env._option not in own or env._option == RANDOMIZE):
        value = {**env._value, **own[RANDOMIZE]} if env._option in own else env._value
        own, env = {env._option: None} | own | {env._option: value}, env._source
    if (order := [x for x in own if x != RANDOMIZE]) != [x for x in _USUAL_ORDER if x in own]:
        own[ORDER] = order
    for name, value in options.items():
        are_dicts = isinstance(value, Mapping) and isinstance(own.get(name), Mapping)
        own[name] = {**own[name], **value} if are_dicts else value
    return env, own


def split_options(options: Options) -> tuple[dict[str, Any], dict[str, Any]]:
    """The environment's own, and the wrappers' from the inside out. One that is None is off."""
    listed = checks.sequence_of(checks.anything, "['History']")(ORDER, options.get(ORDER, ()))
    for name in (name for name in listed if name not in _USUAL_ORDER):
        raise ValueError(f"{ORDER} has {name!r}. {checks.suggest(name, _USUAL_ORDER)}")
    waiting = iter(dict.fromkeys(listed))
    order = [next(waiting) if name in listed else name for name in _USUAL_ORDER] + [RANDOMIZE]
    wrappers = {name: options[name] for name in order if options.get(name) is not None}
    return {name: x for name, x in options.items() if name not in WRAPPER_OPTIONS}, wrappers


def wrapped(make: Callable[..., Env], id: Any, options: Options) -> Env:
    """`make(id, **its own options)`, within the wrappers that the others name."""
    own, wrappers = split_options(options)
    if RANDOMIZE in wrappers:
        if isinstance(id, BatchedEnv):
            raise ValueError(_NO_DRAWS)
        if isinstance(id, Env):
            raise ValueError(
                f"{RANDOMIZE} builds env anew from its options, and env is a finished "
                f"{type(id).__name__}; give its class an id with purerl.register_env."
            )
        rest = {name: x for name, x in options.items() if name != RANDOMIZE}
        return Randomized(lambda options: wrapped(make, id, options), rest, wrappers[RANDOMIZE])
    with hinting(own):
        env = make(id, **own)
    for name, value in wrappers.items():
        if name == REPEAT:
            env = ActionRepeat(env, check_wrapper_value(name, value))
        else:
            env = filters.Filtered(env, FILTERS[name], value)
    # Its rule for vmap would run after the repeats' loop is traced, and find the options gone.
    if checks.is_traced(own) and is_natively_batched(env) and hasattr(env, "repeats"):
        raise ValueError(
            f"env steps as one batch and repeats its actions, so {' and '.join(own)} cannot be "
            "traced; fix their values, or repeat the action within its own step."
        )
    return env


@contextlib.contextmanager
def hinting(options: Options) -> Iterator[None]:
    """Around building an environment, which may refuse an option that was meant as a wrapper."""
    try:
        yield
    except ValueError as error:
        for name in WRAPPER_OPTIONS:
            if any(x.replace("_", "").lower() == name.lower() and x in str(error) for x in options):
                raise ValueError(f"{error} The wrapper is spelt {name}.") from None
        raise


def option_at(options: Any, name: str) -> Any:
    """Dots reach within dicts and lists. None if there is no such entry."""
    if options is None:
        return None
    key, rest = _step_into(options, name)
    found = options.get(key) if isinstance(options, Mapping) else options[key]
    return option_at(found, rest) if rest else found


def with_options(options: Any, values: Options) -> Any:
    """A copy with those values, by names as `option_at` takes them."""
    for name, value in values.items():
        key, rest = _step_into(options, name)
        options = dict(options) if isinstance(options, Mapping) else list(options)
        if rest and isinstance(options, dict) and options.get(key) is None:
            options[key] = {}
        options[key] = with_options(options[key], {rest: value}) if rest else value
    return options


def _step_into(options: Any, name: str) -> tuple[Any, str]:
    """A key and the rest of the name. Keys may have dots of their own, as Playground's do."""
    if not isinstance(options, Mapping):
        index, _, rest = name.partition(".")
        if not (isinstance(options, list | tuple) and index in map(str, range(len(options)))):
            raise ValueError(f"The option {options!r} has no entry {name!r}; name it whole.")
        return int(index), rest
    starts = [
        key
        for key in (*options, *WRAPPER_OPTIONS)
        if name.startswith(f"{key}.") and name not in options
    ]
    return (starts[0], name[len(starts[0]) + 1 :]) if starts else (name, "")


@contextlib.contextmanager
def varying(what: str) -> Iterator[None]:
    """Around building an environment from options that are traced."""
    try:
        yield
    except (ValueError, TypeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"{what} varies within one compiled program, so the environment must take it as an "
            f"array, and it may set no shape, bound or count. Vary another option. ({reason})"
        ) from error


def _ranges(name: str, value: Any) -> dict[str, Any]:
    """One that is None is off."""
    given = checks.mapping_of(checks.optional(_range), "{'gravity': (8, 12)}")(name, value)
    for option in (x for x in given if x.partition(".")[0] in COUNTED):
        raise ValueError(
            f"{name} has {option!r}, which counts steps; only a delay can be drawn, as "
            "ActionDelay: [0, 2]."
        )
    return {option: given[option] for option in sorted(given) if given[option] is not None}


def _range(name: str, bounds: Any) -> tuple[Any, Any]:
    if (isinstance(bounds, list | tuple) or np.ndim(bounds)) and len(bounds) == 2:
        low, high = (checks.finite(name, checks.array(name, x) * 1.0) for x in bounds)
        shapes = {np.shape(low), np.shape(high)} - {()}
        if len(shapes) <= 1 and (checks.is_traced((low, high)) or np.all(low <= high)):
            return low, high
    raise ValueError(f"{name} is {bounds!r}; give the lowest and the highest value, as (8, 12).")


class Randomized(filters.Nesting):
    """Builds its environment anew from each episode's options, and logs the single numbers."""

    def __init__(self, make: Callable[[Options], Env], options: Options, ranges: Any) -> None:
        self._make, self._options = make, options
        self._ranges = _ranges(RANDOMIZE, ranges)
        for name in (name for name in self._ranges if option_at(options, name) is not None):
            raise ValueError(
                f"env_options has {name}, and {RANDOMIZE} also draws it; keep one. To turn the "
                f"draw off, set {RANDOMIZE}.{name} to null."
            )
        for end in (0, 1):  # The environment's own checks see no traced value.
            env = make(with_options(options, {name: x[end] for name, x in self._ranges.items()}))
        if is_natively_batched(env):
            raise ValueError(_NO_DRAWS)
        super().__init__(env)

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        key, *keys = jax.random.split(key, 1 + len(self._ranges))
        drawn = {
            name: jax.random.uniform(own, jnp.shape(low + high), jnp.float32, low, high)
            for own, (name, (low, high)) in zip(keys, self._ranges.items(), strict=True)
        }
        state, obs = self._with(drawn).reset(key)
        return (state, drawn), obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        inner, drawn = state
        inner, step = self._with(drawn).step(key, inner, action)
        shown = {f"{RANDOMIZE}.{name}": x for name, x in drawn.items() if not x.ndim}
        return (inner, drawn), step.replace(metrics={**step.metrics, **shown})

    def _with(self, drawn: Options) -> Env:
        with varying(f"Each of {RANDOMIZE}'s {', '.join(drawn)}"):
            env = self._make(with_options(self._options, drawn))
        return at_level(env, self.level if hasattr(self, "eval_level") else None)
