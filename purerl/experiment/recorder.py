"""All that a run reads and writes in its folder. Of several processes, the leader does it."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from purerl.core.config import Config
from purerl.experiment import folders
from purerl.experiment.checkpoints import Checkpoints
from purerl.experiment.claims import claimed
from purerl.experiment.metrics_csv import append_metrics, write_metrics
from purerl.experiment.snapshots import Snapshot
from purerl.experiment.tensorboard_events import EventFiles
from purerl.training.pacing import History
from purerl.training.processes import Team


class Recorder:
    """Use it in a `with`, which holds the folder from `open` on."""

    def __init__(self, folder: Path, cfg: Config, seeds: list[int]) -> None:
        self._folder, self._cfg, self._seeds = folder, cfg, seeds
        self._checkpoints, self._team = Checkpoints(folder, cfg, seeds), Team.of(cfg)
        self._saving: Future[None] | None = None

    def __enter__(self) -> Self:
        self._held, self._background = contextlib.ExitStack(), ThreadPoolExecutor(1)
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            self._background.shutdown()

    def open(self, shapes: tuple[Any, Any], *, resume: bool, is_warm: bool) -> Snapshot | None:
        """Claims the folder, and returns its newest checkpoint."""
        run = self._folder, self._cfg, self._seeds

        def claim() -> Snapshot | None:
            self._held.enter_context(claimed(self._folder, folders.RUN))
            was_warm = earlier_warm_start(*run, resume)
            saved = self._checkpoints.restore(*shapes)
            if saved is None and was_warm and not is_warm:
                raise needs_warm_start(self._folder)
            folders.write_manifest(*run, was_warm if saved else is_warm)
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


def earlier_warm_start(folder: Path, cfg: Config, seeds: list[int], resume: bool) -> bool:
    """Checks that any run in the folder may go on, and says whether it began from a state."""
    if not (folder / folders.RUN).exists():
        return False
    if not resume:
        raise FileExistsError(
            f"{folder} already holds a run; continue it with resume=True or --resume, "
            "or choose another folder."
        )
    return folders.check_same_run(folder, cfg, seeds)["warm_start"]


def needs_warm_start(folder: Path) -> ValueError:
    return ValueError(
        f"{folder} began from a warm start and has no checkpoint yet; "
        "give the same state, or --checkpoint, again."
    )
