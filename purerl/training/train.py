"""`make_train`: a config as a function from a key to a finished run."""

from functools import partial
from typing import Any

import jax

from purerl.core import checks
from purerl.core.agent import Metrics, TrainState, check_single
from purerl.core.config import Config
from purerl.envs.contract import CheckedEnv
from purerl.envs.hosts.contract import CheckedHost
from purerl.envs.hosts.live import check_not_traced, is_host
from purerl.envs.registry import env_of
from purerl.fast.packing import size_in_bytes
from purerl.fast.vmap_rules import common_iteration
from purerl.ops.metrics import with_blanks_as_nan
from purerl.training.evaluation import BYTES_AN_EPISODE
from purerl.training.host_loop import HostRun, check_followed_metrics, start_on_host, traced_update
from purerl.training.loop import (
    Paused,
    RunState,
    TrainResult,
    advance_run,
    init_run,
    iterate_once,
    log_points,
    report,
    whole_run,
)
from purerl.training.memory_checks import (
    check_replay_fits,
    check_room,
    check_settings_fit,
    check_under_vmap,
    largest_settings,
    naming_overflows,
    working_bytes,
)
from purerl.training.mirror_check import check_mirror
from purerl.training.parallel.devices import check_devices, check_shares, share_of
from purerl.training.parallel.sharding import check_shards_agree, on_shards, with_shard_axis
from purerl.training.parallel.stacking import stack_metrics
from purerl.training.programs import kept
from purerl.training.reporting import Alarms
from purerl.training.scheduled_agent import check_config, check_env
from purerl.training.states import as_warm_start, check_shapes


class Train:
    """A whole run as a pure function; see `make_train`.

    Attributes:
        num_logs: The run's log points, which is how many times `advance` completes it.
    """

    def __init__(self, cfg: Config, env: Any) -> None:
        self._cfg, self._env = cfg, env
        self.num_logs = len(log_points(cfg))
        self.is_outdated = False
        check_env(cfg, env.spec)
        # Tracing is what checks that the agent fits the environment.
        with naming_overflows(partial(largest_settings, cfg)):
            self._fresh = self._shapes(jax.eval_shape(jax.random.key, 0))
            self._bytes = size_in_bytes(self._fresh)
            self._check_room(1)
            needs = [working_bytes(traced.jaxpr.jaxpr) for traced in self._programs()]
        self._bytes = max(self._bytes, cfg.num_devices * max(needs, default=0))
        self._check_room(1)
        check_mirror(cfg, env)
        # jit remembers functions by identity, and each access would make a new bound method.
        vars(self).update(init=self.init, advance=self.advance)

    def __call__(self, key: jax.Array, state: TrainState | None = None) -> TrainResult:
        """`init`, then `advance` once for each log point."""
        result = self._current()._train(key, state)
        return result._replace(metrics=_inspected(result.metrics))

    def init(self, key: jax.Array, state: TrainState | None = None) -> RunState:
        """A run at its start. From a `state` it keeps the parameters and the normalisers."""
        return self._current()._init(key, state)

    def advance(self, run_state: RunState) -> tuple[RunState, Metrics]:
        """Train up to the next log point, with this config's hyper-parameters.

        The run may come from any config that differs only in leaves. Under `vmap`, runs that are at
        different iterations are refused. Past the end, schedules keep their last values.
        """
        if not isinstance(run_state, RunState):
            raise TypeError(
                f"run_state is a {type(run_state).__name__}; pass what train.init returns."
            )
        check_single(run_state.state)
        remedy = "change only rates and coefficients, or start again from its state with train.init"
        train = self._current()
        check_shapes("run_state", run_state, train._fresh, remedy)
        state = run_state.state.replace(iteration=common_iteration(run_state.state.iteration))
        run_state, metrics = train._advance(run_state.replace(state=state))
        return run_state, _inspected(metrics)

    def _current(self) -> "Train":
        """Itself, unless an object or a file of its config has changed since it was made."""
        train = self if checks.is_traced(self._cfg) else train_for_any_machine(self._cfg)
        self.is_outdated |= train is not self
        return train

    def _train(self, key: Any, state: TrainState | None) -> TrainResult:
        return on_shards(whole_run, self._env, self._cfg, *self._checked(key, state))

    def _init(self, key: Any, state: TrainState | None) -> RunState:
        return on_shards(init_run, self._env, self._cfg, *self._checked(key, state))

    def _shapes(self, key: Any) -> RunState:
        if self._cfg.num_devices > 1:
            _check_sharded(self._env, self._cfg)
        shard = init_run.eval_shape(self._env, self._cfg, key, None)
        return with_shard_axis(shard, self._cfg.num_devices)

    def _programs(self) -> list[jax.stages.Traced]:
        """Those that need the most memory. Training finds them traced already."""
        env, cfg = self._env, self._cfg
        run = init_run.eval_shape(env, cfg, jax.eval_shape(jax.random.key, 0), None)
        iteration = iterate_once.trace(env, cfg, run)
        if not cfg.eval_episodes and run.stages is None:
            return [iteration]
        return [iteration, report.trace(env, cfg, *iteration.out_info)]

    def _check_room(self, runs: int) -> None:
        check_replay_fits(self._fresh.state, runs, devices=self._cfg.num_devices)
        lanes = {"the number of vmapped runs": runs} if runs > 1 else {}
        check_room(runs * self._bytes, lanes | largest_settings(self._cfg), self._cfg.num_devices)

    def _advance(self, run_state: RunState) -> tuple[RunState, Metrics]:
        return on_shards(advance_run, self._env, self._cfg, run_state)

    def _checked(self, key: Any, state: TrainState | None) -> tuple[jax.Array, TrainState | None]:
        if state is not None:
            state = as_warm_start(state, self._fresh.state, self._cfg.warm_networks)
        key = checks.random_key("key", key)
        check_under_vmap(self._check_room, jax.tree.leaves((key, self._cfg, state)))
        return key, state


class HostTrain(Train):
    """The same around a simulator outside JAX, where it is neither pure nor traceable."""

    def _train(self, key: Any, state: TrainState | None) -> TrainResult:
        run = HostRun(self._cfg, self._start(key, state))
        run.advance(self._cfg.num_iterations)
        return TrainResult(run.paused.run.state, jax.device_put(stack_metrics(run.logs)))

    def _init(self, key: Any, state: TrainState | None) -> RunState:
        return self._start(key, state).run

    def _shapes(self, key: Any) -> RunState:
        fresh, self._tally = start_on_host.eval_shape(self._env, self._cfg, key, None)
        return fresh

    def _programs(self) -> list[jax.stages.Traced]:
        episodes = self._cfg.eval_episodes
        check_room(episodes * BYTES_AN_EPISODE, {"eval_episodes": episodes})
        check_followed_metrics(self._cfg, Paused(self._fresh, self._tally))
        return [traced_update(self._env, self._cfg, Paused(self._fresh, self._tally))]

    def _start(self, key: Any, state: TrainState | None) -> Paused:
        check_not_traced((key, state))
        return start_on_host(self._env, self._cfg, *self._checked(key, state))

    def _advance(self, run_state: RunState) -> tuple[RunState, Metrics]:
        check_not_traced(run_state)
        tally = jax.tree.map(jax.numpy.zeros_like, self._tally)
        run = HostRun(self._cfg, Paused(jax.device_put(run_state, may_alias=False), tally))
        run.advance(run.next_log_point())
        return run.paused.run, jax.device_put(run.logs[0])


def make_train(cfg: Config) -> Train:
    """The pure function `train(key, state=None) -> TrainResult`, ready for `jit` and `vmap`.

    A `state` is a warm start. `train.init` and `train.advance` run the same loop a log point at a
    time. Equal configs get the same function, so they compile once. With a simulator outside JAX,
    call it without `jit`.
    """
    train = train_for_any_machine(cfg)
    check_devices(cfg)
    return train


def train_for_any_machine(cfg: Config) -> Train:
    """With every check but whether this machine has the devices."""
    check_config(cfg)
    if cfg.num_devices > 1 and is_host(cfg.env):
        raise ValueError(
            f"num_devices is {cfg.num_devices}, and env is {cfg.env!r}, a simulator outside JAX, "
            "which cannot be sharded; leave it out."
        )
    check_settings_fit(cfg := cfg._pinned())
    env = env_of(cfg)
    kind = HostTrain if isinstance(env, CheckedHost) else Train
    if checks.is_traced(cfg):
        if kind is HostTrain:
            check_not_traced(cfg)
        return kind(cfg, env)
    remembered = _remembered(cfg, env)
    # A user's jit remembers what an outdated one did, also if the change is taken back.
    if not remembered or remembered[0].is_outdated:
        remembered[:] = [kind(cfg, env)]
    return remembered[0]


@kept
def _remembered(cfg: Config, env: CheckedEnv | CheckedHost) -> list[Train]:
    return []


def _inspected(metrics: Metrics) -> Metrics:
    """Inside a user's `jit`, the metrics themselves must tell."""
    if checks.is_traced(metrics) or not all(x.is_fully_addressable for x in metrics.values()):
        return metrics
    Alarms().check(on_host := with_blanks_as_nan(jax.device_get(metrics)))
    return jax.device_put(on_host) if jax.debug_nans.value else metrics


def _check_sharded(env: CheckedEnv, cfg: Config) -> None:
    check_shares(cfg)
    try:
        share_of(cfg).replace()
    except ValueError as error:
        raise ValueError(
            f"num_devices is {cfg.num_devices}, which leaves each shard "
            f"num_envs={share_of(cfg).num_envs}. There, {error}"
        ) from None
    check_shards_agree(env, cfg)
