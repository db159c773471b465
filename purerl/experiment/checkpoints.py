"""Checkpoints: folders named by their steps, each with the items `policy` and `resume`."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from purerl.core.agent import Metrics
from purerl.core.config import Config
from purerl.experiment import disk
from purerl.experiment.items import DamagedError, read_item, write_item
from purerl.experiment.plain_specs import spec_as_plain
from purerl.experiment.plain_values import config_as_plain
from purerl.experiment.snapshots import Best, Snapshot, policy_of
from purerl.training.loop import Paused
from purerl.training.pacing import History
from purerl.training.stacking import with_seed_axis

T = TypeVar("T")

LATEST, BEST = "checkpoints", "best"
_KEPT = 2
_SAME_CODE = "resume with the environment and networks that made it, or use it as a warm start"


class Checkpoints:
    """Those of one run folder, whose lock the caller holds."""

    def __init__(self, folder: Path, cfg: Config, seeds: list[int]) -> None:
        self._latest, self._best = folder / LATEST, folder / BEST
        self._cfg, self._seeds = cfg, seeds
        self._saved_best: Best | None = None

    def save(self, snapshot: Snapshot) -> None:
        """Older checkpoints go only when this one is whole."""
        header, logs = self._header(snapshot), len(snapshot.history.steps)
        with disk.atomically(self._latest / str(header["timesteps"])) as partial:
            write_item(partial / "policy", header, policy_of(snapshot.paused))
            logged = {"logs": logs, "metrics": sorted(snapshot.history.metrics)}
            write_item(partial / "resume", logged, _without_policy(snapshot))
        self._finish_saving(snapshot)

    def _finish_saving(self, snapshot: Snapshot) -> None:
        """What follows a checkpoint, and is done again on resuming in case it was cut short."""
        _prune(self._latest, keep=newest_first(self._latest)[:_KEPT])
        if snapshot.best is not self._saved_best:
            header = self._header(snapshot)
            with disk.atomically(path := self._best / str(header["timesteps"])) as partial:
                write_item(partial / "policy", header, snapshot.best.policy)
            self._saved_best = snapshot.best
            _prune(self._best, keep=[path])

    def restore(self, paused: Paused, metrics: Metrics) -> Snapshot | None:
        """The newest sound one, given the shapes of one seed. Damaged ones are set aside."""
        if not (found := newest_first(self._latest)):
            if newest_first(self._best):
                raise FileNotFoundError(
                    f"{self._latest} has been emptied, and starting again would overwrite "
                    f"{self._best}; warm-start from that in a new folder."
                )
            return None
        path, (policy, resume) = first_sound(
            found, lambda path: (read_item(path / "policy"), read_item(path / "resume"))
        )
        logs = resume.header["logs"]
        own = [name for name in resume.header.get("metrics", ()) if name.startswith("env/")]
        metrics = metrics | dict.fromkeys(own, metrics["timesteps"])
        metrics = jax.tree.map(lambda x: jax.ShapeDtypeStruct((logs,), x.dtype), metrics)
        best = Best(jax.ShapeDtypeStruct((), np.float32), policy_of(paused))
        paused, best, metrics = with_seed_axis((paused, best, metrics), len(self._seeds))
        template = Snapshot(paused, best, History(np.zeros(logs, np.int64), metrics))

        rest = resume.fill(_without_policy(template), _SAME_CODE)
        whole = _with_state(rest, **policy.fill(policy_of(paused), _SAME_CODE))
        for damaged in found[: found.index(path)]:
            with disk.writing(damaged):
                if (aside := damaged.with_suffix(".damaged")).exists():
                    disk.remove(aside)
                damaged.rename(aside)
        self._finish_saving(whole)
        return whole

    def _header(self, snapshot: Snapshot) -> dict[str, Any]:
        state, cfg = snapshot.paused.run.state, self._cfg
        return {
            "timesteps": int(np.asarray(state.iteration)[0]) * cfg.num_envs * cfg.num_steps,
            "seeds": self._seeds,
            "spec": spec_as_plain(state.spec),
            "config": config_as_plain(cfg),
        }


def newest_first(folder: Path) -> list[Path]:
    found = [path for path in folder.glob("*") if path.name.isdecimal() and path.is_dir()]
    return sorted(found, key=lambda path: -int(path.name))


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


def _prune(folder: Path, keep: list[Path]) -> None:
    with disk.writing(folder):
        disk.remove_partials(folder)
        for path in set(newest_first(folder)) - set(keep):
            disk.remove(path)
