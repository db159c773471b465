"""Saving a policy from any loop, in the form that `load` and the commands open."""

import jax
import numpy as np

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.paths import PathLike, as_path
from purerl.experiment import disk
from purerl.experiment.checkpoints import newest_first
from purerl.experiment.folders import RUN, SWEEP
from purerl.experiment.items import is_item, write_item
from purerl.experiment.plain_specs import spec_as_plain
from purerl.experiment.plain_values import config_as_plain
from purerl.training.agents import check_config
from purerl.training.policy import check_state
from purerl.training.stacking import take_lanes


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
