"""Stored experience."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from purerl.core import checks

Row = dict[str, Any]
"""The named fields of one time step."""

STANDARD_FIELDS = ("obs", "action", "reward", "next_obs", "terminated", "truncated")

# Boolean extras of a simulator outside JAX; see `HostEnv.step`.
RESET_ONLY, NO_REPLAY = "reset_only", "no_replay"

# Extras with an entry for each of the simulator steps that an action may take.
FEATURES, FEATURES_VALID, STEP_REWARDS = "features", "features_valid", "step_rewards"

# A recurrent agent's memory before each row.
MEMORY = "agent_memory"

# A dict of an environment's `TimeStep.metrics`.
METRICS = "env_metrics"

# An expert's rows from a simulator outside JAX, which cannot be asked while tracing.
DEMONSTRATIONS = "demonstrations"


class Rollout(struct.PyTreeNode):
    """Rows stacked over time: each array is `[T, N, ...]`. A field that no step wrote is None.

    Attributes:
        obs: The raw observation that the action answers.
        action: In the environment's units.
        reward: The reward for this row's action.
        next_obs: The observation after the action, before any reset.
        terminated: The task ended with this action.
        truncated: The episode was cut after this action, and not terminated.
        extras: Every other field, by name.
    """

    obs: Any = None
    action: Any = None
    reward: Any = None
    next_obs: Any = None
    terminated: Any = None
    truncated: Any = None
    extras: Mapping[str, Any] = struct.field(default_factory=dict)

    @classmethod
    def from_fields(cls, fields: Row) -> "Rollout":
        extras = {name: value for name, value in fields.items() if name not in STANDARD_FIELDS}
        return cls(**{name: fields.get(name) for name in STANDARD_FIELDS}, extras=extras)

    def fields(self) -> Row:
        """The standard fields and the extras, in one dict."""
        standard = {name: getattr(self, name) for name in STANDARD_FIELDS}
        return {name: x for name, x in standard.items() if x is not None} | dict(self.extras)

    @classmethod
    def concatenate(cls, rollouts: Sequence["Rollout"], axis: int = 1) -> "Rollout":
        """Side by side as more environments, or with `axis=0` one after another."""
        return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis), *rollouts)

    def windows(self, starts: Any, length: int) -> "Rollout":
        """`length` rows of each environment, from its own start. A late start is moved back."""
        take = jax.vmap(partial(jax.lax.dynamic_slice_in_dim, slice_size=length), (1, 0), 1)
        return jax.tree.map(lambda x: take(x, jnp.asarray(starts)), self)

    def __getitem__(self, name: str | slice | tuple[Any, ...]) -> Any:
        """A field, or a part of all: `rollout[2:5]` in time, and `rollout[:, envs]`."""
        if isinstance(name, slice | tuple):
            return jax.tree.map(lambda x: x[name], self)
        fields = self.fields()
        if name not in fields:
            raise KeyError(f"The rollout has no field {name!r}. {checks.suggest(name, fields)}")
        return fields[name]


def recorded(row: Row, name: str) -> Any:
    """A field that only an agent's `act` writes."""
    if name not in row:
        raise ValueError(
            f"The rollout has no {name!r}; collect it with this agent's act, as in "
            "chain(partial(agent.act, state), EnvBatch(env, num_envs))."
        )
    return row[name]
