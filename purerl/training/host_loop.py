"""The training loop around a simulator outside JAX: Python collects, and `learn` is compiled."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.agent import Metrics, TrainState
from purerl.core.config import Config
from purerl.core.rollout import DEMONSTRATIONS, NO_REPLAY, Row
from purerl.envs.checked_host import CheckedHost, Sight
from purerl.envs.registry import env_of
from purerl.ops.keys import iteration_keys
from purerl.training import host_steps
from purerl.training.evaluation import play_on_host
from purerl.training.loop import Paused, RunState, fresh_run, learn, log_points, summarize
from purerl.training.programs import kept, program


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
        self._act, self._update = host_steps.compiled_act(cfg, False), _compiled_update(cfg)

    def compile(self) -> None:
        """Ahead of the first step, so that no speed that is shown includes it."""
        run, host = self.paused.run, _host_of(self._cfg)
        sight, rows = _shapes_of_steps(host, self._cfg, run)
        self._act.lower(run.state, run.key, run.memory, sight, np.int32(0)).compile()
        self._update.lower(self.paused, rows).compile()

    def next_log_point(self) -> int:
        points, within = log_points(self._cfg), self.iteration % self._cfg.num_iterations
        return self.iteration - within + int(points[points.searchsorted(within, "right")])

    def advance(self, stop: int) -> None:
        while self.iteration < stop:
            host, point = _host_of(self._cfg), self.next_log_point()
            is_restarted = self._resume(host)
            while self.iteration < min(point, stop):
                self._iterate(host, is_restarted)
                is_restarted = False
            host.position = self._position()
            if self.iteration == point:
                self._log(host)

    def _resume(self, host: CheckedHost) -> bool:
        """Resets a simulator that is not where this run left it. Says if that cut episodes."""
        if host.position == self._position():
            return False
        run, tally = self.paused
        host_steps.restart(host, run.key, self.iteration)
        host.env.metrics()  # They are of whatever stepped it last.
        running = jax.device_put(np.zeros(run.episodes.running.shape, np.float32), may_alias=False)
        self.paused = Paused(run.replace(episodes=run.episodes.replace(running=running)), tally)
        return self.iteration > 0

    def _iterate(self, host: CheckedHost, is_restarted: bool) -> None:
        run, tally = self.paused
        act = partial(self._act, run.state, run.key)
        memory, rows = host_steps.collect_rows(host, act, run.memory, self._cfg.num_steps)
        if is_restarted:  # It does not follow the row before it, as an n-step return assumes.
            rows[0][NO_REPLAY] = np.ones(host.num_envs, bool)
        stacked = rows[0] if len(rows) == 1 else host_steps.stack_rows(rows)
        if self._cfg._reads_env_demonstrations():
            key, shape = jax.random.fold_in(run.key, self.iteration), stacked["reward"].shape
            shown = host.demonstrations(key, math.prod(shape))
            stacked[DEMONSTRATIONS] = jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), shown)
        self.paused = self._update(Paused(run.replace(memory=memory), tally), stacked)
        self.iteration += 1

    def _log(self, host: CheckedHost) -> None:
        self.paused, metrics = _compiled_report(self._cfg)(self.paused)
        self.logs.append(log := jax.device_get(metrics))
        log |= {f"env/{name}": x for name, x in host.metrics().items()}
        if episodes := self._cfg.eval_episodes:
            run = self.paused.run
            key = iteration_keys(run.key, run.state.iteration)[2]
            played = play_on_host(host, episodes, True, self._cfg, run.state, key)
            log["eval_return"] = np.mean(np.asarray(played.returns))

    def _position(self) -> Any:
        run = self.paused.run
        arrays = jax.random.key_data(run.key), run.episodes.running
        return self.iteration, *(np.array(x).tobytes() for x in arrays)


@program(static_argnums=0)
def start_on_host(
    host: CheckedHost, cfg: Config, key: jax.Array, warm: TrainState | None
) -> Paused:
    run, _ = fresh_run(host.spec, cfg, key, warm)
    _, tally = jax.eval_shape(partial(_learn, cfg), run, _shapes_of_steps(host, cfg, run)[1])
    return Paused(run, jax.tree.map(jnp.zeros_like, tally))


def report_shapes(cfg: Config, paused: Paused) -> Metrics:
    """Without the simulator's own metrics, which are not known ahead."""
    return _compiled_report(cfg).eval_shape(paused)[1]


def _host_of(cfg: Config) -> CheckedHost:
    """Each time anew, since another simulator may have taken its place."""
    host = env_of(cfg)
    assert isinstance(host, CheckedHost)
    return host


def _shapes_of_steps(host: CheckedHost, cfg: Config, run: RunState) -> tuple[Sight, Row]:
    """Of what `act` sees, and of the rows that an update takes."""
    flag = host.outcome["terminated"]
    sight = Sight(host.outcome["next_obs"], (flag, flag, flag))
    act = host_steps.compiled_act(cfg, False)
    _, fields = act.eval_shape(run.state, run.key, run.memory, sight, np.int32(0))
    time = () if cfg.num_steps == 1 else (cfg.num_steps,)
    row = {"obs": sight.obs, **fields, **host.outcome}
    if cfg._reads_env_demonstrations():
        row[DEMONSTRATIONS] = host.demonstration_shapes(host.num_envs)
    return sight, jax.tree.map(lambda x: jax.ShapeDtypeStruct(time + x.shape, x.dtype), row)


def _learn(cfg: Config, run: RunState, rows: Row) -> Any:
    """A lone row comes without a time axis, which would cost a call for each field."""
    rows = jax.tree.map(lambda x: x[None], rows) if cfg.num_steps == 1 else rows
    key = iteration_keys(run.key, run.state.iteration)[1]
    return learn(run.state.spec, cfg, run, host_steps.as_rollout(rows), key)


@kept
def _compiled_update(cfg: Config) -> Any:
    def update(paused: Paused, rows: Row) -> Paused:
        run, tally = _learn(cfg, paused.run, rows)
        return Paused(run, jax.tree.map(jnp.add, paused.tally, tally))

    return jax.jit(update, donate_argnums=0)


@kept
def _compiled_report(cfg: Config) -> Any:
    def report(paused: Paused) -> tuple[Paused, Metrics]:
        episodes, metrics = summarize(cfg, *paused)
        if cfg.eval_episodes:  # It stays so if the simulator fails in the evaluation.
            metrics["eval_return"] = jnp.float32(np.nan)
        tally = jax.tree.map(jnp.zeros_like, paused.tally)
        return Paused(paused.run.replace(episodes=episodes), tally), metrics

    return jax.jit(report, donate_argnums=0)
