"""Collecting experience."""

from collections.abc import Callable
from typing import Any

import jax

from purerl.core import checks
from purerl.core.rollout import Rollout, Row
from purerl.core.steps import Step, chain
from purerl.envs.batch import BatchState, EnvBatch
from purerl.envs.registry import checked_env
from purerl.ops.predraw import unroll_predrawn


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

    `env` is anything that `make_env` takes. Episodes that end are followed by new ones.
    """
    envs = EnvBatch(checked_env(env, {}), num_envs)
    num_steps = checks.count("num_steps", num_steps)

    def act(memory: None, row: Row, key: jax.Array) -> tuple[None, Row]:
        keys = jax.random.split(key, envs.num_envs)
        return memory, {"action": jax.vmap(policy)(row["obs"], keys)}

    @jax.jit
    def run(key: jax.Array) -> Rollout:
        reset_key, steps_key = jax.random.split(key)
        return collect(act, envs, None, envs.reset(reset_key), steps_key, num_steps)[1]

    return run(checks.random_key("key", key))
