"""The loop as two programs for the host: one starts a run, and one takes it to any iteration.

`env` is None where the runs' `env_options` differ, and is then built inside the program.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purerl.core.agent import Metrics, TrainState
from purerl.core.config import Config
from purerl.envs.checked import CheckedEnv
from purerl.envs.registry import checked_env
from purerl.ops.episodes import Episodes
from purerl.ops.lanes import same_in_every_lane
from purerl.ops.tally import Tally
from purerl.training.loop import (
    Paused,
    empty_tally,
    init_run,
    iterate_until,
    next_log_point,
    report,
)
from purerl.training.programs import program

# A call costs about a millisecond, so it may pass several log points: at most this many.
MAX_LOGS_A_CALL = 128


class Logs(struct.PyTreeNode):
    """The log points that one call reached. One table compiles sooner than a vector a metric."""

    names: tuple[str, ...] = struct.field(pytree_node=False)
    table: jax.Array
    count: jax.Array

    @classmethod
    def empty(cls, names: tuple[str, ...]) -> "Logs":
        return cls(names, jnp.zeros((MAX_LOGS_A_CALL, len(names)), jnp.float32), jnp.int32(0))

    def append(self, metrics: Metrics) -> "Logs":
        row = jnp.array([metrics[name] for name in self.names], jnp.float32)
        return self.replace(table=self.table.at[self.count].set(row), count=self.count + 1)

    def on_host(self) -> dict[str, np.ndarray]:
        """Any lane axis stays in front."""
        reached = np.asarray(self.table)[..., : np.asarray(self.count).max(), :]
        return {name: reached[..., index] for index, name in enumerate(self.names)}


@program(static_argnums=0)
def start_run(
    env: CheckedEnv | None, cfg: Config, key: jax.Array, warm: TrainState | None
) -> Paused:
    env = env or checked_env(cfg.env, cfg.env_options)
    run = init_run(env, cfg, key, warm)
    return Paused(run, empty_tally(env, cfg, run))


def advance_until(
    shared_env: CheckedEnv | None, cfg: Config, paused: Paused, stop: jax.Array
) -> tuple[Paused, Logs]:
    """`stop` is traced, so that where a run pauses changes neither its program nor its numbers."""
    env = shared_env or checked_env(cfg.env, cfg.env_options)
    run, tally = paused
    clock = same_in_every_lane(run.state.iteration)
    run = run.replace(state=run.state.replace(iteration=clock))
    names = tuple(report.eval_shape(env, cfg, run, tally)[1])

    def leg(loop: tuple[Paused, Logs]) -> tuple[Paused, Logs]:
        (run, tally), logs = loop
        point = next_log_point(cfg, run.state.iteration)
        run, tally = iterate_until(env, cfg, run, tally, jnp.minimum(point, stop))

        def log() -> tuple[Episodes, Tally, Logs]:
            episodes, metrics = report(env, cfg, run, tally)
            return episodes, jax.tree.map(jnp.zeros_like, tally), logs.append(metrics)

        episodes, tally, logs = jax.lax.cond(
            point <= stop, log, lambda: (run.episodes, tally, logs)
        )
        return Paused(run.replace(episodes=episodes), tally), logs

    start = Paused(run, tally), Logs.empty(names)
    return jax.lax.while_loop(lambda loop: loop[0].run.state.iteration < stop, leg, start)
