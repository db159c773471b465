"""What a run is of: its config, and what the names in that stand for."""

import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

from purerl.agents.distill import DistillConfig
from purerl.agents.imitation.demonstrations import digest_of_files
from purerl.agents.imitation.teachers import digest_of_teacher
from purerl.core.config import Config
from purerl.core.env import unwrapped_id
from purerl.core.fingerprint import fingerprint, named_files, named_paths
from purerl.envs.ids import registration_of
from purerl.envs.registry import env_of
from purerl.experiment.configs.algorithms import algorithm_name, is_built_in
from purerl.experiment.configs.as_data import Change, Likeness, config_as_plain

REGISTRATION, ALGORITHM = "env", "algorithm"
_CHUNK_BYTES = 2**20
# The files in such an option's folder change as the run goes.
_FOR_OUTPUT = re.compile(
    r"(^|_)(log|video|out|output|save|record|render|monitor|run|cache|"
    r"te?mp|result|work)s?(dir)?(_|$)"
)


class Identity(NamedTuple):
    """Take it once, as a run begins: training may move a global that the user's code reads.

    `data` has digests by field: of what its names are registered as, and of the files it names.
    """

    config: dict[str, Any]
    data: dict[str, str]


def identify(cfg: Config) -> Identity:
    config, data = config_as_plain(cfg), {}
    if registration := registration_of(cfg.env):
        data[REGISTRATION] = fingerprint(registration)
        data["env.arguments"] = _digest(named_files(registration))
    if algorithm_name(cfg) and not is_built_in(type(cfg)):
        data[ALGORITHM] = fingerprint(type(cfg))
    data["demonstrations"] = digest_of_files(getattr(cfg, "demonstrations", None))
    data["teacher"] = digest_of_teacher(cfg.teacher) if isinstance(cfg, DistillConfig) else ""
    if str(unwrapped_id(cfg.env)).startswith("purerl/"):
        data["env_options"] = getattr(env_of(cfg), "data_digest", "")
    for name, value in cfg.env_options.items():
        files = named_files(value)
        if not data.get("env_options") and not _FOR_OUTPUT.search(name):
            folders = [x for x in named_paths(value) if x.is_dir() and not x.samefile(".")]
            files += named_files([sorted(folder.glob("[!.]*")) for folder in folders])
        data[f"env_options.{name}"] = _digest(files)
    return Identity(config, {name: digest for name, digest in data.items() if digest})


def data_changes(before: dict[str, str], now: dict[str, str]) -> list[Change]:
    found = []
    for name in (name for name in before if before[name] != now.get(name)):
        if name == ALGORITHM:
            text = "algorithm has the same name, and other code"
            found.append(Change(name, Likeness.OTHER_FINGERPRINT, text))
        elif name != REGISTRATION:
            text = f"the files that {name} names have changed"
            found.append(Change(name, Likeness.OTHER_OBJECT, text))
        elif name in now:  # Some ids are registered only as their simulator is launched.
            text = "env is the same id, registered with other code or arguments"
            found.append(Change(name, Likeness.OTHER_FINGERPRINT, text))
    return found


def _digest(files: list[Path]) -> str:
    """Of text, it leaves out the carriage returns, which git on Windows adds."""
    whole = hashlib.sha256()
    for path in files:
        digest = hashlib.sha256()
        with path.open("rb") as file:
            is_text = b"\0" not in file.read(_CHUNK_BYTES)
            file.seek(0)
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk.replace(b"\r", b"") if is_text else chunk)
        whole.update(digest.digest())
    return whole.hexdigest() if files else ""
