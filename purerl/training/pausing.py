"""The loop as two programs for the host: one starts a run, and one takes it to any iteration.

`env` is None where the runs' `env_options` differ, and is then built inside the program.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.agent import Metrics, TrainState
from purerl.core.config import Config
from purerl.envs.checked import CheckedEnv
from purerl.envs.registry import checked_env
from purerl.ops.lanes import same_in_every_lane
from purerl.training.loop import (
    Paused,
    empty_tally,
    init_run,
    iterate_until,
    next_log_point,
    report,
)

# A call costs about a millisecond, so it may pass several log points: at most this many.
MAX_LOGS_A_CALL = 128


@partial(jax.jit, static_argnums=0)
def start_run(
    env: CheckedEnv | None, cfg: Config, key: jax.Array, warm: TrainState | None
) -> Paused:
    env = env or checked_env(cfg.env, cfg.env_options)
    run = init_run(env, cfg, key, warm)
    return Paused(run, empty_tally(env, cfg, run))


def advance_until(
    shared_env: CheckedEnv | None, cfg: Config, paused: Paused, stop: jax.Array
) -> tuple[Paused, Metrics, jax.Array]:
    """`stop` is traced, so that where a run pauses changes neither its program nor its numbers.

    It also returns the logs of the points that it reached, and how many those are.
    """
    env = shared_env or checked_env(cfg.env, cfg.env_options)
    run, tally = paused
    clock = same_in_every_lane(run.state.iteration)
    run = run.replace(state=run.state.replace(iteration=clock))
    nothing = jax.tree.map(jnp.zeros_like, report.eval_shape(env, cfg, run, tally)[1])

    def leg(loop: tuple[Paused, Metrics, jax.Array]) -> tuple[Paused, Metrics, jax.Array]:
        (run, tally), logs, count = loop
        point = next_log_point(cfg, run.state.iteration)
        run, tally = iterate_until(env, cfg, run, tally, jnp.minimum(point, stop))
        reached = point <= stop
        episodes, metrics = jax.lax.cond(
            reached, lambda: report(env, cfg, run, tally), lambda: (run.episodes, nothing)
        )
        tally = jax.tree.map(lambda x: jnp.where(reached, 0, x), tally)
        logs = {name: log.at[count].set(metrics[name]) for name, log in logs.items()}
        return Paused(run.replace(episodes=episodes), tally), logs, count + reached

    logs = {name: jnp.zeros(MAX_LOGS_A_CALL, x.dtype) for name, x in nothing.items()}
    start = Paused(run, tally), logs, jnp.int32(0)
    return jax.lax.while_loop(lambda loop: loop[0].run.state.iteration < stop, leg, start)


def reached_logs(count: Any, logs: Metrics) -> Metrics:
    return jax.tree.map(lambda values: np.asarray(values)[..., : int(count)], logs)
