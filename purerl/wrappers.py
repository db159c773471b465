"""Wrappers that stand between a policy and a simulator as hardware would.

Each takes anything that `make_env` takes, and one value. Each is also an entry of `env_options`
under its own name, as in `{"History": 4}`, which is how files store it and how sweeps reach it.
"""

import functools
from collections.abc import Mapping
from typing import Any

from purerl.core.env import Env, WrapperOption, is_simulator
from purerl.envs.registry import checked_env, make_env
from purerl.envs.wrapping import check_wrapper_value

__all__ = ["ActionDelay", "ActionRepeat", "History", "ObservationNoise", "Randomize"]


class _Wrapper(WrapperOption):
    def __new__(cls, env: Any = None, *value: Any, **named: Any) -> Any:
        """Around a launched simulator, it is a `HostEnv`."""
        if not is_simulator(env):
            return super().__new__(cls)
        described = super().__new__(cls)
        cls.__init__(described, env, *value, **named)
        return make_env(env, **{described._option: described._value})

    def __init__(self, env: Any, value: Any) -> None:
        name = next(x.__name__ for x in type(self).__mro__ if x.__module__ == __name__)
        check_wrapper_value(name, value)
        self._source, self._option, self._value = env, name, value

    @functools.cached_property
    def env(self) -> Env:  # type: ignore[override]
        """Built only when it is stepped by hand: a config takes the wrapper apart."""
        return checked_env(self._source, {self._option: self._value})


class History(_Wrapper):
    """The latest `length` observations on a new first axis, the oldest first.

    An episode's first observation also fills the places before it. Of a dict it stacks each entry
    but the action mask, or with a dict of lengths only those entries.
    """

    def __init__(self, env: Any, length: int | Mapping[str, int]) -> None:
        super().__init__(env, length)


class ActionDelay(_Wrapper):
    """Each action takes effect `steps` steps late. A pair `(low, high)` is drawn for each episode.

    Until an episode's first action arrives, the environment gets 0, or the bound or the category
    that is nearest to that.
    """

    def __init__(self, env: Any, steps: int | tuple[int, int]) -> None:
        super().__init__(env, steps)


class ObservationNoise(_Wrapper):
    """Adds Gaussian noise to observations. `std` is one number, or an array like an observation.

    Of a dict it reaches each entry of floats, or with a dict of deviations only those entries.
    """

    def __init__(self, env: Any, std: Any) -> None:
        super().__init__(env, std)


class ActionRepeat(_Wrapper):
    """Holds each action for `repeats` steps, or to the episode's end. It needs an `Env`.

    Rewards add up. The time limit and `gamma` still go by the environment's own steps.
    """

    def __init__(self, env: Any, repeats: int) -> None:
        super().__init__(env, repeats)


class Randomize(_Wrapper):
    """Draws options anew at each reset, uniformly from `ranges`: `{name: (low, high)}`.

    `env` is in JAX, and takes those options as arrays: an id, or a gymnax environment. Bounds may
    be arrays, and a name may be another wrapper's, such as "ObservationNoise".
    """

    def __init__(self, env: Any, ranges: Mapping[str, Any]) -> None:
        super().__init__(env, ranges)
