"""The training loop around a simulator outside JAX: Python collects, and `learn` is compiled."""

import math
import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Sharding

from purerl.core import checks
from purerl.core.agent import Metrics, TrainState
from purerl.core.config import Config
from purerl.core.fingerprint import fingerprint
from purerl.core.rollout import DEMONSTRATIONS, NO_REPLAY, Row
from purerl.envs.curricula import (
    current_request,
    final_request,
    first_stages,
    followed_metrics,
    next_stages,
    option_schedules,
    scheduled_values,
)
from purerl.envs.hosts.contract import CheckedHost, Sight
from purerl.envs.hosts.live import Need, StepMetrics, for_run, no_second_simulator
from purerl.envs.hosts.requests import Request
from purerl.fast.keys import iteration_keys
from purerl.training import collection
from purerl.training.evaluation import play_on_host
from purerl.training.loop import Paused, RunState, fresh_run, learn, log_points, summarize
from purerl.training.programs import kept, program

# As in skrl's and Isaac Gym's AMP. Asking a simulator for a rollout's worth each time is slow.
_MOST_REFERENCES, _NEW_REFERENCES = 200_000, 512


class HostRun:
    """One run, which it overwrites as it goes.

    Attributes:
        paused: After the last whole iteration, also when the simulator has raised.
        iteration: That of `paused`.
        logs: The metrics of each log point that it has reached. The caller may empty it.
    """

    def __init__(self, cfg: Config, paused: Paused) -> None:
        self._cfg, self.paused = cfg, paused
        self.iteration = int(paused.run.state.iteration)
        self.logs: list[dict[str, Any]] = []
        self._request = Request(*final_request(cfg), cfg.num_envs)
        self._is_held = False

    def hold(self) -> None:
        """Keeps a simulator until `release`, and not only during each `advance`."""
        self._take(self._saved_position())
        self._is_held = True

    def release(self) -> None:
        if self._is_held:
            is_whole = self._live.host.position is not None and not self.is_lost()
            self._live.release(Need.NONE, self._saved_position() if is_whole else None)
            self._is_held = False

    def is_lost(self) -> bool:
        """Whether an update failed after it had taken the run."""
        return any(x.is_deleted() for x in jax.tree.leaves(self.paused))

    def compile(self) -> None:
        """Ahead of the first step, so that no speed that is shown includes it. Hold it first."""
        run, host = self.paused.run, self._live.host
        sight, rows = _shapes_of_steps(host, self._cfg, run)
        self._act.lower(run.state, run.key, run.memory, sight, np.int32(0)).compile()
        self._update.lower(self.paused, rows).compile()

    def next_log_point(self) -> int:
        points, within = log_points(self._cfg), self.iteration % self._cfg.num_iterations
        return self.iteration - within + int(points[points.searchsorted(within, "right")])

    def advance(self, stop: int) -> None:
        if self._is_held:
            return self._advance(stop)
        start, position = self.iteration, self._position()
        self._take(position)
        need, left_at = Need.NONE, None
        try:
            if start and self._live.host.position != position:
                warnings.warn(
                    f"env is {self._request}, and this run's simulator is not where train.advance "
                    "left it, as after an evaluation or another run in it. The run goes on from a "
                    "reset, which cuts its episodes; leave its simulator alone between calls.",
                    stacklevel=1,
                )
            self._advance(stop)
            left_at = self._position()
            if stop < self._cfg.num_iterations:
                need = Need.PAUSED
            elif start:
                need = Need.ENDED
        finally:
            self._live.release(need, left_at)

    def _take(self, position: Any) -> None:
        self._live = live = for_run(self._request, position)
        try:
            cfg, place = self._cfg, live.host.place
            self.paused = jax.device_put(self.paused, place)
            self._act = collection.compiled_act(cfg, False, place)
            self._update = _compiled_update(cfg, place)
            if not self.iteration:
                _check_unchanged(live.host, self.paused.run.state)
                if self._cfg.eval_episodes and live.for_evaluation() is None:
                    raise ValueError(self._no_second_simulator())
        except BaseException:
            live.release(Need.NONE, None)
            raise

    def _advance(self, stop: int) -> None:
        host = self._live.host
        with host.generators:
            while self.iteration < stop:
                point, is_restarted = self.next_log_point(), self._resume(host)
                while self.iteration < min(point, stop):
                    self._iterate(host, is_restarted)
                    is_restarted = False
                host.position = self._position()
                if self.iteration == point:
                    self._log(host)

    def _resume(self, host: CheckedHost) -> bool:
        """Resets a simulator that is not where this run left it. Says if that cut episodes."""
        if self.iteration and host.position == self._position():
            return False
        run, tally = self.paused
        if self.iteration:
            host.env.set_step_count(self.iteration * self._cfg.num_steps)
        self._follow_curriculum(host)
        collection.restart(host, run.key, self.iteration)
        host.env.metrics()  # They are of whatever stepped it last.
        self._live.metrics, self._live.references = StepMetrics(), None
        zeros = np.zeros(run.episodes.running.shape, np.float32)
        running = jax.device_put(zeros, host.place, may_alias=False)
        self.paused = Paused(run.replace(episodes=run.episodes.replace(running=running)), tally)
        return self.iteration > 0

    def _iterate(self, host: CheckedHost, is_restarted: bool) -> None:
        self._follow_curriculum(host)
        run, tally = self.paused
        act = partial(self._act, run.state, run.key)
        steps, metrics = self._cfg.num_steps, self._live.metrics
        memory, rows = collection.collect_rows(host, act, run.memory, steps, metrics)
        if is_restarted:  # It does not follow the row before it, as an n-step return assumes.
            rows[0][NO_REPLAY] = np.ones(host.num_envs, bool)
        stacked = rows[0] if len(rows) == 1 else collection.stack_rows(rows)
        if self._cfg._reads_env_demonstrations():
            stacked[DEMONSTRATIONS] = self._references(host, stacked["reward"].shape)
        self.paused = self._update(Paused(run.replace(memory=memory), tally), stacked)
        self.iteration += 1

    def _follow_curriculum(self, host: CheckedHost) -> None:
        if option_schedules(self._cfg):
            options = current_request(self._cfg, self.iteration, self.paused.run.stages)[1]
            host.env.set_options(scheduled_values(self._cfg, options))

    def _references(self, host: CheckedHost, rows: tuple[int, ...]) -> Any:
        """A set of the simulator's demonstrations, of which each iteration renews a few."""
        key, live = jax.random.fold_in(self.paused.run.key, self.iteration), self._live
        shape = (*rows, _references_a_row(self._cfg))
        if live.references is None:
            shown = host.demonstrations(key, math.prod(shape))
            shown = jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), shown)
            live.references = jax.device_put(shown, host.place, may_alias=False)
        else:
            count = min(_NEW_REFERENCES, math.prod(rows))
            places = ((self.iteration - 1) * count + np.arange(count)) % math.prod(shape)
            shown = host.demonstrations(key, count)
            live.references = _renewed(live.references, np.unravel_index(places, shape), shown)
        return live.references

    def _log(self, host: CheckedHost) -> None:
        self.paused, metrics = _compiled_report(self._cfg)(self.paused)
        self.logs.append(log := jax.device_get(metrics))
        if self._cfg.eval_episodes:
            log["eval_return"] = np.float32(np.nan)  # It stays so if the evaluation fails.
        own = self._live.metrics.report() | host.metrics()
        with np.errstate(over="ignore"):
            log |= {f"env/{name}": np.float32(x) for name, x in own.items()}
        if self._cfg.eval_episodes:
            log["eval_return"] = self._evaluate()
        self._move_stages(log)

    def _move_stages(self, log: dict[str, Any]) -> None:
        """A simulator's own metric may be missing for a while, as until a first episode ends."""
        if missing := {x.metric for x in followed_metrics(self._cfg).values()} - log.keys():
            name = min(missing)
            message = f"A curriculum waits for {name!r}, which has not been logged yet."
            warnings.warn(f"{message} {checks.suggest(name, log)}", stacklevel=1)
        run, tally = self.paused
        stages = next_stages(self._cfg, run.stages, log | dict.fromkeys(missing, np.nan))
        self.paused = Paused(run.replace(stages=stages), tally)

    def _evaluate(self) -> Any:
        if (host := self._live.for_evaluation()) is None:  # Too late to refuse, as in resuming.
            advice = self._no_second_simulator()
            warnings.warn(f"This run evaluates where it trains. {advice}", stacklevel=1)
            host = self._live.host
            if option_schedules(self._cfg):
                host.env.set_options(scheduled_values(self._cfg, self._request.options))
        run = self.paused.run
        key = iteration_keys(run.key, run.state.iteration)[2]
        played = play_on_host(host, self._cfg.eval_episodes, True, self._cfg, run.state, key)
        return np.mean(np.asarray(played.returns))

    def _no_second_simulator(self) -> str:
        return no_second_simulator(self._request, self._cfg.eval_episodes)

    def _position(self) -> Any:
        """What tells this run at this iteration from others. None before it has begun."""
        run = self.paused.run
        arrays = jax.random.key_data(run.key), run.episodes.running
        return (
            (self.iteration, *(np.array(x).tobytes() for x in arrays)) if self.iteration else None
        )

    def _saved_position(self) -> Any:
        """A sweep's points share their keys. Only between `advance`s may parameters be edited."""
        position = self._position()
        return position and (position, fingerprint(jax.tree.leaves(self.paused.run.state.params)))


@program(static_argnums=0)
def start_on_host(
    host: CheckedHost, cfg: Config, key: jax.Array, warm: TrainState | None
) -> Paused:
    run, _ = fresh_run(host.spec, cfg, key, warm)
    _, tally = jax.eval_shape(partial(_learn, cfg), run, _shapes_of_steps(host, cfg, run)[1])
    return Paused(run, jax.tree.map(jnp.zeros_like, tally))


def traced_update(host: CheckedHost, cfg: Config, paused: Paused) -> jax.stages.Traced:
    return _compiled_update(cfg, host.place).trace(
        paused, _shapes_of_steps(host, cfg, paused.run)[1]
    )


def report_shapes(cfg: Config, paused: Paused) -> Metrics:
    """Without the simulator's own metrics, which are not known ahead."""
    shapes = _compiled_report(cfg).eval_shape(paused)[1]
    return shapes | ({"eval_return": shapes["timesteps"]} if cfg.eval_episodes else {})


def check_followed_metrics(cfg: Config, paused: Paused) -> None:
    if followed := followed_metrics(cfg):
        own = [x.metric for x in followed.values() if x.metric.startswith("env/")]
        next_stages(cfg, first_stages(cfg), dict.fromkeys([*report_shapes(cfg, paused), *own], 0.0))


def _check_unchanged(host: CheckedHost, state: TrainState) -> None:
    for name in ("observation_space", "action_space"):
        if (now := getattr(host.spec, name)) != (before := getattr(state.spec, name)):
            raise ValueError(
                f"env now has the {name} {now}, and this run was set up for {before}; "
                "start the run again."
            )


def _shapes_of_steps(host: CheckedHost, cfg: Config, run: RunState) -> tuple[Sight, Row]:
    """Of what `act` sees, and of the rows that an update takes."""
    flag = host.outcome["terminated"]
    sight = Sight(host.outcome["next_obs"], (flag, flag, flag))
    act = collection.compiled_act(cfg, False, host.place)
    _, fields = act.eval_shape(run.state, run.key, run.memory, sight, np.int32(0))
    time = () if cfg.num_steps == 1 else (cfg.num_steps,)
    row = {"obs": sight.obs, **fields, **host.outcome}
    if cfg._reads_env_demonstrations():
        row[DEMONSTRATIONS] = host.demonstration_shapes(host.num_envs, _references_a_row(cfg))
    return sight, jax.tree.map(lambda x: jax.ShapeDtypeStruct(time + x.shape, x.dtype), row)


def _references_a_row(cfg: Config) -> int:
    return int(np.clip(_MOST_REFERENCES // (cfg.num_envs * cfg.num_steps), 1, 4))


@partial(jax.jit, donate_argnums=0)
def _renewed(references: Any, places: Any, new: Any) -> Any:
    return jax.tree.map(lambda old, x: old.at[places].set(x), references, new)


def _learn(cfg: Config, run: RunState, rows: Row) -> Any:
    """A lone row comes without a time axis, which would cost a call for each field."""
    rows = jax.tree.map(lambda x: x[None], rows) if cfg.num_steps == 1 else rows
    key = iteration_keys(run.key, run.state.iteration)[1]
    return learn(run.state.spec, cfg, run, collection.as_rollout(rows), key)


@kept
def _compiled_update(cfg: Config, place: Sharding) -> Any:
    def update(paused: Paused, rows: Row) -> Paused:
        run, tally = _learn(cfg, paused.run, rows)
        return Paused(run, jax.tree.map(jnp.add, paused.tally, tally))

    return jax.jit(update, donate_argnums=0, in_shardings=place)


@kept
def _compiled_report(cfg: Config) -> Any:
    def report(paused: Paused) -> tuple[Paused, Metrics]:
        episodes, metrics = summarize(cfg, *paused)
        tally = jax.tree.map(jnp.zeros_like, paused.tally)
        return Paused(paused.run.replace(episodes=episodes), tally), metrics

    return jax.jit(report, donate_argnums=0)
