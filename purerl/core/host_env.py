"""What a simulator outside JAX is."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

import jax

from purerl.core.env import TimeStep
from purerl.core.spaces import ActionSpace, ObservationSpace


class HostEnv:
    """A batch of environments that keeps its own state, and resets those that end.

    Every array has a first axis of `num_envs`. NumPy arrays and torch tensors are copied at once,
    so they may be overwritten later. In a `with`, it is closed at the end.

    Attributes:
        observation_space: Of one environment.
        action_space: Of one environment.
        num_envs: How many step together.
        obs_groups: What the config's `obs_groups` is by default.
        extras: The shape and dtype, for one environment, of each entry of `TimeStep.extras`.
    """

    observation_space: ObservationSpace
    action_space: ActionSpace
    num_envs: int
    obs_groups: Mapping[str, str] = MappingProxyType({})
    extras: Mapping[str, jax.ShapeDtypeStruct] = MappingProxyType({})

    def reset(self, seed: int) -> Any:
        """Start an episode in every environment. Returns `obs`."""
        raise NotImplementedError(f"Give {type(self).__name__} a reset(seed) -> obs.")

    def step(self, action: Any) -> tuple[Any, TimeStep]:
        """Returns `obs, TimeStep`: what to act on next, and the outcome before any reset.

        Two boolean extras need no declaring. "reset_only" marks rows that were reset and not
        stepped, which nothing learns from. "no_replay" marks rows to keep out of a replay.
        Each of the `metrics` has a number for each environment, or NaN for one that gives none.
        """
        raise NotImplementedError(f"Give {type(self).__name__} a step(action) -> (obs, TimeStep).")

    def metrics(self) -> Mapping[str, float]:
        """Figures of its own since the last call, which are logged as `env/<name>`."""
        return {}

    def set_step_count(self, steps: int) -> None:
        """How long each environment has trained, for a curriculum that goes by that.

        It is called before the reset of a run that resumes, and before that of an evaluation.
        """

    def zero_episode_clocks(self) -> None:
        """For a simulator whose reset starts episodes part-way. Evaluation needs whole ones."""

    def close(self) -> None:
        """Release the simulator."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def is_simulator(value: Any) -> bool:
    """Whether it is an environment that keeps its own state, outside JAX."""
    task = value.unwrapped if hasattr(type(value), "unwrapped") else None
    return isinstance(value, HostEnv) or is_of_gymnasium(type(value)) or is_lab_task(task)


def is_of_gymnasium(cls: type) -> bool:
    return any(ancestor.__module__.partition(".")[0] == "gymnasium" for ancestor in cls.__mro__)


def is_lab_task(task: Any) -> bool:
    """Of Isaac Lab, or of mjlab, which steps alike. `task` is an unwrapped environment."""
    return all(hasattr(task, name) for name in ("cfg", "device", "num_envs"))
