"""Loading a trained policy, which needs neither its environment nor the rest of its run."""

from pathlib import Path
from typing import Any

import jax

from purerl.agents.demonstrations import Unsaved
from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.paths import PathLike, as_path, existing
from purerl.experiment.checkpoints import BEST, LATEST, first_sound, newest_first
from purerl.experiment.config_files import config_from, naming
from purerl.experiment.folders import RUN, SWEEP, seed_folders
from purerl.experiment.items import HEADER, Item, read_item
from purerl.experiment.plain_specs import spec_from
from purerl.experiment.plain_values import python_fields
from purerl.training.agents import check_config, fresh_state
from purerl.training.stacking import take_lanes, with_seed_axis

PRETRAINED = Path(__file__).parent / "pretrained"


def load(
    directory: PathLike, seed: int | None = None, *, cfg: Config | None = None
) -> tuple[Config, TrainState]:
    """The config, and one seed's state: by default the first. No environment is built.

    `directory` is a run folder, for its newest checkpoint; its `best` folder; one checkpoint;
    or a shipped policy, such as "pretrained/amp-humanoid-walk-small".
    The state has the parameters and the normalisers, which is all that `make_policy`, `evaluate`
    and a warm start need. Give `cfg` where the config held Python objects, such as your networks.
    """
    saved = SavedPolicies(as_path("directory", directory))
    cfg = saved.config() if cfg is None else cfg
    return cfg, saved.state(cfg, saved.seeds[0] if seed is None else seed)


class SavedPolicies:
    """The `policy` item that a path leads to, or one for each seed where they took turns."""

    def __init__(self, directory: Path) -> None:
        directory = _shipped(directory)
        if directory.name == BEST and (in_turn := seed_folders(directory.parent)):
            raise FileNotFoundError(
                f"Each seed has its own best; name one, as {in_turn[0] / BEST}."
            )
        saved = [own for own in seed_folders(existing(directory)) if newest_first(own / LATEST)]
        found = [_read_newest(folder) for folder in saved or [directory]]
        self.path, self._item = found[0]
        self._items = {seed: item for _, item in found for seed in item.header["seeds"]}
        self.seeds: list[int] = list(self._items)

    @property
    def activation(self) -> Any:
        return self._item.header["config"]["activation"]

    def config(self) -> Config:
        plain = self._item.header["config"]
        if is_unsaved := "demonstrations" in python_fields(plain):  # Only training reads them.
            plain = plain | {"demonstrations": None}
        if names := python_fields(plain):
            raise ValueError(
                f"The config of {self.path} had Python objects in {', '.join(names)}, and files "
                "hold no code; make it again, and call purerl.load(directory, cfg=cfg)."
            )
        with naming(self.path):
            cfg = config_from(plain)
        return cfg.replace(demonstrations=Unsaved()) if is_unsaved else cfg

    def state(self, cfg: Config, seed: Any) -> TrainState:
        if seed not in self.seeds:
            raise ValueError(f"seed is {seed!r}, and {self.path} has {self.seeds}; choose one.")
        check_config(cfg)
        item = self._items[seed]
        spec, seeds = spec_from(item.header["spec"]), item.header["seeds"]
        fresh = fresh_state.eval_shape(spec, cfg)
        shapes = {name: getattr(fresh, name) for name in ("params", "normalizers", "iteration")}
        policies = item.fill(
            with_seed_axis(shapes, len(seeds)),
            "use the algorithm, networks and normalize_ settings that it was trained with",
        )
        return TrainState(spec, **jax.device_put(take_lanes(policies, seeds.index(seed))))


def _shipped(directory: Path) -> Path:
    """A folder of the user's own by that name comes first."""
    if directory.parent != Path(PRETRAINED.name) or directory.exists():
        return directory
    if directory.name not in (names := [path.name for path in PRETRAINED.iterdir()]):
        advice = checks.suggest(directory.name, names)
        raise FileNotFoundError(f"{directory} is no folder, and no shipped policy. {advice}")
    return PRETRAINED / directory.name


def _read_newest(directory: Path) -> tuple[Path, Item]:
    while True:
        items = _policy_items(directory)
        try:
            return first_sound(items, read_item)
        except (OSError, ValueError):
            if _policy_items(directory) == items:  # Otherwise a live run has just replaced it.
                raise


def _policy_items(directory: Path) -> list[Path]:
    for item in (directory, directory / "policy"):
        if (item / HEADER).exists() and directory.name != "resume":
            return [item]
    numbered = newest_first(directory / LATEST) or newest_first(directory)
    if checkpoints := [path / "policy" for path in numbered if not (path / RUN).exists()]:
        return checkpoints
    if newest_first(directory / BEST):
        raise FileNotFoundError(f"{directory / LATEST} has been emptied; name {directory / BEST}.")
    if (directory / RUN).exists():
        raise FileNotFoundError(f"{directory} has no checkpoint yet; resume the run, or wait.")
    runs = sorted(manifest.parent for manifest in directory.glob(f"*/{RUN}"))
    kind = "a sweep" if (directory / SWEEP).exists() else "not a run folder or a checkpoint"
    advice = f"one of the runs in it, such as {runs[0]}" if runs else "a folder that a run wrote"
    raise FileNotFoundError(f"{directory} is {kind}; name {advice}.")
