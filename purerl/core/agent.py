"""What an agent is, and the state that it is a function of."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import struct

from purerl.core.env import EnvSpec
from purerl.core.rollout import Rollout, Row

Metrics = dict[str, jax.Array]

WEIGHT = "@weight"
"""Among an update's metrics, `NAME@weight` is not logged, and is the weight of `NAME`."""


def carried_weights(metrics: Metrics) -> Metrics:
    return {name: metrics[name + WEIGHT] for name in metrics if name + WEIGHT in metrics}


class TrainState(struct.PyTreeNode):
    """All that an agent has learned.

    Attributes:
        spec: The environment's spaces. Static.
        params: Parameters by role, such as "actor" and "critic".
        opt_state: Optimiser state by role.
        normalizers: Running moments by name: "obs", "value" and "reward", where they are on.
        iteration: The updates so far, as an int32. Everything that changes with time reads it.
        extras: Whatever else the algorithm keeps. A warm start does not carry it over.
    """

    spec: EnvSpec = struct.field(pytree_node=False)
    params: dict[str, Any] = struct.field(default_factory=dict)
    opt_state: dict[str, Any] = struct.field(default_factory=dict)
    normalizers: dict[str, Any] = struct.field(default_factory=dict)
    iteration: Any = np.int32(0)
    extras: dict[str, Any] = struct.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent:
    """An algorithm, as pure functions of a `TrainState`.

    Attributes:
        init: `(key) -> TrainState`.
        act: `(state, memory, row, key, *, greedy=False) -> (memory, fields)`. The row holds a
            batch of raw `obs` and `first`; the fields hold `action`, in the environment's units.
        update: `(state, rollout, key) -> (state, metrics)`. Metrics are scalars or small
            arrays. Over a log point, names that end in `_count` are summed, and others averaged.
        value: `(state, obs, action=None) -> value`, in reward units.
        init_memory: `(num_envs) -> memory`, which `act` carries from one step to the next.
        metric_weights: `(metrics) -> weights` by name, for those of an update's metrics that do
            not weigh 1 in their average: a loss weighs nothing where no step was taken. By
            default it gives the entries `NAME@weight`, which gradient steps put beside `NAME`.
        warm_start: `(state) -> state`, for one that has just taken the parameters of another run.
    """

    init: Callable[[jax.Array], TrainState]
    act: Callable[..., tuple[Any, Row]]
    update: Callable[[TrainState, Rollout, jax.Array], tuple[TrainState, Metrics]]
    value: Callable[..., jax.Array]
    init_memory: Callable[[int], Any] = lambda num_envs: None
    metric_weights: Callable[[Metrics], Metrics] = carried_weights
    warm_start: Callable[[TrainState], TrainState] = lambda state: state

    def replace(self, **functions: Callable[..., Any]) -> "Agent":
        return dataclasses.replace(self, **functions)


def check_single(state: Any) -> TrainState:
    """Refuse anything but the state of one run."""
    if not isinstance(state, TrainState):
        raise TypeError(f"state is a {type(state).__name__}; pass a TrainState: result.state.")
    if np.ndim(state.iteration):
        raise ValueError(
            f"state holds runs of shape {np.shape(state.iteration)}. Take one with "
            "jax.tree.map(lambda x: x[0], state), or jax.vmap over them."
        )
    return state
