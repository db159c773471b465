"""A managed run: `train_seeds` with a folder of logs and checkpoints, from which it can resume."""

import collections
import itertools
import math
import signal
import threading
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.files import PathLike, as_path
from purerl.envs.hosts.live import check_runs_in_turn, close_host, each_from_the_start, is_host
from purerl.experiment.compilation_cache import compilation_cache
from purerl.experiment.configs.of_policies import check_nothing_unsaved
from purerl.experiment.runs import folders
from purerl.experiment.runs.checkpoints import LATEST, newest_first
from purerl.experiment.runs.folders import claimed
from purerl.experiment.runs.identities import identify
from purerl.experiment.runs.recorder import (
    Recorder,
    Resume,
    Start,
    checked_resume,
    needs_warm_start,
)
from purerl.experiment.runs.snapshots import Best, Snapshot
from purerl.experiment.runs.trackers import checked_trackers
from purerl.training.driver import Callback, Driver
from purerl.training.loop import TrainResult
from purerl.training.parallel.devices import check_devices
from purerl.training.parallel.processes import Processes
from purerl.training.parallel.stacking import take_lanes
from purerl.training.scheduled_agent import check_config
from purerl.training.seeds import seed_list, side_by_side, takes_turns
from purerl.training.states import as_warm_start

_SAVES_A_RUN = 10


def run(
    cfg: Config,
    directory: PathLike,
    seeds: Any = (0,),
    *,
    state: TrainState | None = None,
    callback: Callback | None = None,
    checkpoint_every: int | None = None,
    resume: Resume = False,
    progress: bool = True,
    track: str | Sequence[str] | None = None,
) -> TrainResult:
    """`train_seeds`, with logs and checkpoints in `directory`. The result has a seed axis.

    Args:
        state: A warm start: one state for all seeds, or one with a seed axis.
        callback: `callback(run_state, metrics)` runs at each log point. True saves and stops.
        checkpoint_every: In steps. By default a tenth of the run. The end is always saved.
        resume: Continue the run in `directory` if there is one, which is otherwise an error.
            Only `total_timesteps` may have changed, to no less than has been trained. "anyway"
            also accepts changes in your own code and objects, and in files that the config names.
        progress: Show how far it has come.
        track: "wandb", "mlflow" or both, which get a run for each seed.

    SIGINT and SIGTERM save the run, and then raise `KeyboardInterrupt` or `SystemExit`. So does
    an error in a simulator outside JAX, which is closed afterwards in either case. Such a simulator
    trains the seeds in turn, each in a run folder of its own within `directory`.

    To shard a run over `jax.distributed`, call it alike in every process. The first alone uses
    the folder.
    """
    folder, seeds = as_path("directory", directory), distinct_seeds(cfg, seeds)
    every = checks.optional(checks.count)("checkpoint_every", checkpoint_every)
    resume, trackers = checked_resume(resume), checked_trackers(track)
    check_config(cfg)
    check_nothing_unsaved(cfg)
    processes = Processes.of(cfg)
    if resume and (kept := processes.from_leader(partial(folders.earlier_defaults, folder, cfg))):
        cfg = cfg.replace(**kept)
    start = Start(folder, cfg, seeds, processes.together(lambda: identify(cfg)), resume, trackers)
    return run_from(start, state, callback, every, progress)


def run_from(
    start: Start,
    state: TrainState | None = None,
    callback: Callback | None = None,
    every: int | None = None,
    progress: bool = True,
) -> TrainResult:
    """`run`, with its arguments checked."""
    folder, cfg, seeds = start.folder, start.cfg, start.seeds
    if is_host(cfg.env):
        start.check()  # A launch can take minutes.
    if takes_turns(cfg, seeds):
        return _run_in_turn(start, state, callback, every, progress)

    with compilation_cache(), Driver([cfg], seeds, callback, progress) as driver:
        driver.processes.check_same({"checkpoint_every": every})
        if driver.processes.is_joint or not (folder / folders.RUN).exists():
            check_devices(cfg)  # A finished run opens anywhere.
        shapes = driver.shapes()
        driver.check_memory(copied=True)
        warm = driver.processes.from_leader(
            lambda: _warm_states(cfg, state, shapes[0].run.state, len(seeds))
        )
        with Recorder(start) as recorder:
            if saved := recorder.open(shapes, is_warm=bool(warm)):
                if saved.paused.run.state.iteration[0] >= cfg.num_iterations:
                    recorder.rewrite_metrics(saved.history)
                    return saved.result()
                driver.restore(saved.paused, saved.history)
                best, saved = saved.best, None  # Frees its copy of the replay.
            else:
                driver.start(warm)
                best = Best.start(driver)
            recorder.rewrite_metrics(driver.history())
            try:
                return _train(cfg, every, driver, best, recorder).result()
            except BaseException as error:
                if driver.failure or not isinstance(error, Exception):
                    close_host(cfg.env)
                raise


def distinct_seeds(cfg: Config, seeds: Any) -> list[int]:
    listed = seed_list(cfg, seeds)
    seed, count = collections.Counter(listed).most_common(1)[0]
    if count > 1:
        raise ValueError(f"seeds has {seed} more than once; logs go by seed, so give each once.")
    return listed


def next_save(cfg: Config, every: int | None, iteration: int) -> int:
    """The next iteration that reaches or passes a multiple of `every` steps."""
    interval = Fraction(cfg.num_iterations, _SAVES_A_RUN)
    if every is not None:
        interval = Fraction(every, cfg.num_envs * cfg.num_steps)
    return min(math.ceil((iteration // interval + 1) * interval), cfg.num_iterations)


def _run_in_turn(
    start: Start, state: Any, callback: Callback | None, every: int | None, progress: bool
) -> TrainResult:
    driver = Driver([start.cfg], start.seeds, callback, progress)
    fresh = driver.shapes()[0].run.state
    driver.check_memory(copied=True)
    warm = _warm_states(start.cfg, state, fresh, len(start.seeds))
    with claimed(start.folder, folders.RUN), each_from_the_start([start.cfg.env]):
        start.check()
        was_warm, turns = start.resumes_a_warm_start(), list(map(start.of_seed, start.seeds))
        if not start.resume:  # With it, each new process goes on with the next seed.
            check_runs_in_turn(start.cfg.env, len(turns))
        if was_warm and not warm and not newest_first(turns[-1].folder / LATEST):
            raise needs_warm_start(turns[-1].folder)
        start.write_manifest(is_warm=was_warm or bool(warm))
        results = [
            run_from(turn, own, callback, every, progress)
            for turn, own in itertools.zip_longest(turns, warm)
        ]
    return side_by_side(results)


def _train(
    cfg: Config, every: int | None, driver: Driver, best: Best, recorder: Recorder
) -> Snapshot:
    recorder.begin_logs(driver.steps, driver.history())
    driver.compile()
    with DeferredSignals() as signals:
        while True:
            due = next_save(cfg, every, driver.iteration)
            if logs := driver.advance(due, pause_at_log=True):
                recorder.log(logs, driver.history)
                best = best.updated(driver)
            failure = _call_back(driver) if logs else None
            failure = failure or driver.failure
            is_last = bool(signals.in_any_process(driver.processes) or driver.finished or failure)
            recorder.check_saving(wait=is_last or driver.iteration == due)
            if is_last:
                break
            if driver.iteration == due:
                recorder.save(Snapshot(driver.placed.copy(lambda x: x), best, driver.history()))

        last = Snapshot(driver.placed.finish(), best, driver.history())
        recorder.save(last)
        recorder.check_saving(wait=True)
        if failure:
            raise failure
    return last


def _call_back(driver: Driver) -> BaseException | None:
    """An error in the callback waits until the run is saved."""
    try:
        driver.call_back()
    except (Exception, SystemExit) as error:
        return error
    return None


def _warm_states(cfg: Config, state: Any, fresh: TrainState, seeds: int) -> list[TrainState]:
    if state is None:
        return []
    states = [state] * seeds
    if isinstance(state, TrainState):
        state = TrainState(fresh.spec, state.params, {}, state.normalizers, state.iteration)
        if (shape := np.shape(state.iteration)) not in ((), (1,), (seeds,)):
            raise ValueError(
                f"state holds runs of shape {shape}, for {seeds} seeds; give one for each, or take "
                "one with jax.tree.map(lambda x: x[0], state)."
            )
        states = [take_lanes(state, lane % shape[0]) if shape else state for lane in range(seeds)]
    return jax.device_put([as_warm_start(own, fresh, cfg.warm_networks) for own in states])


class DeferredSignals:
    """Within a `with`, a first signal is only noted, and raised at the end. A second acts at once.

    Attributes:
        received: The signal's number, or None.
    """

    def __enter__(self) -> Self:
        self.received: int | None = None
        # Only the main thread gets signals.
        in_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
        self._earlier = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, error_type: Any, *_: object) -> None:
        self._put_back()
        if self.received is not None and error_type is None:
            is_interrupt = self.received == signal.SIGINT
            raise KeyboardInterrupt if is_interrupt else SystemExit(128 + self.received)

    def in_any_process(self, processes: Processes) -> bool:
        """Whether there has been one. If so, it will be raised in all."""
        if number := processes.highest(self.received or 0):
            self.received = number
        return bool(number)

    def _note(self, number: int, frame: Any) -> None:
        self.received = number
        self._put_back()

    def _put_back(self) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
