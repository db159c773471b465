"""The one training loop: collect a rollout, update the agent, and report at each log point.

In a sharded run, this is what each shard does; see `parallel/sharding.py`. For the driver it
is also two programs, `start_run` and `advance_until`. Their `env` is None where the runs'
`env_options` differ, and is then built inside the program.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purerl.core.agent import Metrics, TrainState
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.rollout import AGENT_REWARDS, METRICS, TRAINING_REWARD, Rollout
from purerl.envs.batch import EnvBatch
from purerl.envs.contract import CheckedEnv
from purerl.envs.curricula import Stages, current_request, first_stages, logged_options, next_stages
from purerl.envs.registry import env_during, jax_env_of
from purerl.fast.keys import iteration_keys, light_key, standard_key
from purerl.fast.loops import repeat, scan
from purerl.fast.packing import Apart, Packing
from purerl.fast.switch import uses_accelerator_tricks
from purerl.fast.vmap_rules import same_in_every_lane
from purerl.ops.bad_numbers import tamed
from purerl.ops.metrics import Episodes, Tally, env_metrics, with_trouble_exposed
from purerl.ops.shards import shard_key
from purerl.training.collection import collect
from purerl.training.evaluation import play_episodes
from purerl.training.parallel.devices import share_of
from purerl.training.programs import program
from purerl.training.scheduled_agent import scheduled_agent
from purerl.training.states import warm_started

# A call costs about a millisecond, so it may pass several log points: at most this many.
MAX_LOGS_A_CALL = 128


class RunState(struct.PyTreeNode):
    """All that a run needs to go on.

    Attributes:
        state: The agent's `TrainState`.
        memory: What the agent carries from step to step, for each environment.
        env_state: The batch of environments, or None for a simulator outside JAX.
        key: The run's key. Each iteration folds its own number into it.
        episodes: The tally behind the episode metrics.
        largest_rewards: The sizes of the two largest so far, by which a wild one is known.
        stages: By option, how far each `MetricSchedule` has come. None if there is none.
    """

    state: TrainState
    memory: Any
    env_state: Any
    key: jax.Array
    episodes: Episodes
    largest_rewards: jax.Array
    stages: Stages = None


class TrainResult(NamedTuple):
    """The final state, and a flat dict of metrics with one entry a log point."""

    state: TrainState
    metrics: Metrics


class Paused(NamedTuple):
    """A run at any iteration, with the agent's metrics since its last log point."""

    run: RunState
    tally: Tally


@program(static_argnums=0)
def whole_run(
    env: CheckedEnv, cfg: Config, key: jax.Array, state: TrainState | None
) -> TrainResult:
    run = init_run(env, cfg, key, state)
    if uses_accelerator_tricks() and not cfg.eval_episodes and run.stages is None:
        return _in_one_loop(env, cfg, run)
    run, metrics = jax.lax.scan(
        lambda run, _: advance_run(env, cfg, run), run, length=_num_logs(cfg)
    )
    return TrainResult(run.state, metrics)


def _in_one_loop(env: CheckedEnv, cfg: Config, run: RunState) -> TrainResult:
    """Its length is known even where log points are uneven, so the host is never asked.

    Each iteration adds to its log point's row of a table, and all are reported at the end.
    """
    total, points = cfg.num_iterations, log_points(cfg)
    nothing = jax.tree.map(jnp.float32, (empty_tally(env, cfg, run), run.episodes.total))
    packing = Packing(nothing)

    def iterate(iteration: jax.Array, loop: Any) -> Any:
        run, tally = iterate_once(env, cfg, _resumed(loop[0], iteration))
        [row] = packing.pack(jax.tree.map(jnp.float32, (tally, run.episodes.total)))
        if total * len(points) < 2**31:
            index = jax.lax.div((iteration + 1) * len(points) - 1, np.int32(total))
        else:
            index = (points.astype(np.int32) <= iteration).sum(dtype=jnp.int32)
        row += jax.lax.dynamic_index_in_dim(loop[1].tree, index, allow_negative_indices=False)
        table = jax.lax.dynamic_update_slice_in_dim(
            loop[1].tree, row, index, 0, allow_negative_indices=False
        )
        run = run.replace(episodes=run.episodes.replace(total=nothing[1]))
        return _carried(run), Apart(table)

    def report(episodes: Episodes, row: Any) -> tuple[Episodes, Metrics]:
        tally, totals = packing.unpack([row[0]])
        at_point = _resumed(run, row[1]).replace(episodes=episodes.replace(total=totals))
        return summarize(cfg, at_point, tally)

    table = Apart(jnp.tile(packing.pack(nothing)[0], (len(points), 1)))
    run, table = repeat(np.int32(total), total, iterate, (_carried(run), table))
    metrics = scan(report, run.episodes, (table.tree, points.astype(np.int32)))[1]
    return TrainResult(_resumed(run, jnp.int32(total)).state, metrics)


def _carried(run: RunState) -> RunState:
    """As a loop holds it: the loop's index is its clock, and no replay buffer is bundled."""
    return run.replace(state=run.state.replace(iteration=None, extras=Apart(run.state.extras)))


def _resumed(carried: Any, iteration: jax.Array) -> RunState:
    state = carried.state.replace(iteration=iteration, extras=carried.state.extras.tree)
    return carried.replace(state=state)


@program(static_argnums=0)
def init_run(env: CheckedEnv, cfg: Config, key: jax.Array, warm: TrainState | None) -> RunState:
    cfg = share_of(cfg)
    run, env_key = fresh_run(env.spec, cfg, key, warm)
    envs = EnvBatch(env_during(env, cfg, run.state.iteration, run.stages), cfg.num_envs)
    return run.replace(env_state=envs.reset(shard_key(env_key)))


def fresh_run(
    spec: EnvSpec, cfg: Config, key: jax.Array, warm: TrainState | None
) -> tuple[RunState, jax.Array]:
    """All but the environments, and the key for those."""
    agent = scheduled_agent(cfg, spec)
    agent_key, env_key, run_key = jax.random.split(light_key(key), 3)
    state = agent.init(agent_key)
    if warm is not None:
        state = agent.warm_start(warm_started(state, warm))
    memory, episodes = agent.init_memory(cfg.num_envs), Episodes.start(cfg.num_envs)
    largest, stages = jnp.zeros(2, jnp.float32), first_stages(cfg)
    return RunState(state, memory, None, standard_key(run_key), episodes, largest, stages), env_key


@program(static_argnums=0)
def advance_run(env: CheckedEnv, cfg: Config, run: RunState) -> tuple[RunState, Metrics]:
    tally, stop = empty_tally(env, cfg, run), next_log_point(cfg, run.state.iteration)
    run, tally = iterate_until(env, cfg, run, tally, stop)
    (episodes, stages), metrics = report(env, cfg, run, tally)
    return run.replace(episodes=episodes, stages=stages), metrics


def empty_tally(env: CheckedEnv, cfg: Config, run: RunState) -> Tally:
    return jax.tree.map(jnp.zeros_like, iterate_once.eval_shape(env, cfg, run)[1])


def iterate_until(
    env: CheckedEnv, cfg: Config, run: RunState, tally: Tally, stop: jax.Array
) -> tuple[RunState, Tally]:
    """`stop` is the next log point at the latest."""

    start = run.state.iteration

    def iterate(index: jax.Array, loop: tuple[RunState, Tally]) -> tuple[RunState, Tally]:
        run, tally = iterate_once(env, cfg, _resumed(loop[0], start + index))
        return _carried(run), jax.tree.map(jnp.add, loop[1], tally)

    longest = -(-cfg.num_iterations // _num_logs(cfg))
    count = stop - start
    run, tally = repeat(count, longest, iterate, (_carried(run), tally))
    return _resumed(run, start + count), tally


@program(static_argnums=0)
def report(
    env: CheckedEnv, cfg: Config, run: RunState, tally: Tally
) -> tuple[tuple[Episodes, Stages], Metrics]:
    """The episode tally and the stages to go on with, and a log point's metrics."""
    episodes, metrics = summarize(cfg, run, tally)
    if cfg.eval_episodes:
        key = iteration_keys(run.key, run.state.iteration)[2]
        played = play_episodes(env, cfg.eval_episodes, True, cfg, run.state, key, None)
        metrics["eval_return"] = played.returns.mean()
        if env.score is not None:
            metrics[f"eval_{env.score}"] = played.extras[env.score].mean()
    return (episodes, next_stages(cfg, run.stages, metrics)), metrics


def summarize(cfg: Config, run: RunState, tally: Tally) -> tuple[Episodes, Metrics]:
    episodes, metrics = run.episodes.report()
    timesteps = run.state.iteration.astype(jnp.float32) * float(cfg.num_envs * cfg.num_steps)
    metrics |= {"timesteps": timesteps, **tally.report()}
    metrics |= logged_options(cfg, current_request(cfg, run.state.iteration - 1, run.stages)[1])
    return episodes, with_trouble_exposed(metrics)


@program(static_argnums=0)
def iterate_once(env: CheckedEnv, cfg: Config, run: RunState) -> tuple[RunState, Tally]:
    cfg = share_of(cfg)
    agent = scheduled_agent(cfg, env.spec)
    envs = EnvBatch(env_during(env, cfg, run.state.iteration, run.stages), cfg.num_envs)
    collect_key, update_key, _ = map(shard_key, iteration_keys(run.key, run.state.iteration))
    (memory, env_state), rollout = collect(
        partial(agent.act, run.state), envs, run.memory, run.env_state, collect_key, cfg.num_steps
    )
    return learn(
        env.spec, cfg, run.replace(memory=memory, env_state=env_state), rollout, update_key
    )


def learn(
    spec: EnvSpec, cfg: Config, run: RunState, rollout: Rollout, key: jax.Array
) -> tuple[RunState, Tally]:
    """The half of an iteration that is the same wherever the rollout comes from."""
    agent = scheduled_agent(cfg, spec)
    fields = {name: x for name, x in rollout.fields().items() if name != METRICS}
    paid = AGENT_REWARDS if spec.team and AGENT_REWARDS in fields else "reward"
    paid = TRAINING_REWARD if TRAINING_REWARD in fields else paid
    largest, fields[paid] = tamed(run.largest_rewards, fields[paid])
    state, metrics = agent.update(run.state, Rollout.from_fields(fields), key)
    run = run.replace(state=state, episodes=run.episodes.add(rollout), largest_rewards=largest)
    own, weights = env_metrics(rollout)
    return run, Tally.of(metrics | own, agent.metric_weights(metrics) | weights)


def _num_logs(cfg: Config) -> int:
    return min(cfg.num_logs, cfg.num_iterations)


def log_points(cfg: Config) -> np.ndarray:
    """The iterations after which the run reports."""
    logs = _num_logs(cfg)
    return np.arange(1, logs + 1, dtype=np.int64) * cfg.num_iterations // logs


def next_log_point(cfg: Config, iteration: jax.Array) -> jax.Array:
    """Log points are spread evenly over the run, and repeat in the same pattern after it."""
    logs, total = _num_logs(cfg), cfg.num_iterations
    if total % logs == 0:
        return iteration - iteration % (total // logs) + total // logs
    # A table, since the products outgrow an int32.
    points = log_points(cfg).astype(np.int32)
    within = iteration % total
    return iteration - within + jnp.where(points > within, points, total).min()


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
    env = env or jax_env_of(cfg)
    run = init_run(env, cfg, key, warm)
    return Paused(run, empty_tally(env, cfg, run))


def start_seed(
    env: CheckedEnv | None, cfg: Config, seed: jax.Array, warm: TrainState | None
) -> Paused:
    return start_run(env, cfg, jax.random.key(seed), warm)


def advance_until(
    shared_env: CheckedEnv | None, cfg: Config, paused: Paused, stop: jax.Array
) -> tuple[Paused, Logs]:
    """`stop` is traced, so that where a run pauses changes neither its program nor its numbers."""
    env = shared_env or jax_env_of(cfg)
    run, tally = paused
    clock = same_in_every_lane(run.state.iteration)
    run = run.replace(state=run.state.replace(iteration=clock))
    names = tuple(report.eval_shape(env, cfg, run, tally)[1])

    def leg(loop: tuple[Paused, Logs]) -> tuple[Paused, Logs]:
        (run, tally), logs = loop
        point = next_log_point(cfg, run.state.iteration)
        run, tally = iterate_until(env, cfg, run, tally, jnp.minimum(point, stop))

        def log() -> tuple[Any, Tally, Logs]:
            reported, metrics = report(env, cfg, run, tally)
            return reported, jax.tree.map(jnp.zeros_like, tally), logs.append(metrics)

        (episodes, stages), tally, logs = jax.lax.cond(
            point <= stop, log, lambda: ((run.episodes, run.stages), tally, logs)
        )
        return Paused(run.replace(episodes=episodes, stages=stages), tally), logs

    start = Paused(run, tally), Logs.empty(names)
    return jax.lax.while_loop(lambda loop: loop[0].run.state.iteration < stop, leg, start)
