"""Checkpoints: folders named by their steps, each with the items `policy` and `resume`."""

import contextlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from purerl.core.agent import Metrics
from purerl.experiment import disk
from purerl.experiment.configs.as_data import Change, Likeness, changes, listed, spec_as_plain
from purerl.experiment.formats import upgraded_run
from purerl.experiment.runs.array_files import (
    DamagedError,
    is_item,
    named_arrays,
    read_header,
    read_item,
    write_item,
    written_files,
)
from purerl.experiment.runs.snapshots import Best, Scored, Snapshot, policy_of
from purerl.training.driver import History
from purerl.training.loop import Paused
from purerl.training.parallel.stacking import with_seed_axis

T = TypeVar("T")

LATEST, BEST = "checkpoints", "best"
_ITEMS = "policy", "resume"
_KEPT = 2
_SAME_CODE = "resume with the environment and networks that made it, or use it as a warm start"


class Checkpoints:
    """Saves those of one run folder, whose lock the caller holds."""

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self._latest, self._best, self._manifest = folder / LATEST, folder / BEST, manifest
        self._saved_best: np.ndarray | None = None  # Where each seed's is, as an iteration.

    def save(self, snapshot: Snapshot) -> None:
        """Older checkpoints go only when this one is whole."""
        header, history = self._header(snapshot), snapshot.history
        logged = {"logs": len(history.steps), "metrics": sorted(history.metrics)}
        logged |= {name: header[name] for name in ("run", "timesteps")}
        self._write(
            self._latest / str(header["timesteps"]),
            policy=(header, policy_of(snapshot.paused)),
            resume=(logged, _without_policy(snapshot)),
        )
        self._finish_saving(snapshot)

    def go_on_from(self, restored: Snapshot) -> None:
        """Completes its save, in case that was cut short."""
        for path in newest_first(self._best)[:1]:
            with contextlib.suppress(DamagedError):
                iterations = read_item(path / "policy").arrays[("iteration",)]
                if np.array_equal(iterations, restored.best.chosen()["iteration"]):
                    self._saved_best = iterations
                    self._prune(self._best, keep=[path])
        self._finish_saving(restored)

    def _finish_saving(self, snapshot: Snapshot) -> None:
        self._prune(self._latest, keep=self._own(self._latest)[:_KEPT])
        best = snapshot.best.chosen()
        if self._saved_best is None or not np.array_equal(best["iteration"], self._saved_best):
            header = self._header(snapshot)
            path = self._best / str(header["timesteps"])
            self._write(path, policy=(header, best))
            self._saved_best = best["iteration"]
            self._prune(self._best, keep=[path])

    def _write(self, path: Path, **items: tuple[dict[str, Any], Any]) -> None:
        with disk.atomically(path) as partial:
            for name, content in items.items():
                write_item(partial / name, *content)
            if path in self._own(path.parent):
                _discard(path)

    def _prune(self, folder: Path, keep: list[Path]) -> None:
        with disk.writing(folder):
            disk.remove_partials(folder)
            for path in set(self._own(folder)) - set(keep):
                _discard(path)

    def _own(self, folder: Path) -> list[Path]:
        return [x for x in newest_first(folder) if not why_foreign(x, self._manifest)]

    def _header(self, snapshot: Snapshot) -> dict[str, Any]:
        state, config = snapshot.paused.run.state, self._manifest["config"]
        iteration = int(np.asarray(state.iteration)[0])
        return {
            "run": self._manifest.get("run"),
            "timesteps": iteration * config["num_envs"] * config["num_steps"],
            "seeds": self._manifest["seeds"],
            "spec": spec_as_plain(state.spec),
            "config": config,
        }


def restore(folder: Path, seeds: int, paused: Paused, metrics: Metrics) -> Snapshot | None:
    """The newest sound one, given the shapes of one seed. Damaged ones are set aside."""
    if not (found := newest_first(folder / LATEST)):
        if newest_first(folder / BEST):
            raise FileNotFoundError(
                f"{folder / LATEST} has been emptied, and starting again would overwrite "
                f"{folder / BEST}; warm-start from that in a new folder."
            )
        return None
    path, (policy, resume) = first_sound(
        found, lambda path: (read_item(path / "policy"), read_item(path / "resume"))
    )
    logs = resume.header["logs"]
    own = [name for name in resume.header.get("metrics", ()) if name.startswith("env/")]
    metrics = metrics | dict.fromkeys(own, metrics["timesteps"])
    metrics = jax.tree.map(lambda x: jax.ShapeDtypeStruct((logs,), x.dtype), metrics)
    scored = Scored(jax.ShapeDtypeStruct((), np.float32), policy_of(paused))
    best = Best(*scored, scored)
    paused, best, metrics = with_seed_axis((paused, best, metrics), seeds)
    template = Snapshot(paused, best, History(np.zeros(logs, np.int64), metrics))

    if resume.header["format"] == 1:
        wanted = named_arrays(_without_policy(template))
        resume = resume._replace(arrays=upgraded_run(resume.arrays, wanted))
    rest = resume.fill(_without_policy(template), _SAME_CODE)
    whole = _with_state(rest, **policy.fill(policy_of(paused), _SAME_CODE))
    for damaged in found[: found.index(path)]:
        with disk.writing(damaged):
            damaged.rename(disk.unused(damaged.with_suffix(".damaged")))
    return whole


def newest_first(folder: Path) -> list[Path]:
    """A numbered folder that has only the user's files is no checkpoint."""
    numbered = (path for path in folder.glob("*") if path.name.isdecimal())
    found = [path for path in numbered if any(is_item(path / item) for item in _ITEMS)]
    return sorted(found, key=lambda path: -int(path.name))


def check_own(folder: Path, manifest: dict[str, Any]) -> None:
    """That the run of this manifest wrote every checkpoint in `folder`."""
    for path in newest_first(folder):
        if reason := why_foreign(path, manifest):
            raise ValueError(
                f"{path} was not saved there by the run in {folder.parent}: {reason}. Move it out "
                "of that folder; it then loads, and starts a new run, by its own path."
            )


def why_foreign(path: Path, manifest: dict[str, Any]) -> str:
    """Empty for a checkpoint that this run wrote here, and for one too damaged to tell."""
    config = manifest["config"]
    for header in filter(None, (read_header(path / item) for item in _ITEMS)):
        if found := settings_changed(header, manifest):
            return f"from that checkpoint to this run, {listed(found)}"
        if header.get("run") != manifest.get("run"):
            return "it is of another run with the same settings"
        if (steps := header.get("timesteps", int(path.name))) != int(path.name):
            return f"it was saved at {steps:,} steps"
        if steps - config["num_envs"] * config["num_steps"] >= config["total_timesteps"]:
            return f"this run ends at {config['total_timesteps']:,} steps"
    is_misplaced = path.parent.name == BEST and is_item(path / "resume")
    return "it is a whole checkpoint, and not a best policy" if is_misplaced else ""


def settings_changed(before: dict[str, Any], now: dict[str, Any]) -> list[Change]:
    """Between two headers or manifests, in what stays as it is for the life of a run."""
    old, new = (
        x.get("config", {}) | {"seeds": x.get("seeds", now["seeds"])} for x in (before, now)
    )
    if type(old.get("algorithm")) is not type(new.get("algorithm")):  # It has since got a name.
        old.pop("algorithm", None)
    found = changes(old, new)
    return [x for x in found if x.kind is Likeness.OTHER_VALUE and x.name != "total_timesteps"]


def first_sound(paths: list[Path], read: Callable[[Path], T]) -> tuple[Path, T]:
    """The first that can be read, with a warning for each one before it."""
    faults: list[str] = []
    for path in paths:
        try:
            content = read(path)
        except DamagedError as error:
            faults.append(str(error))
        else:
            for fault in faults:
                warnings.warn(f"{fault}, so the checkpoint {path} is used.", stacklevel=4)
            return path, content
    raise ValueError(
        f"{' and '.join(faults)}, and there is no earlier checkpoint; "
        "restore it from a copy, or delete that run's folder to start again."
    )


def _without_policy(snapshot: Snapshot) -> Snapshot:
    return _with_state(snapshot, params={}, normalizers={}, iteration=None)


def _with_state(snapshot: Snapshot, **fields: Any) -> Snapshot:
    run, tally = snapshot.paused
    return snapshot._replace(paused=Paused(run.replace(state=run.state.replace(**fields)), tally))


def _discard(path: Path) -> None:
    """What the user has put in a checkpoint's folder stays where it is."""
    if path.is_symlink() or any((path / item).is_symlink() for item in _ITEMS):
        return
    written = [file for item in _ITEMS for file in written_files(path / item)]
    folders = {x for file in written for x in file.parents if x.is_relative_to(path)}
    if set(path.rglob("*")) <= {*written, *folders}:
        disk.remove(path)
        return
    for file in written:
        file.unlink()
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()
