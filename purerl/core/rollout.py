"""Stored experience, and the composable steps that collect it.

A step is `(carry, row, key) -> (carry, fields)`, and a row is a dict. A step may also have a method
`observe(carry) -> fields`, for what is known before any step of the row has run. That is how a
batch of environments shows `obs` to the policy that precedes it.
"""

from collections.abc import Callable, Mapping, Sequence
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

# Where a team's agents have rewards of their own, these. A row's `reward` is their sum.
AGENT_REWARDS = "agent_rewards"

# Extras for learning alone: a reward in place of the one that is logged, and further terminations.
TRAINING_REWARD, TRAINING_TERMINATED = "training_reward", "training_terminated"

# The part of the reward that pays for exploring.
BONUS = "rnd_bonus"

# In a dict, the observation that an action answers, as it was before any noise or history.
PLAIN_OBS = "plain_obs"

# An expert's rows from a simulator outside JAX, which cannot be asked while tracing.
DEMONSTRATIONS = "demonstrations"


Step = Callable[[Any, Row, jax.Array], tuple[Any, Row]]

# What a replay must not draw again: the action, and the sample that it was made from.
_DRAWN = ("action", "raw_action")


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


def chain(*steps: Step) -> Step:
    """One step that runs `steps` in order, each with its own key and the fields before it.

    Its carry is a tuple with an entry for each step.
    """
    return _Chain(steps)


def unroll(step: Step, carry: Any, key: jax.Array, length: int) -> tuple[Any, Rollout]:
    """Run `step` for `length` rows. `key` is one key, or one for each row."""
    carry, rows = jax.lax.scan(row_maker(step), carry, row_keys(key, length))
    return carry, Rollout.from_fields(rows)


def replay(step: Step, carry: Any, rollout: Rollout) -> tuple[Any, Rollout]:
    """Run `step` over stored rows, differentiably. All it writes is refreshed, except actions."""

    def refresh(carry: Any, row: Row) -> tuple[Any, Row]:
        return _run(step, carry, row, jax.random.key(0))

    stored = rollout.fields()
    carry, fields = jax.lax.scan(refresh, carry, stored)
    return carry, Rollout.from_fields(stored | fields)


def row_maker(step: Step) -> Callable[[Any, jax.Array], tuple[Any, Row]]:
    """`step` as the body of a scan over keys: `(carry, key) -> (carry, whole row)`."""

    def make_row(carry: Any, key: jax.Array) -> tuple[Any, Row]:
        row = _observe(step, carry)
        carry, fields = _run(step, carry, row, key)
        return carry, _merge(row, fields)

    return make_row


def row_keys(key: jax.Array, length: int) -> jax.Array:
    length = checks.count("length", length)
    key = checks.random_key("key", key, (length,))
    return key if key.shape else jax.random.split(key, length)


class _Chain:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps

    def observe(self, carries: Any) -> Row:
        row: Row = {}
        for step, carry in self._with_carries(carries):
            row = _merge(row, _observe(step, carry))
        return row

    def __call__(self, carries: Any, row: Row, key: jax.Array) -> tuple[Any, Row]:
        keys = jax.random.split(key, len(self.steps))
        written: Row = {}
        new_carries = []
        for (step, carry), step_key in zip(self._with_carries(carries), keys, strict=True):
            carry, fields = _run(step, carry, row | written, step_key)
            written = _merge(written, fields)
            new_carries.append(carry)
        return tuple(new_carries), written

    def _with_carries(self, carries: Any) -> list[tuple[Step, Any]]:
        if not isinstance(carries, tuple) or len(carries) != len(self.steps):
            raise ValueError(
                f"A chain of {len(self.steps)} steps needs a tuple of as many carries, not "
                f"{jax.tree.structure(carries)}. Give None for a step that has none."
            )
        return list(zip(self.steps, carries, strict=True))


def _observe(step: Step, carry: Any) -> Row:
    return step.observe(carry) if hasattr(step, "observe") else {}


def _run(step: Step, carry: Any, row: Row, key: jax.Array) -> tuple[Any, Row]:
    try:
        carry, fields = step(carry, dict(row), key)
    except KeyError as error:
        error.add_note(f"The row holds {sorted(row)}. Put the step that writes a field first.")
        raise
    return carry, fields | {name: row[name] for name in _DRAWN if name in row and name in fields}


def _merge(row: Row, fields: Row) -> Row:
    if twice := sorted(row.keys() & fields.keys()):
        raise ValueError(f"Two steps write the field {twice[0]!r}; rename it in one of them.")
    return row | fields
