"""A run's folder: the manifest that says what it holds, and the lock of whoever writes to it."""

import contextlib
import functools
import json
import platform
import re
import uuid
import warnings
from collections.abc import Collection, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import jax

from purerl.core.config import Config
from purerl.experiment import disk
from purerl.experiment.configs.as_data import (
    Change,
    Likeness,
    algorithm_as_plain,
    changes,
    defaults_as_plain,
    likeness,
    listed,
)
from purerl.experiment.configs.files import settings_in
from purerl.experiment.configs.spellings import needs_quotes
from purerl.experiment.configs.yaml_text import format_yaml, parse_yaml
from purerl.experiment.formats import FORMAT, check_format, settings_of_format_1, upgraded
from purerl.experiment.runs.checkpoints import BEST, LATEST, newest_first
from purerl.experiment.runs.identities import Identity, data_changes, identify
from purerl.training.parallel.processes import are_several

RUN, SWEEP, CONFIG = "run.json", "sweep.json", "config.yaml"
IF_HARMLESS = (
    "Undo that, or use a new folder. If the change is harmless, go on with resume='anyway' or "
    "--anyway."
)
_PACKAGES = "purerl brax flax gymnasium gymnax jax jaxlib mujoco numpy optax orbax-checkpoint"


_LOCK = ".lock"


def of_seed(folder: Path, seed: int) -> Path:
    """Where seeds take turns, each has a run folder of its own."""
    return folder / f"seed_{seed}"


def seed_folders(folder: Path) -> list[Path]:
    """Those that have begun, in the run's order."""
    if not ((folder / RUN).exists() and any(folder.glob(f"seed_*/{RUN}"))):
        return []
    if newest_first(folder / LATEST):  # They are left from a start that failed.
        return []
    own = (of_seed(folder, seed) for seed in read_manifest(folder)["seeds"])
    return [path for path in own if (path / RUN).exists()]


def saved_steps(folder: Path) -> int | None:
    """How far the furthest seed has come, or None if there is no checkpoint."""
    places = [run / kind for run in (folder, *seed_folders(folder)) for kind in (LATEST, BEST)]
    return max((int(path.name) for x in places for path in newest_first(x)), default=None)


def write_manifest(
    folder: Path, cfg: Config, seeds: list[int], warm_start: bool, identity: Identity | None = None
) -> dict[str, Any]:
    config, data = identity or identify(cfg)
    earlier = _as_stored(folder) if (folder / RUN).exists() else None
    goes_on = earlier is not None and saved_steps(folder) is not None
    manifest = {
        "format": FORMAT,
        "run": earlier.get("run") if earlier and goes_on else uuid.uuid4().hex,
        "seeds": seeds,
        "warm_start": warm_start,
        "device": jax.devices()[0].device_kind,
        "versions": _versions(),
        "config": config,
        "data": data,
    }
    disk.write_text(folder / RUN, disk.as_json(manifest))
    _write_config(folder / CONFIG, manifest, earlier)
    return manifest


def read_manifest(folder: Path) -> dict[str, Any]:
    return upgraded(_as_stored(folder))


def earlier_defaults(folder: Path, cfg: Config) -> dict[str, Any]:
    """What to change in `cfg`: a run that began in format 1, and so has no id, keeps its own."""
    if not (folder / RUN).exists() or saved_steps(folder) is None:
        return {}
    manifest = read_manifest(folder)
    return {} if manifest.get("run") else settings_of_format_1(vars(cfg), manifest["config"])


def _as_stored(folder: Path) -> dict[str, Any]:
    path = folder / RUN
    try:
        manifest = json.loads(path.read_bytes())
        version = manifest["format"]
    except (ValueError, TypeError, KeyError):
        raise ValueError(
            f"{path} is damaged; restore it from a copy. The checkpoints beside it still load."
        ) from None
    check_format(path, version)
    return manifest


def check_same_run(
    folder: Path,
    cfg: Config,
    seeds: list[int],
    identity: Identity | None = None,
    *,
    anyway: bool = False,
) -> None:
    """That the run in the folder can go on with this config."""
    manifest, steps = read_manifest(folder), saved_steps(folder) or 0
    earlier = manifest["config"]
    # Any length will do that does not end before the checkpoint.
    is_too_short = cfg.total_timesteps <= steps - earlier["num_envs"] * earlier["num_steps"]
    free = () if is_too_short else ("total_timesteps",)
    found = changes_since(manifest, cfg, seeds, identity or identify(cfg), apart_from=free)
    if any(change.kind is Likeness.OTHER_VALUE for change in found):
        raise ValueError(
            f"{folder} holds another run: {listed(found)}. A resumed run may only change "
            f"total_timesteps, to no less than the {steps:,} that it has trained; for other "
            "changes, use a new folder."
        )
    if refused(found, manifest, anyway=anyway):
        raise ValueError(f"{folder} holds another run: {listed(found)}. {IF_HARMLESS}")
    if found and not anyway:
        warnings.warn(
            f"{folder} goes on, though {listed(found)}. That may be only because "
            f"{upgrades(manifest)}; if you have changed it yourself, use a new folder.",
            stacklevel=2,
        )


def refused(found: list[Change], manifest: dict[str, Any], *, anyway: bool) -> list[Change]:
    allowed = Likeness.OTHER_FINGERPRINT if upgrades(manifest) else Likeness.SAME
    return [x for x in found if x.kind > (Likeness.OTHER_OBJECT if anyway else allowed)]


def changes_since(
    manifest: dict[str, Any],
    cfg: Config,
    seeds: list[int],
    identity: Identity,
    apart_from: Collection[str] = (),
) -> list[Change]:
    before = defaults_as_plain(cfg) | manifest["config"] | {"seeds": manifest["seeds"]}
    now = identity.config | {"seeds": seeds}
    if isinstance(now["algorithm"], str):
        now["algorithm"] = algorithm_as_plain(cfg, like=before["algorithm"])
    found = changes(before, now)
    changed = {change.name for change in found}
    found += [
        change
        for change in data_changes(manifest.get("data", {}), identity.data)
        if change.name.partition(".")[0] not in changed
    ]
    return [change for change in found if change.name.partition(".")[0] not in apart_from]


def upgrades(manifest: dict[str, Any]) -> str:
    """The versions that differ from today's. They change bytecode, and so fingerprints."""
    return listed(changes(manifest.get("versions", {}), _versions()))


def _write_config(path: Path, manifest: dict[str, Any], earlier: dict[str, Any] | None) -> None:
    """The user's edits stay in place if they mean the same, and are otherwise set aside."""
    text = disk.read_text(path)
    if text is not None and not (earlier and _words(text) == _words(_as_yaml(earlier))):
        with contextlib.suppress(ValueError, TypeError):
            settings = settings_in(parse_yaml(text, str(path)))
            if likeness(settings, manifest["config"]) is Likeness.SAME:
                return
        disk.set_aside(path, "has been edited")
    disk.write_text(path, _as_yaml(manifest))


def _as_yaml(manifest: dict[str, Any]) -> str:
    return format_yaml({"format": manifest["format"]} | manifest["config"], needs_quotes)


def _words(yaml: str) -> list[str]:
    """Without quotes, brackets and folds, in which releases differ."""
    words = re.findall(r"[^\s'\"\\{}\[\],]+", yaml)
    return [word for word in words if word != "-"]


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


@contextlib.contextmanager
def claimed(folder: Path, manifest: str) -> Iterator[None]:
    """Keeps other processes out. The folder must be empty or have this manifest."""
    if are_several() and jax.process_index():  # Orbax would save no arrays, and say nothing.
        raise ValueError(
            f"Only process 0 of jax.distributed can write {folder}; set num_devices above 1 for "
            "one joint run, or start separate runs without jax.distributed."
        )
    if _is_occupied(folder) and not (folder / manifest).exists():
        kind = manifest.removesuffix(".json")
        raise FileExistsError(f"{folder} exists and is not a {kind}; choose a new or empty folder.")
    lock = filelock.FileLock(folder / _LOCK, blocking=False)
    with disk.writing(folder), contextlib.suppress(filelock.Timeout):
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    if not lock.is_locked:
        raise BlockingIOError(
            f"{folder} is in use by another process; wait for it, or choose another folder."
        )
    try:
        yield
    finally:
        lock.release()


def _is_occupied(folder: Path) -> bool:
    """What a process leaves if it dies before writing its manifest does not count."""
    leftovers = (_LOCK, RUN + disk.PARTIAL, SWEEP + disk.PARTIAL)
    return folder.is_file() or any(path.name not in leftovers for path in folder.glob("*"))
