"""Saving and loading a policy, which needs neither its environment nor the rest of its run."""

import os
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.files import PathLike, as_path, existing
from purerl.experiment import disk
from purerl.experiment.configs.as_data import (
    Change,
    config_as_plain,
    listed,
    spec_as_plain,
    spec_from,
)
from purerl.experiment.configs.files import naming
from purerl.experiment.configs.of_policies import (
    config_with_stand_ins,
    is_certain,
    needed_to_act,
    policy_changes,
)
from purerl.experiment.runs.array_files import HEADER, Item, is_item, read_item, write_item
from purerl.experiment.runs.checkpoints import (
    BEST,
    LATEST,
    check_own,
    first_sound,
    newest_first,
    settings_changed,
    why_foreign,
)
from purerl.experiment.runs.folders import RUN, SWEEP, read_manifest, seed_folders
from purerl.training.parallel.stacking import take_lanes, with_seed_axis
from purerl.training.policy import check_state
from purerl.training.scheduled_agent import check_config, fresh_state

PRETRAINED = Path(__file__).parent / "pretrained"


def load(
    directory: PathLike, seed: int | None = None, *, cfg: Config | None = None, best: bool = False
) -> tuple[Config, TrainState]:
    """The config, and one seed's state: by default the first. No environment is built.

    `directory` is a run folder, for its newest checkpoint; its `best` folder; one checkpoint;
    or a shipped policy, such as "pretrained/amp-humanoid-walk-small".
    The state has the parameters and the normalisers, which is all that `make_policy`, `evaluate`
    and a warm start need. Give `cfg` where the policy needs Python objects, such as your networks.
    With `best`, a run folder gives each seed's best policy.
    """
    saved = SavedPolicies(as_path("directory", directory), best=checks.flag("best", best))
    seed = saved.seeds[0] if seed is None else seed
    if cfg is None:
        cfg = saved.config()
        return cfg, saved.state(cfg, seed)
    check_config(cfg)
    if cfg.image_layout is None and saved.image_layout is not None:
        cfg = cfg.replace(image_layout=saved.image_layout)
    state = saved.state(cfg, seed)
    if found := saved.changes(cfg):
        message = f"{saved.path} was trained with another config than cfg: {listed(found)}"
        if any(is_certain(change) for change in found):
            raise ValueError(f"{message}. The policy would be another; give those as they were.")
        warnings.warn(f"{message}. The policy may act otherwise than it did.", stacklevel=2)
    return cfg, state


class SavedPolicies:
    """The `policy` item that a path leads to, or one for each seed where they took turns."""

    def __init__(self, directory: Path, *, best: bool = False) -> None:
        directory = _shipped(directory)
        if directory.name == BEST and (in_turn := seed_folders(directory.parent)):
            raise FileNotFoundError(
                f"Each seed has its own best; name one, as {in_turn[0] / BEST}."
            )
        saved = [own for own in seed_folders(existing(directory)) if newest_first(own / LATEST)]
        _check_turns(directory, saved)
        found = [_read_newest(_best_of(x) if best else x) for x in saved or [directory]]
        self.path, self._item = found[0]
        self._lanes = {
            seed: (item, lane)
            for _, item in found
            for lane, seed in enumerate(item.header["seeds"])
        }
        self.seeds: list[int] = list(self._lanes)

    @property
    def image_layout(self) -> str | None:
        return self._item.header["config"].get("image_layout")

    def config_or(self, other: Config) -> Config:
        """`other` stands in for one that had Python objects."""
        return other if needed_to_act(self._item.header["config"]) else self.config()

    def config(self) -> Config:
        plain = self._item.header["config"]
        if names := needed_to_act(plain):
            raise ValueError(
                f"The config of {self.path} had Python objects in {', '.join(names)}, and files "
                "hold no code; make it again, and call purerl.load(directory, cfg=cfg)."
            )
        with naming(self.path):
            return config_with_stand_ins(plain)

    def changes(self, cfg: Config) -> list[Change]:
        """What `cfg` makes of the same parameters that the saved config did not."""
        header = self._item.header
        return policy_changes(header["config"], cfg, spec_from(header["spec"]))

    def state(self, cfg: Config, seed: Any) -> TrainState:
        if seed not in self.seeds:
            raise ValueError(f"seed is {seed!r}, and {self.path} has {self.seeds}; choose one.")
        check_config(cfg)
        item, lane = self._lanes[int(seed)]
        spec, seeds = spec_from(item.header["spec"]), item.header["seeds"]
        fresh = fresh_state.eval_shape(spec, cfg._for_acting())
        shapes = {name: getattr(fresh, name) for name in ("params", "normalizers", "iteration")}
        policies = item.fill(
            with_seed_axis(shapes, len(seeds)),
            "use the algorithm, networks and normalize_ settings that it was trained with",
        )
        return TrainState(spec, **jax.device_put(take_lanes(policies, lane)))


def _shipped(directory: Path) -> Path:
    """A folder of the user's own by that name comes first."""
    if directory.parent != Path(PRETRAINED.name) or directory.exists():
        return directory
    if directory.name not in (names := [path.name for path in PRETRAINED.iterdir()]):
        advice = checks.suggest(directory.name, names)
        raise FileNotFoundError(f"{directory} is no folder, and no shipped policy. {advice}")
    return PRETRAINED / directory.name


def _best_of(folder: Path) -> Path:
    if folder.name == BEST and not (folder / RUN).exists():
        return folder
    if not newest_first(folder / BEST):
        raise FileNotFoundError(
            f"{folder} has no best policy; name a run that has a checkpoint, or leave out best."
        )
    return folder / BEST


def _read_newest(directory: Path) -> tuple[Path, Item]:
    while True:
        items = _policy_items(directory)
        _check_origin(items[0].parent, is_named=items[0] in (directory, directory / "policy"))
        try:
            return first_sound(items, read_item)
        except (OSError, ValueError):
            if _policy_items(directory) == items:  # Otherwise a live run has just replaced it.
                raise


def _check_origin(checkpoint: Path, *, is_named: bool) -> None:
    """Another run's checkpoint loads only by its own path, and then with a warning."""
    checkpoint = Path(os.path.abspath(checkpoint))
    place = checkpoint.parent
    is_in_a_run = place.name in (LATEST, BEST) and checkpoint.name.isdecimal()
    if not (manifest := _manifest(place.parent) if is_in_a_run else None):
        return
    if not is_named:
        check_own(place, manifest)
    elif reason := why_foreign(checkpoint, manifest):
        warnings.warn(f"{checkpoint} is not of the run around it: {reason}.", stacklevel=5)


def _check_turns(directory: Path, turns: list[Path]) -> None:
    whole = _manifest(directory) if turns else None
    for turn in turns:
        if whole and (own := _manifest(turn)):
            expected = whole | {"seeds": [int(turn.name.removeprefix("seed_"))]}
            if found := settings_changed(own, expected):
                raise ValueError(
                    f"{turn} is not of the run in {directory}: from that seed to this run, "
                    f"{listed(found)}. Move it out of that folder."
                )


def _manifest(folder: Path) -> dict[str, Any] | None:
    """Checkpoints load without one."""
    try:
        return read_manifest(folder)
    except (OSError, ValueError):
        return None


def _policy_items(directory: Path) -> list[Path]:
    for item in (directory, directory / "policy"):
        if (item / HEADER).exists() and directory.name != "resume":
            return [item]
    if numbered := newest_first(directory / LATEST) or newest_first(directory):
        return [path / "policy" for path in numbered]
    if newest_first(directory / BEST):
        raise FileNotFoundError(f"{directory / LATEST} has been emptied; name {directory / BEST}.")
    if (directory / RUN).exists():
        raise FileNotFoundError(f"{directory} has no checkpoint yet; resume the run, or wait.")
    runs = sorted(manifest.parent for manifest in directory.glob(f"*/{RUN}"))
    kind = "a sweep" if (directory / SWEEP).exists() else "not a run folder or a checkpoint"
    advice = f"one of the runs in it, such as {runs[0]}" if runs else "a folder that a run wrote"
    raise FileNotFoundError(f"{directory} is {kind}; name {advice}.")


def save(cfg: Config, state: TrainState, directory: PathLike) -> None:
    """Write a state's policy, for `load` and for the commands `eval`, `render` and `export`.

    It goes into a folder within `directory` that is named by the state's steps, so a loop may save
    there again as it trains, and `load(directory)` gives the latest. Nothing is ever replaced. A
    state with a seed axis is saved as the seeds 0, 1 and so on. To resume exactly, use `run`.
    """
    check_config(cfg)
    folder = as_path("directory", directory)
    if not isinstance(state, TrainState):
        raise TypeError(f"state is a {type(state).__name__}; pass a TrainState: result.state.")
    if checks.is_traced((cfg, state)):
        raise TypeError("state is traced; call save outside jax.jit and jax.vmap.")
    policy = {name: getattr(state, name) for name in ("params", "normalizers")}
    policy = jax.device_get(policy | {"iteration": np.asarray(state.iteration, np.int32)})
    if not np.ndim(state.iteration):
        policy = jax.tree.map(lambda x: np.asarray(x)[None], policy)
    check_state(cfg, TrainState(state.spec, **take_lanes(policy, 0)))

    steps = int(policy["iteration"].max()) * cfg.num_envs * cfg.num_steps
    if is_item(folder) or any((folder / name).exists() for name in (RUN, SWEEP)):
        raise FileExistsError(f"{folder} holds a run, a sweep or a policy; choose another folder.")
    for path in [*newest_first(folder)[:1], folder / str(steps)]:
        if path.exists() and int(path.name) >= steps:
            raise FileExistsError(
                f"{path} exists, and this state is at {steps:,} steps, so load would not give it; "
                "choose another folder."
            )
    header = {
        "timesteps": steps,
        "seeds": list(range(len(policy["iteration"]))),
        "spec": spec_as_plain(state.spec),
        "config": config_as_plain(cfg),
    }
    with disk.atomically(folder / str(steps)) as partial:
        write_item(partial / "policy", header, policy)
