"""All that a run reads and writes in its folder. Of several processes, the leader does it."""

import contextlib
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from purerl.experiment import disk, folders
from purerl.experiment.checkpoints import Checkpoints, restore
from purerl.experiment.claims import claimed
from purerl.experiment.metrics_csv import METRICS, append_metrics, is_edited, write_metrics
from purerl.experiment.snapshots import Snapshot
from purerl.experiment.starts import Start, needs_warm_start
from purerl.experiment.tensorboard_events import EventFiles
from purerl.training.pacing import History
from purerl.training.processes import Team


class Recorder:
    """Use it in a `with`, which holds the folder from `open` on."""

    def __init__(self, start: Start) -> None:
        self._start, self._folder, self._seeds = start, start.folder, start.seeds
        self._team = Team.of(start.cfg)
        self._saving: Future[None] | None = None

    def __enter__(self) -> Self:
        self._held, self._background = contextlib.ExitStack(), ThreadPoolExecutor(1)
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            self._background.shutdown()

    def open(self, shapes: tuple[Any, Any], *, is_warm: bool) -> Snapshot | None:
        """Claims the folder, and returns its newest checkpoint."""
        start, folder = self._start, self._folder

        def claim() -> Snapshot | None:
            self._held.enter_context(claimed(folder, folders.RUN))
            start.check()
            was_warm = start.resumes_a_warm_start()
            if (saved := restore(folder, len(self._seeds), *shapes)) is None:
                if was_warm and not is_warm:
                    raise needs_warm_start(folder)
                start.keep_other_logs()
            elif is_edited(folder, self._seeds, saved.history):
                disk.set_aside(folder / METRICS, "has been edited")
            if saved and is_warm and not was_warm:
                warnings.warn(
                    f"{folder} holds a run that began with no warm start, and goes on from its own "
                    "checkpoint. To start from the given state, use a new folder.",
                    stacklevel=1,
                )
            manifest = start.write_manifest(is_warm=was_warm if saved else is_warm)
            self._checkpoints = Checkpoints(folder, manifest)
            if saved:
                self._checkpoints.go_on_from(saved)
            return saved

        return self._team.from_leader(claim)

    def rewrite_metrics(self, history: History) -> None:
        self._columns = history.metrics.keys()
        self._team.on_leader(lambda: write_metrics(self._folder, self._seeds, history))

    def begin_events(self, steps: int) -> None:
        def begin() -> None:
            self._events = EventFiles(self._folder, self._seeds, steps)

        self._team.on_leader(begin)

    def log(self, logs: History, history: Callable[[], History]) -> None:
        if logs.metrics.keys() == self._columns:
            self._team.on_leader(lambda: append_metrics(self._folder, self._seeds, logs))
        else:  # A simulator has logged something new.
            self.rewrite_metrics(history())
        self._team.on_leader(lambda: self._events.append(logs))

    def save(self, snapshot: Snapshot) -> None:
        """In the background. Wait for the one before."""
        if self._team.is_leader:
            self._saving = self._background.submit(self._checkpoints.save, snapshot)

    def check_saving(self, *, wait: bool) -> None:
        """Raises the error of a save that has failed."""

        def check() -> None:
            if self._saving and (wait or self._saving.done()):
                self._saving.result()

        self._team.on_leader(check)
