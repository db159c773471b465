"""Acting in a simulator outside JAX, with one compiled call a step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.rollout import RESET_ONLY, Rollout, Row
from purerl.envs.checked_host import CheckedHost, Sight
from purerl.envs.step_metrics import StepMetrics
from purerl.ops.finite import zero_nonfinite
from purerl.ops.keys import iteration_keys
from purerl.training.agents import scheduled_agent
from purerl.training.programs import kept

Act = Callable[[Any, Sight, np.int32], tuple[Any, Row]]
"""`(memory, sight, time) -> (memory, fields)`."""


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
        return jnp.stack(leaves) if is_on_accelerator else np.array(leaves)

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
def compiled_act(cfg: Config, greedy: bool) -> Any:
    """`(state, key, memory, sight, time)`. As an argument, the config would slow each call."""

    @jax.jit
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
