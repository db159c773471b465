"""A request to train in a folder, and whether what is already there allows it."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, NamedTuple

from purerl.core import checks
from purerl.core.config import Config
from purerl.experiment import disk, folders
from purerl.experiment.checkpoints import BEST, LATEST, check_own
from purerl.experiment.identities import Identity
from purerl.experiment.metrics_csv import METRICS, has_rows
from purerl.experiment.plain_values import Change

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
