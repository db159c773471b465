"""The one training loop: collect a rollout, update the agent, and report at each log point."""

import functools
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purerl.core import checks
from purerl.core.agent import Metrics, TrainState, check_single
from purerl.core.config import Config
from purerl.envs.batch import EnvBatch
from purerl.envs.checked import CheckedEnv
from purerl.envs.registry import checked_env
from purerl.ops.episodes import Episodes
from purerl.ops.keys import light_key, standard_key
from purerl.ops.lanes import same_in_every_lane
from purerl.ops.tally import Tally
from purerl.training.agents import check_config, scheduled_agent
from purerl.training.collection import collect
from purerl.training.evaluation import play_episodes
from purerl.training.memory import check_replay_fits, check_replay_fits_in_lanes
from purerl.training.states import check_fit, check_shapes


class RunState(struct.PyTreeNode):
    """All that a run needs to go on.

    Attributes:
        state: The agent's `TrainState`.
        memory: What the agent carries from step to step, for each environment.
        env_state: The batch of environments.
        key: The run's key. Each iteration folds its own number into it.
        episodes: The tally behind the episode metrics.
    """

    state: TrainState
    memory: Any
    env_state: Any
    key: jax.Array
    episodes: Episodes


class TrainResult(NamedTuple):
    """The final state, and a flat dict of metrics with one entry a log point."""

    state: TrainState
    metrics: Metrics


class Train:
    """A whole run as a pure function; see `make_train`.

    Attributes:
        num_logs: The run's log points, which is how many times `advance` completes it.
    """

    def __init__(self, cfg: Config, env: CheckedEnv) -> None:
        self._cfg, self._env = cfg, env
        self.num_logs = _num_logs(cfg)
        # Tracing is what checks that the agent fits the environment.
        self._fresh = init_run.eval_shape(env, cfg, jax.eval_shape(jax.random.key, 0), None)
        check_replay_fits(self._fresh.state)
        # jit remembers functions by identity, and each access would make a new bound method.
        vars(self).update(init=self.init, advance=self.advance)

    def __call__(self, key: jax.Array, state: TrainState | None = None) -> TrainResult:
        """`init`, then `advance` once for each log point."""
        return _train(self._env, self._cfg, *self._checked(key, state))

    def init(self, key: jax.Array, state: TrainState | None = None) -> RunState:
        """A run at its start. From a `state` it keeps the parameters and the normalisers."""
        return init_run(self._env, self._cfg, *self._checked(key, state))

    def advance(self, run_state: RunState) -> tuple[RunState, Metrics]:
        """Train up to the next log point, with this config's hyper-parameters.

        The run may come from any config that differs only in leaves. Under `vmap`, all runs must
        be at the same iteration. Past the end, schedules keep their last values.
        """
        if not isinstance(run_state, RunState):
            raise TypeError(
                f"run_state is a {type(run_state).__name__}; pass what train.init returns."
            )
        check_single(run_state.state)
        remedy = "change only rates and coefficients, or start again from its state with train.init"
        check_shapes("run_state", run_state, self._fresh, remedy)
        return advance_run(self._env, self._cfg, run_state)

    def _checked(self, key: Any, state: TrainState | None) -> tuple[jax.Array, TrainState | None]:
        if state is not None:
            check_fit(state, self._fresh.state)
        key = checks.random_key("key", key)
        check_replay_fits_in_lanes(self._fresh.state, jax.tree.leaves((key, self._cfg, state)))
        return key, state


def make_train(cfg: Config) -> Train:
    """The pure function `train(key, state=None) -> TrainResult`, ready for `jit` and `vmap`.

    A `state` is a warm start. `train.init` and `train.advance` run the same loop a log point at a
    time. Equal configs get the same function, so they compile once.
    """
    check_config(cfg)
    env = checked_env(cfg.env, cfg.env_options)
    return Train(cfg, env) if checks.is_traced(cfg) else _remembered(cfg, env)


_remembered = functools.lru_cache(maxsize=32)(Train)


@partial(jax.jit, static_argnums=0)
def _train(env: CheckedEnv, cfg: Config, key: jax.Array, state: TrainState | None) -> TrainResult:
    run = init_run(env, cfg, key, state)
    run, metrics = jax.lax.scan(
        lambda run, _: advance_run(env, cfg, run), run, length=_num_logs(cfg)
    )
    return TrainResult(run.state, metrics)


@partial(jax.jit, static_argnums=0)
def init_run(env: CheckedEnv, cfg: Config, key: jax.Array, warm: TrainState | None) -> RunState:
    agent = scheduled_agent(cfg, env.spec)
    agent_key, env_key, run_key = jax.random.split(light_key(key), 3)
    state = agent.init(agent_key)
    if warm is not None:
        state = state.replace(params=warm.params, normalizers=warm.normalizers)
    return RunState(
        state=state,
        memory=agent.init_memory(cfg.num_envs),
        env_state=EnvBatch(env, cfg.num_envs).reset(env_key),
        key=standard_key(run_key),
        episodes=Episodes.start(cfg.num_envs),
    )


@partial(jax.jit, static_argnums=0)
def advance_run(env: CheckedEnv, cfg: Config, run: RunState) -> tuple[RunState, Metrics]:
    clock = same_in_every_lane(run.state.iteration)
    run = run.replace(state=run.state.replace(iteration=clock))
    tally, stop = empty_tally(env, cfg, run), next_log_point(cfg, clock)
    run, tally = iterate_until(env, cfg, run, tally, stop)
    episodes, metrics = report(env, cfg, run, tally)
    return run.replace(episodes=episodes), metrics


def empty_tally(env: CheckedEnv, cfg: Config, run: RunState) -> Tally:
    return jax.tree.map(jnp.zeros_like, _iterate.eval_shape(env, cfg, run)[1])


def iterate_until(
    env: CheckedEnv, cfg: Config, run: RunState, tally: Tally, stop: jax.Array
) -> tuple[RunState, Tally]:
    def iterate(loop: tuple[RunState, Tally]) -> tuple[RunState, Tally]:
        run, tally = _iterate(env, cfg, loop[0])
        return run, jax.tree.map(jnp.add, loop[1], tally)

    return jax.lax.while_loop(lambda loop: loop[0].state.iteration < stop, iterate, (run, tally))


@partial(jax.jit, static_argnums=0)
def report(env: CheckedEnv, cfg: Config, run: RunState, tally: Tally) -> tuple[Episodes, Metrics]:
    """A log point's metrics, and the episode tally to go on with."""
    episodes, metrics = run.episodes.report()
    steps = float(cfg.num_envs * cfg.num_steps)
    metrics |= {"timesteps": run.state.iteration.astype(jnp.float32) * steps, **tally.report()}
    if cfg.eval_episodes:
        played = play_episodes(env, cfg.eval_episodes, True, cfg, run.state, _keys(run)[2])
        metrics["eval_return"] = played.returns.mean()
    return episodes, metrics


@partial(jax.jit, static_argnums=0)
def _iterate(env: CheckedEnv, cfg: Config, run: RunState) -> tuple[RunState, Tally]:
    agent, envs = scheduled_agent(cfg, env.spec), EnvBatch(env, cfg.num_envs)
    collect_key, update_key, _ = _keys(run)
    (memory, env_state), rollout = collect(
        partial(agent.act, run.state), envs, run.memory, run.env_state, collect_key, cfg.num_steps
    )
    state, metrics = agent.update(run.state, rollout, update_key)
    run = RunState(state, memory, env_state, run.key, run.episodes.add(rollout))
    return run, Tally.of(metrics, agent.metric_weights(metrics))


def _keys(run: RunState) -> jax.Array:
    """This iteration's keys, for collecting, updating and evaluating."""
    return jax.random.split(jax.random.fold_in(light_key(run.key), run.state.iteration), 3)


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
