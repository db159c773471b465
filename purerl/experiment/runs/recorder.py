"""Training in a folder: whether what is there allows it, and all that a run reads and writes."""

import contextlib
import time
import warnings
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from purerl.core import checks
from purerl.core.config import Config
from purerl.experiment import disk
from purerl.experiment.configs.as_data import Change
from purerl.experiment.runs import folders
from purerl.experiment.runs.checkpoints import BEST, LATEST, Checkpoints, check_own, restore
from purerl.experiment.runs.folders import claimed
from purerl.experiment.runs.identities import Identity
from purerl.experiment.runs.logs import (
    METRICS,
    Clock,
    EventFiles,
    append_metrics,
    has_rows,
    is_edited,
    write_metrics,
)
from purerl.experiment.runs.snapshots import Snapshot
from purerl.experiment.runs.trackers import Tracker
from purerl.training.driver import History
from purerl.training.parallel.processes import Processes

Resume = bool | Literal["anyway"]


def checked_resume(resume: Any) -> Resume:
    if not isinstance(resume, str):
        return checks.flag("resume", resume)
    if resume != "anyway":
        raise ValueError(f"resume is {resume!r}; use True, False or 'anyway'.")
    return "anyway"


class Start(NamedTuple):
    folder: Path
    cfg: Config
    seeds: list[int]
    identity: Identity
    resume: Resume
    trackers: tuple[str, ...] = ()

    def of_seed(self, seed: int) -> "Start":
        return self._replace(folder=folders.of_seed(self.folder, seed), seeds=[seed])

    def check(self) -> None:
        """A run that saved no checkpoint, such as a start that failed, binds nothing."""
        folder = self.folder
        if not (folder / folders.RUN).exists() or folders.saved_steps(folder) is None:
            return
        if not self.resume:
            raise FileExistsError(
                f"{folder} already holds a run; continue it with resume=True or --resume, "
                "or choose another folder."
            )
        for run in (folder, *folders.seed_folders(folder)):
            manifest = folders.read_manifest(run)
            for kind in (LATEST, BEST):
                check_own(run / kind, manifest)
        anyway = self.resume == "anyway"
        folders.check_same_run(folder, self.cfg, self.seeds, self.identity, anyway=anyway)

    def refusals_in(self, folder: Path, apart_from: Collection[str]) -> list[Change]:
        """What would keep it from going on in another folder."""
        manifest = folders.read_manifest(folder)
        found = folders.changes_since(manifest, self.cfg, self.seeds, self.identity, apart_from)
        return folders.refused(found, manifest, anyway=self.resume == "anyway")

    def resumes_a_warm_start(self) -> bool:
        is_resumed = self.resume and (self.folder / folders.RUN).exists()
        return bool(is_resumed and folders.read_manifest(self.folder)["warm_start"])

    def keep_other_logs(self) -> None:
        """Of a run with no checkpoint, unless this one is about to log the same again."""
        if not has_rows(self.folder):
            return
        manifest, free = folders.read_manifest(self.folder), ["total_timesteps"]
        changed = folders.changes_since(manifest, self.cfg, self.seeds, self.identity, free)
        if changed or not self.resume:
            for path in filter(Path.exists, (self.folder / x for x in (METRICS, folders.CONFIG))):
                disk.set_aside(path, "is of an earlier run, which has no checkpoint")

    def write_manifest(self, *, is_warm: bool) -> dict[str, Any]:
        return folders.write_manifest(self.folder, self.cfg, self.seeds, is_warm, self.identity)


def needs_warm_start(folder: Path) -> ValueError:
    return ValueError(
        f"{folder} began from a warm start and has no checkpoint yet; "
        "give the same state, or --checkpoint, again."
    )


class Recorder:
    """Use it in a `with`, which holds the folder from `open` on."""

    def __init__(self, start: Start) -> None:
        self._start, self._folder, self._seeds = start, start.folder, start.seeds
        self._processes = Processes.of(start.cfg)
        self._saving: Future[None] | None = None
        self._trackers: list[Tracker] = []
        self._began = time.monotonic()

    def __enter__(self) -> Self:
        self._held, self._background = contextlib.ExitStack(), ThreadPoolExecutor(1)
        return self

    def __exit__(self, error_type: Any, *_: object) -> None:
        with self._held:
            self._background.shutdown()
            for tracker in self._trackers:
                tracker.finish(has_failed=error_type is not None)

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
            self._trackers = [Tracker(name, folder, manifest) for name in start.trackers]
            if saved:
                self._checkpoints.go_on_from(saved)
                self._track(saved.history)
            return saved

        return self._processes.from_leader(claim)

    def rewrite_metrics(self, history: History) -> None:
        self._columns = history.metrics.keys()
        self._processes.on_leader(lambda: write_metrics(self._folder, self._seeds, history))

    def begin_logs(self, steps: int, history: History) -> None:
        def begin() -> None:
            self._clock = Clock(self._folder, history, self._began)
            self._events = EventFiles(self._folder, self._seeds, steps)

        self._processes.on_leader(begin)

    def log(self, logs: History, history: Callable[[], History]) -> None:
        if logs.metrics.keys() == self._columns:
            self._processes.on_leader(lambda: append_metrics(self._folder, self._seeds, logs))
        else:  # A simulator has logged something new.
            self.rewrite_metrics(history())
        self._processes.on_leader(lambda: self._events.append(logs))
        self._processes.on_leader(lambda: self._clock.append(logs))
        self._track(logs)

    def _track(self, logs: History) -> None:
        for tracker in self._trackers:
            tracker.log(logs)

    def save(self, snapshot: Snapshot) -> None:
        """In the background. Wait for the one before."""
        if self._processes.is_leader:
            self._saving = self._background.submit(self._checkpoints.save, snapshot)

    def check_saving(self, *, wait: bool) -> None:
        """Raises the error of a save that has failed."""

        def check() -> None:
            if self._saving and (wait or self._saving.done()):
                self._saving.result()

        self._processes.on_leader(check)
