"""Collecting experience."""

from collections.abc import Callable
from typing import Any

import jax

from purerl.core import checks
from purerl.core.rollout import Rollout, Row
from purerl.core.space_values import check_within
from purerl.core.spaces import zeros
from purerl.core.steps import Step, chain
from purerl.envs.batch import BatchState, EnvBatch
from purerl.envs.checked_host import CheckedHost, Sight
from purerl.envs.contract import checked_action
from purerl.envs.hosts import check_not_traced
from purerl.envs.registry import open_env
from purerl.ops.packing import size_in_bytes
from purerl.ops.predraw import unroll_predrawn
from purerl.training import host_steps
from purerl.training.room import check_room

_LEAST_BYTES_A_ROW = 10


def collect(
    act: Step, envs: EnvBatch, memory: Any, env_state: BatchState, key: jax.Array, num_steps: int
) -> tuple[tuple[Any, BatchState], Rollout]:
    return unroll_predrawn(chain(act, envs), (memory, env_state), key, num_steps)


def rollout(
    env: Any,
    policy: Callable[[Any, jax.Array], Any],
    key: jax.Array,
    num_steps: int,
    num_envs: int = 1,
) -> Rollout:
    """Run fresh environments under `policy(obs, key) -> action`, a function of one observation.

    `env` is anything that `make_env` takes. Episodes that end are followed by new ones. A
    `HostEnv` has its own `num_envs`.
    """
    num_steps, num_envs = checks.count("num_steps", num_steps), checks.count("num_envs", num_envs)
    sizes = {"num_steps": num_steps, "num_envs": num_envs}
    check_room(num_steps * num_envs * _LEAST_BYTES_A_ROW, sizes)
    opened, key = open_env(env, {}, num_envs), checks.random_key("key", key)
    row_bytes = _LEAST_BYTES_A_ROW + 2 * size_in_bytes(zeros(opened.spec.observation_space))
    check_room(
        num_steps * (opened.num_envs if isinstance(opened, CheckedHost) else num_envs) * row_bytes,
        sizes,
    )

    def act(memory: None, row: Row, key: jax.Array) -> tuple[None, Row]:
        keys = jax.random.split(key, len(row["first"]))
        return memory, {"action": jax.vmap(policy)(row["obs"], keys)}

    if isinstance(opened, CheckedHost):
        return _rollout_on_host(opened, act, key, num_steps)
    envs = EnvBatch(opened, num_envs)

    @jax.jit
    def run(key: jax.Array) -> Rollout:
        reset_key, steps_key = jax.random.split(key)
        return collect(act, envs, None, envs.reset(reset_key), steps_key, num_steps)[1]

    rows = run(key)
    check_within("The policy's action", opened.action_space, rows.action)
    check_within("The environment's obs", opened.observation_space, rows.next_obs)
    return rows


def _rollout_on_host(host: CheckedHost, act: Step, key: jax.Array, num_steps: int) -> Rollout:
    @jax.jit
    def act_on(memory: None, sight: Sight, time: jax.Array) -> tuple[None, Row]:
        row = host_steps.as_row(sight)
        action = act(memory, row, jax.random.fold_in(key, time))[1]["action"]
        action = checked_action(host.action_space, host.num_envs, action)
        return memory, {"action": action, "first": row["first"]}

    def checked_act(memory: None, sight: Sight, time: Any) -> tuple[None, Row]:
        memory, fields = act_on(memory, sight, time)
        check_within("The policy's action", host.action_space, fields["action"])
        return memory, fields

    check_not_traced(key)
    host_steps.restart(host, key)
    _, rows = host_steps.collect_rows(host, checked_act, None, num_steps)
    return host_steps.as_rollout(jax.device_put(host_steps.stack_rows(rows)))
