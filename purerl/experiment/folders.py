"""A run's folder, and the manifest that says what it holds."""

import contextlib
import dataclasses
import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from purerl.agents.demonstrations import RecordedFile
from purerl.core.config import Config
from purerl.envs.registry import env_of
from purerl.experiment import disk
from purerl.experiment.config_files import config_as_yaml
from purerl.experiment.formats import FORMAT, check_format
from purerl.experiment.plain_values import as_plain, config_as_plain, describe

RUN, SWEEP, CONFIG = "run.json", "sweep.json", "config.yaml"
_PACKAGES = "purerl brax flax gymnax jax jaxlib mujoco numpy optax orbax-checkpoint"


def of_seed(folder: Path, seed: int) -> Path:
    """Where seeds take turns, each has a run folder of its own."""
    return folder / f"seed_{seed}"


def seed_folders(folder: Path) -> list[Path]:
    """Those that have begun, in the run's order."""
    if not ((folder / RUN).exists() and any(folder.glob(f"seed_*/{RUN}"))):
        return []
    own = (of_seed(folder, seed) for seed in read_manifest(folder)["seeds"])
    return [path for path in own if (path / RUN).exists()]


def write_manifest(folder: Path, cfg: Config, seeds: list[int], warm_start: bool) -> None:
    manifest = {
        "format": FORMAT,
        "seeds": seeds,
        "warm_start": warm_start,
        "device": jax.devices()[0].device_kind,
        "versions": {"python": platform.python_version()} | _versions(),
        "config": config_as_plain(cfg),
        "data": _data_digests(cfg),
    }
    disk.write_text(folder / RUN, disk.as_json(manifest))
    disk.write_text(folder / CONFIG, config_as_yaml(cfg))


def read_manifest(folder: Path) -> dict[str, Any]:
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


def check_same_run(folder: Path, cfg: Config, seeds: list[int]) -> dict[str, Any]:
    """Returns the manifest, if the run in the folder can go on with this config."""
    manifest = read_manifest(folder)
    # A field that is newer than the folder had its default.
    before = _defaults(cfg) | manifest["config"] | {"seeds": manifest["seeds"]}
    now = config_as_plain(cfg) | {"seeds": seeds}
    before["total_timesteps"] = max(before["total_timesteps"], now["total_timesteps"])
    names = ["algorithm"] if before["algorithm"] != now["algorithm"] else before
    texts = {name: (describe(before[name]), describe(now.get(name))) for name in names}
    # The texts as well, since NaN equals nothing.
    if differences := [
        f"{name} was {old} and is now {new}"
        for name, (old, new) in texts.items()
        if before[name] != now.get(name) and old != new
    ]:
        raise ValueError(
            f"{folder} holds another run: {'; '.join(differences)}. A resumed run may only raise "
            "total_timesteps; for other changes, use a new folder."
        )
    for name, digest in _data_digests(cfg).items():
        if manifest.get("data", {}).get(name, digest) != digest:
            raise ValueError(
                f"The files that {name} names have changed since {folder} was begun; "
                "restore them, or use a new folder."
            )
    return manifest


def _data_digests(cfg: Config) -> dict[str, str]:
    """Of the files that the config gives only by their paths."""
    digests = {}
    if isinstance(shown := getattr(cfg, "demonstrations", None), RecordedFile):
        digests["demonstrations"] = shown.digest
    if str(cfg.env).startswith("purerl/"):
        digests["env_options"] = getattr(env_of(cfg), "data_digest", "")
    return {name: digest for name, digest in digests.items() if digest}


def _defaults(cfg: Config) -> dict[str, Any]:
    def default(field: dataclasses.Field[Any]) -> Any:
        factory = field.default_factory
        return field.default if factory is dataclasses.MISSING else factory()

    return {field.name: as_plain(default(field)) for field in dataclasses.fields(cfg)}


def _versions() -> dict[str, str]:
    versions = {}
    for name in _PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
