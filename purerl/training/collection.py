"""Collecting experience: in JAX, and in a simulator outside it with one compiled call a step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Sharding

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.rollout import RESET_ONLY, Rollout, Row, Step, chain
from purerl.core.spaces import check_within, zeros
from purerl.envs.batch import BatchState, EnvBatch
from purerl.envs.contract import CheckedEnv, checked_action
from purerl.envs.hosts.contract import CheckedHost, Sight
from purerl.envs.hosts.live import StepMetrics, check_not_traced
from purerl.envs.registry import open_env
from purerl.fast.host_arrays import overlapping_observations, stacked
from purerl.fast.keys import iteration_keys
from purerl.fast.packing import size_in_bytes
from purerl.fast.predraw import unroll_predrawn
from purerl.ops.bad_numbers import zero_nonfinite
from purerl.training.memory_checks import check_room
from purerl.training.programs import kept
from purerl.training.scheduled_agent import scheduled_agent

_LEAST_BYTES_A_ROW = 10


Act = Callable[[Any, Sight, np.int32], tuple[Any, Row]]
"""`(memory, sight, time) -> (memory, fields)`."""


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
    return rollout_in(opened, policy, key, num_steps, num_envs)


def rollout_in(
    opened: CheckedEnv | CheckedHost,
    policy: Callable[[Any, jax.Array], Any],
    key: jax.Array,
    num_steps: int,
    num_envs: int,
) -> Rollout:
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
        row = as_row(sight)
        action = act(memory, row, jax.random.fold_in(key, time))[1]["action"]
        action = checked_action(host.action_space, host.num_envs, action)
        return memory, {"action": action, "first": row["first"]}

    def checked_act(memory: None, sight: Sight, time: Any) -> tuple[None, Row]:
        memory, fields = act_on(memory, sight, time)
        check_within("The policy's action", host.action_space, fields["action"])
        return memory, fields

    check_not_traced(key)
    restart(host, key)
    _, rows = collect_rows(host, checked_act, None, num_steps)
    return as_rollout(jax.device_put(stack_rows(rows)))


def restart(host: CheckedHost, key: jax.Array, salt: int = 0) -> None:
    entropy = [*np.asarray(jax.random.key_data(key)).tolist(), salt]
    host.reset(int(np.random.SeedSequence(entropy).generate_state(1)[0] >> 1))


def step(host: CheckedHost, act: Act, memory: Any, time: int) -> tuple[Any, Row]:
    sight = host.sight
    memory, fields = act(memory, sight, np.int32(time))
    return memory, {"obs": sight.obs, **fields, **host.step(fields["action"])}


def collect_rows(
    host: CheckedHost, act: Act, memory: Any, num_steps: int, metrics: StepMetrics | None = None
) -> tuple[Any, list[Row]]:
    rows = []
    with host.generators:
        for time in range(num_steps):
            memory, row = step(host, act, memory, time)
            rows.append(row)
            if metrics is not None and host.step_metrics:
                metrics.add(host.step_metrics, np.logical_or(row["terminated"], row["truncated"]))
    return memory, rows


def stack_rows(rows: list[Row]) -> Row:
    def stack(*leaves: Any) -> Any:
        is_on_accelerator = isinstance(leaves[0], jax.Array) and jax.default_backend() != "cpu"
        return jnp.stack(leaves) if is_on_accelerator else stacked(leaves)

    if seen := overlapping_observations(rows):
        return jax.tree.map(stack, *(row | dict.fromkeys(seen) for row in rows)) | seen
    return jax.tree.map(stack, *rows)


def as_rollout(rows: Row) -> Rollout:
    """Termination wins over truncation, and a row that only resets earns and ends nothing."""
    stepped = ~rows[RESET_ONLY]
    terminated = rows["terminated"] & stepped
    truncated = rows["truncated"] & stepped & ~terminated
    outcome = {"reward": jnp.where(stepped, rows["reward"], 0), "terminated": terminated}
    return Rollout.from_fields(rows | outcome | {"truncated": truncated})


def as_row(sight: Sight) -> Row:
    """A NaN would come back as an action, and the simulator may never recover from one."""
    return {"obs": zero_nonfinite(sight.obs), "first": jnp.stack(sight.starts).any(0)}


@kept
def compiled_act(cfg: Config, greedy: bool, place: Sharding) -> Any:
    """`(state, key, memory, sight, time)`. As an argument, the config would slow each call."""

    @partial(jax.jit, in_shardings=place)
    def act(
        state: TrainState, key: jax.Array, memory: Any, sight: Sight, time: jax.Array
    ) -> tuple[Any, Row]:
        collect_key = iteration_keys(key, state.iteration)[0]
        row, key = as_row(sight), jax.random.fold_in(collect_key, time)
        memory, fields = scheduled_agent(cfg, state.spec).act(
            state, memory, row, key, greedy=greedy
        )
        return memory, fields | {"first": row["first"]}

    return act
