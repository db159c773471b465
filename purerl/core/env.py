"""What an environment is, in JAX and outside it, and what an agent may know of one."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self, TypeVar

import jax
from flax import struct

from purerl.core import checks
from purerl.core.spaces import ActionSpace, ObservationSpace, stacked


class TimeStep(struct.PyTreeNode):
    """The outcome of one action.

    Attributes:
        obs: The observation that follows it, also when the episode has ended.
        reward: A scalar, or for a `Team` that does not share it, one for each agent.
        terminated: The task has ended, so the future is worth nothing.
        truncated: The episode is cut short, and the future still counts. The library applies
            `max_episode_steps` itself; this is for other cuts.
        extras: Named arrays. Rollouts keep them, and evaluation sums the scalars by episode.
        duration: The simulator steps that the action took, or None where it is always one.
        metrics: Named numbers to log: `env/NAME` is the mean over steps, and `env/final/NAME` the
            mean over the last steps of episodes.
        next_level: The `level` of the next episode, should this step be the last. None where the
            environment has no levels.
    """

    obs: Any
    reward: Any
    terminated: Any
    truncated: Any = False
    extras: Mapping[str, Any] = struct.field(default_factory=dict)
    duration: Any = None
    metrics: Mapping[str, Any] = struct.field(default_factory=dict)
    next_level: Any = None


@dataclasses.dataclass(frozen=True, init=False)
class Team:
    """As an environment's attribute `team`, it says that several agents act at each step.

    Each part of an observation and of an action then has a first axis of agents. An episode ends
    for all at once. An observation may have an entry "alive", with a flag for each agent.

    Args:
        agents: Their names, or how many they are.
        shared_reward: A step gives one reward for the team, and not one for each agent.
    """

    names: tuple[str, ...]
    shared_reward: bool

    def __init__(self, agents: int | Sequence[str], *, shared_reward: bool = False) -> None:
        if not isinstance(agents, list | tuple):
            agents = [f"agent_{i}" for i in range(checks.count("Team's agents", agents))]
        names = tuple(map(str, agents))
        if not names or len(set(names)) < len(names):
            raise ValueError(f"Team's agents are {list(names)}; give each a name of its own.")
        vars(self).update(names=names, shared_reward=checks.flag("shared_reward", shared_reward))

    @property
    def size(self) -> int:
        """The number of agents."""
        return len(self.names)

    def stack(self, space: Any) -> Any:
        """The team's space, from that of one agent."""
        return jax.tree.map(lambda part: stacked(part, self.size), space)


class Env:
    """One unbatched environment, as pure functions with no auto-reset.

    The library batches it, resets it, counts its episodes and applies its time limit.

    An attribute `score` may name one of its `TimeStep.metrics`. The best policy and the ranking of
    a sweep then go by that metric's value at the end of an episode, in place of the return.

    One with a curriculum of its own has the attributes `level`, where training starts, and
    `eval_level`, and gives `TimeStep.next_level`. Its `reset` and `step` read `self.level`, which
    the library sets for each episode.

    One with several agents has a `Team` as its attribute `team`.

    Set `staggered_resets = True` where a reset is dear and episodes end at different times. Only
    those that have ended are then reset, a few at once, and not the whole batch.
    """

    observation_space: ObservationSpace
    action_space: ActionSpace
    max_episode_steps: int | None = None

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        """Start an episode. Returns `state, obs`."""
        raise NotImplementedError(f"Give {type(self).__name__} a reset(key) -> (state, obs).")

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        """Take one action. Returns `state, TimeStep`."""
        raise NotImplementedError(
            f"Give {type(self).__name__} a step(key, state, action) -> (state, TimeStep)."
        )


class BatchedEnv:
    """A batch of environments in JAX, as pure functions with no auto-reset.

    It is for a simulator that steps its whole batch at once, where `vmap` would not do. Its spaces
    and other attributes are those of one `Env`. Arrays of its state with no axis of `num_envs` are
    common to the batch, and stay as they are when episodes begin anew.
    """

    observation_space: ObservationSpace
    action_space: ActionSpace
    max_episode_steps: int | None = None

    def reset(self, key: jax.Array, num_envs: int) -> tuple[Any, Any]:
        """Start an episode in each of `num_envs`, of which there may be any number."""
        name = type(self).__name__
        raise NotImplementedError(f"Give {name} a reset(key, num_envs) -> (state, obs).")

    def step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, TimeStep]:
        """Take an action in each. Returns `state, TimeStep`, whose arrays begin with the batch."""
        name = type(self).__name__
        raise NotImplementedError(f"Give {name} a step(key, state, action) -> (state, TimeStep).")


class _FromInner:
    """An attribute read from the wrapped environment, until the wrapper sets its own."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, wrapper: Any, owner: type) -> Any:
        return self if wrapper is None else getattr(wrapper.env, self.name)


class Wrapper(Env):
    """An environment that leaves all it does not override to `env`."""

    observation_space: Any = _FromInner()
    action_space: Any = _FromInner()
    max_episode_steps: Any = _FromInner()

    def __init__(self, env: Env) -> None:
        if not isinstance(env, Env):
            raise TypeError(
                f"{type(self).__name__} wraps a purerl.Env, not {env!r}; "
                "pass it through purerl.make_env first."
            )
        self.env = env

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        return self.env.reset(key)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        return self.env.step(key, state, action)

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("_"):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.env, name)


class WrapperOption(Wrapper):
    """The base of `purerl.wrappers`, each of which stands for an entry of `env_options`."""

    _source: Any
    _option: str
    _value: Any

    def __repr__(self) -> str:
        return f"{self._option}({self._source!r}, {self._value!r})"


def unwrapped_id(env: Any) -> Any:
    """The id or the object within any of `purerl.wrappers`."""
    return unwrapped_id(env._source) if isinstance(env, WrapperOption) else env


E = TypeVar("E", bound=Env)


def at_level(env: E, level: Any) -> E:
    """A copy whose innermost environment has that `level`. None changes nothing."""
    if level is None:
        return env
    copied = copy.copy(env)
    if isinstance(env, Wrapper):
        vars(copied)["env"] = at_level(env.env, level)
    if not isinstance(env, Wrapper) or "level" in dir(env):
        vars(copied)["level"] = level
    return copied


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """All that an agent knows of its environment.

    Attributes:
        observation_space: A space, or a dict of spaces.
        action_space: A space, or a dict or a tuple of spaces.
        extras: The shape and dtype of each entry of `TimeStep.extras`.
        has_duration: Whether its steps give a `duration`.
        obs_groups: What the config's `obs_groups` is by default.
        demonstrations: The environment's `demonstrations(key, n)`, or for a simulator outside JAX,
            the name of the rollout's field that holds them. A state's spec has no function.
        expert_metrics: Figures of the expert behind those, for the logs.
        origin: In the spec that `Config.build` gets, which has the standard form of each space,
            the spec with the environment's own spaces.
        team: The environment's, or None. `Config.build` gets the spaces of one of its agents.
        frame_stack: Whether an observation is a stack of the latest frames; see `HostEnv`.
    """

    observation_space: ObservationSpace
    action_space: ActionSpace
    extras: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    has_duration: bool = False
    obs_groups: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    demonstrations: Any = dataclasses.field(default=None, compare=False, repr=False)
    expert_metrics: Mapping[str, float] = dataclasses.field(default_factory=dict, compare=False)
    origin: "EnvSpec | None" = dataclasses.field(default=None, compare=False, repr=False)
    team: Team | None = None
    frame_stack: bool = False
    # Categories are equal whatever their dtype, and two specs are not.
    dtypes: tuple[Any, ...] = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        parts = jax.tree.leaves((self.observation_space, self.action_space))
        vars(self)["dtypes"] = tuple(part.dtype for part in parts)

    def __hash__(self) -> int:
        return hash(tuple(jax.tree.leaves((self.observation_space, self.action_space))))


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
        team: Optional: a `Team`, where several agents act.
        stacks_frames: Optional: True if an observation is one array of the latest frames, the
            oldest first. A replay buffer then stores each frame once.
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

    def set_options(self, options: Mapping[str, Any]) -> None:
        """Change some of its `env_options` in mid-run, for a curriculum. By default, attributes."""
        set_attributes(self, options)

    def zero_episode_clocks(self) -> None:
        """For a simulator whose reset starts episodes part-way. Evaluation needs whole ones."""

    def close(self) -> None:
        """Release the simulator."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def set_attributes(env: Any, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if not (found := [x for x in (name, f"_{name}") if hasattr(env, x)]):
            raise ValueError(
                f"schedules has 'env_options.{name}', and {type(env).__name__} has no attribute of "
                "that name; keep the option in one, and read it at each reset or step."
            )
        setattr(env, found[0], value)


def is_simulator(value: Any) -> bool:
    """Whether it is an environment that keeps its own state, outside JAX."""
    task = value.unwrapped if hasattr(type(value), "unwrapped") else None
    return isinstance(value, HostEnv) or is_of_a_host_suite(type(value)) or is_lab_task(task)


def is_of_a_host_suite(cls: type) -> bool:
    return is_of("gymnasium", cls) or is_of("pettingzoo", cls)


def is_of(package: str, cls: type) -> bool:
    return any(ancestor.__module__.partition(".")[0] == package for ancestor in cls.__mro__)


def is_lab_task(task: Any) -> bool:
    """Of Isaac Lab, or of mjlab, which steps alike. `task` is an unwrapped environment."""
    return all(hasattr(task, name) for name in ("cfg", "device", "num_envs"))
