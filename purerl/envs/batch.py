"""A batch of environments as a step: time limits, final observations and fresh resets."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from purerl.core import checks
from purerl.core.env import Env, at_level
from purerl.core.rollout import AGENT_REWARDS, METRICS, Row
from purerl.envs.batched import batch_axes, is_common, with_common_unbatched
from purerl.envs.contract import checked, checked_action
from purerl.envs.options import step_through_wrappers
from purerl.fast.costs import is_worth_skipping
from purerl.fast.loops import only_if
from purerl.fast.resets import where_due
from purerl.fast.switch import uses_tricks
from purerl.fast.vmap_rules import any_in_any_lane
from purerl.ops.bad_numbers import finite_rows


class BatchState(struct.PyTreeNode):
    """Each environment's own state, its observation, its episode's steps so far and any level."""

    state: Any
    obs: Any
    time: jax.Array
    level: jax.Array | None = None


class EnvBatch:
    """`num_envs` copies of an environment, as a step whose carry comes from `reset`.

    Each row begins with its `obs` and `first`. It reads `action`, and writes `reward`, `next_obs`,
    `terminated`, `truncated`, the environment's extras, and any `duration`, `env_metrics` and
    `agent_rewards`. An episode whose observation is not finite is truncated, so that a simulation
    that blew up starts again.
    """

    def __init__(self, env: Env, num_envs: int) -> None:
        self.env = checked(env)
        self.num_envs = checks.count("num_envs", num_envs)
        self._axes = batch_axes(self.env.state_shapes)

    def reset(self, key: jax.Array) -> BatchState:
        if (dtype := self.env.level_dtype) is None:
            return self._fresh(self._keys(key), None)
        return self._fresh(self._keys(key), jnp.full(self.num_envs, self.env.level, dtype))

    def observe(self, carry: BatchState) -> Row:
        return {"obs": carry.obs, "first": carry.time == 0}

    def __call__(self, carry: BatchState, row: Row, key: jax.Array) -> tuple[BatchState, Row]:
        step_key, reset_key = jax.random.split(key)
        keys = self._keys(step_key)
        action = checked_action(self.env.action_space, self.num_envs, row["action"])

        def take(level: Any, *inputs: Any) -> Any:
            return self._as_held(*step_through_wrappers(at_level(self.env, level), *inputs))

        state, step = jax.vmap(take, (0, 0, self._axes, 0), (self._axes, 0))(
            carry.level, keys, carry.state, action
        )

        time = carry.time + (1 if step.duration is None else step.duration)
        cut = step.truncated | ~finite_rows(step.obs, (self.num_envs,))
        if self.env.max_episode_steps is not None:
            cut |= time >= self.env.max_episode_steps
        fields = {
            "reward": step.reward,
            "next_obs": step.obs,
            "terminated": step.terminated,
            "truncated": cut & ~step.terminated,
            **step.extras,
            **({METRICS: step.metrics} if step.metrics else {}),
            **({} if step.duration is None else {"duration": step.duration}),
        }
        if step.reward.ndim > 1:
            fields |= {"reward": step.reward.sum(1), AGENT_REWARDS: step.reward}
        ended, level = cut | step.terminated, carry.level
        if level is not None:  # A simulation that blew up may give NaN.
            moves = ended & jnp.isfinite(step.next_level)
            level = jnp.where(moves, step.next_level, level).astype(level.dtype)
        return self._reset_where(ended, BatchState(state, step.obs, time, level), reset_key), fields

    def _keys(self, key: jax.Array) -> jax.Array:
        return jax.random.split(key, self.num_envs)

    def _as_held(self, state: Any, beside: Any) -> tuple[Any, Any]:
        return state if self._axes == 0 else with_common_unbatched(state), beside

    def _fresh(self, keys: jax.Array, level: Any) -> BatchState:
        def reset(key: jax.Array, level: Any) -> Any:
            return self._as_held(*at_level(self.env, level).reset(key))

        state, obs = jax.vmap(reset, out_axes=(self._axes, 0))(keys, level)
        return BatchState(state, obs, jnp.zeros(len(keys), jnp.int32), level)

    def _reset_where(self, ended: jax.Array, carry: BatchState, key: jax.Array) -> BatchState:
        def choose(fresh: Any, going: Any) -> Any:
            if is_common(going):
                return going
            return jnp.where(jnp.expand_dims(ended, range(1, going.ndim)), fresh, going)

        def reset(carry: BatchState) -> tuple[BatchState, None]:
            fresh = self._fresh(self._keys(key), carry.level)
            return jax.tree.map(choose, fresh, carry, is_leaf=is_common), None

        is_native = self._axes != 0
        if getattr(self.env, "staggered_resets", False) is True and uses_tricks() and not is_native:
            return where_due(ended, self._fresh, (self._keys(key), carry.level), carry)
        if is_native or is_worth_skipping(self.env.reset, key, self.env.state_shapes):
            return only_if(any_in_any_lane(ended), reset, carry)[0]
        return reset(carry)[0]
