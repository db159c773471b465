"""Preparing a rollout: leaving out bad transitions, and normalising observations and returns.

The running statistics are in a state's `normalizers`. One that is off is absent from there.
"""

from typing import Any

import jax
import jax.numpy as jnp

from purerl.core.agent import Metrics, TrainState
from purerl.core.rollout import RESET_ONLY, Rollout
from purerl.core.spaces import Box, ObservationSpace, Space
from purerl.ops.bad_numbers import finite_rows, zero_nonfinite, zero_rows
from purerl.ops.moments import Moments
from purerl.ops.objectives import running_returns
from purerl.ops.shards import max_over_shards

LONGEST_HORIZON = 1000  # In steps, for a discount of 1 or nearly so.


def screen(rollout: Rollout) -> tuple[Rollout, jax.Array, Metrics]:
    """The rollout with only finite numbers, which rows to learn from, and `nonfinite_count`.

    A row is left out if it had a NaN or an infinity, or if its simulator only reset in it.
    """
    read = rollout.obs, rollout.action, rollout.reward, rollout.next_obs
    valid = finite_rows(read, rollout.terminated.shape)
    metrics = {"nonfinite_count": valid.size - valid.sum(dtype=jnp.float32)}
    if RESET_ONLY in rollout.extras:
        valid &= ~rollout[RESET_ONLY]
    fields = zero_nonfinite(rollout.fields())
    # These go by row: a logit of minus infinity in a valid one forbids its action.
    for name in sorted({"reward", "actor_output"} & fields.keys()):
        fields[name] = zero_rows(rollout[name], ~valid)
    return Rollout.from_fields(fields), valid, metrics


def obs_normalizers(space: ObservationSpace, wanted: bool) -> dict[str, Any]:
    """The start of a state's `normalizers`: moments for each Box. Categories have none."""

    def empty(part: Space) -> Moments | None:
        return Moments.empty(part.shape) if isinstance(part, Box) else None

    return {"obs": jax.tree.map(empty, space)} if wanted else {}


def track_obs(state: TrainState, obs: Any, valid: jax.Array) -> TrainState:
    """Takes the valid observations into their normaliser, if it is on."""
    if "obs" not in state.normalizers:
        return state
    space, moments = state.spec.observation_space, state.normalizers["obs"]
    moments = jax.tree.map(lambda _, m, x: m and m.update(x, valid), space, moments, obs)
    return _with(state, obs=moments)


def with_return_normalizers(
    state: TrainState, num_envs: int, *, value: bool, reward: bool
) -> TrainState:
    """Turns on the normalisers of the critic's targets and of the rewards, in a fresh state."""
    if value:
        state = _with(state, value=Moments.empty())
    if reward:
        extras = state.extras | {"running_return": jnp.zeros(num_envs, jnp.float32)}
        state = _with(state, reward=Moments.empty()).replace(extras=extras)
    return state


def track_rewards(
    state: TrainState, rollout: Rollout, valid: jax.Array, discount: Any
) -> TrainState:
    """Takes each episode's running discounted return into the rewards' normaliser, if it is on."""
    if "reward" not in state.normalizers:
        return state
    ended = rollout.terminated | rollout.truncated
    so_far, sums = running_returns(state.extras["running_return"], rollout.reward, ended, discount)
    state = _with(state, reward=state.normalizers["reward"].update(sums, valid))
    if "largest_return" in state.normalizers:
        state = _track_largest(state, rollout, jnp.where(valid, sums, 0), discount)
    return state.replace(extras=state.extras | {"running_return": so_far})


def with_largest_return(state: TrainState, num_envs: int) -> TrainState:
    """Has `track_rewards` also keep the largest size of a running return, in a fresh state."""
    extras = state.extras | {"running_steps": jnp.zeros(num_envs, jnp.float32)}
    return _with(state, largest_return=jnp.zeros((), jnp.float32)).replace(extras=extras)


def _track_largest(
    state: TrainState, rollout: Rollout, sums: jax.Array, discount: Any
) -> TrainState:
    """Values go on past a time limit, so there a sum counts as if its rewards did too."""
    ended, ones = rollout.terminated | rollout.truncated, jnp.ones_like(sums)
    so_far, steps = running_returns(state.extras["running_steps"], ones, ended, discount)
    share = jnp.minimum(steps * jnp.maximum(1 - discount, 1 / LONGEST_HORIZON), 1)
    sizes = abs(sums) / jnp.where(rollout.truncated & ~rollout.terminated, share, 1)
    latest = max_over_shards(jnp.where(jnp.isfinite(sizes), sizes, 0).max())
    state = _with(state, largest_return=jnp.maximum(state.normalizers["largest_return"], latest))
    return state.replace(extras=state.extras | {"running_steps": so_far})


def reward_scale(state: TrainState) -> Any:
    """What rewards are divided by: the standard deviation of those running returns, or 1."""
    if "reward" not in state.normalizers:
        return 1.0
    moments: Moments = state.normalizers["reward"]
    # Sums that hardly vary would otherwise blow the rewards up.
    return jnp.maximum(moments.deviation, jnp.abs(moments.mean) / 10)


def track_targets(
    state: TrainState, target: jax.Array, valid: jax.Array
) -> tuple[TrainState, jax.Array]:
    """Takes the critic's targets into their normaliser, if it is on, and standardises them."""
    if "value" not in state.normalizers:
        return state, target
    moments = state.normalizers["value"].update(target, valid)
    return _with(state, value=moments), moments.normalize(target)


def from_critic(state: TrainState, output: jax.Array) -> jax.Array:
    """A critic's output, in units of the scaled reward."""
    normalizers = state.normalizers
    return normalizers["value"].denormalize(output) if "value" in normalizers else output


def standardize(x: jax.Array, valid: jax.Array) -> jax.Array:
    """To mean 0 and standard deviation 1, over the valid rows of all shards."""
    return Moments.of(x, valid).normalize(x)


def explained_variance(error: jax.Array, target: jax.Array, valid: jax.Array) -> jax.Array:
    return 1 - jnp.square(Moments.of(error, valid).deviation / Moments.of(target, valid).deviation)


def _with(state: TrainState, **normalizers: Any) -> TrainState:
    return state.replace(normalizers=state.normalizers | normalizers)
