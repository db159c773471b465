"""A trained policy as an ONNX file."""

import importlib.metadata
import importlib.util
import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.files import PathLike, as_path
from purerl.core.schedules import is_of_option
from purerl.envs.curricula import final_request
from purerl.envs.wrapping import ORDER
from purerl.experiment import disk
from purerl.experiment.configs.algorithms import algorithm_name
from purerl.experiment.configs.as_data import as_plain, spec_as_plain
from purerl.experiment.configs.of_policies import UnsavedSchedule
from purerl.experiment.export.conversion import convert
from purerl.experiment.export.named_policy import NamedPolicy, check_same
from purerl.experiment.export.with_history import WithHistory, history_of
from purerl.experiment.formats import FORMAT
from purerl.training.policy import check_state
from purerl.training.scheduled_agent import check_config

_USAGE = (
    "A greedy policy, from raw observations to actions in the environment's units. "
    "The first axis of every input and output is a batch of any size."
)
_USAGE_OF_MEMORY = (
    " Start each memory.N as zeros, and then pass next_memory.N back. "
    "Set first to true on the first step of each episode."
)


def export_onnx(cfg: Config, state: TrainState, path: PathLike, *, history: bool = False) -> Path:
    """Write the greedy policy of one seed's state to an .onnx file, and return its path.

    The model takes a batch of raw observations as `obs`, or for a dict as `obs.NAME`, and gives
    `action`, or for several parts `action.NAME`, all in the environment's own types. A
    recurrent one also takes `first` and `memory.N`, and gives `next_memory.N`. It is compared with
    `make_policy` before it is written. No environment is built. It needs the `onnx` extra.

    With `history`, the model keeps the config's `History` among its memory, and takes single
    observations.
    """
    check_config(cfg)
    file = _writable(as_path("path", path))
    cfg = cfg.replace(compute_dtype="float32")
    length = history_of(cfg) if checks.flag("history", history) else None
    check_state(cfg, state)
    if history and state.spec.team:
        raise ValueError("history is True, and the policy is a team's; leave it out.")
    _check_values(state)
    if missing := [x for x in ("jax2onnx", "onnxruntime") if not importlib.util.find_spec(x)]:
        raise ValueError(f'Exporting needs {missing[0]}; run `pip install "purerl[onnx]"`.')

    with jax.enable_x64(False):
        content = _checked_model(cfg, state, length)
    with disk.atomically(file) as partial:
        partial.write_bytes(content)
    return file


def _checked_model(cfg: Config, state: TrainState, history: Any) -> bytes:
    named = NamedPolicy(cfg, state, history)
    try:
        model = convert(named)
        model.producer_name, model.producer_version = "purerl", importlib.metadata.version("purerl")
        model.doc_string = _USAGE + _USAGE_OF_MEMORY * ("first" in named.inputs)
        for key, value in _metadata(cfg, state, named).items():
            model.metadata_props.add(key=key, value=value)
        content = model.SerializeToString()
        check_same(content, named)
    except Exception as error:  # jax2onnx and onnxruntime raise errors of many kinds.
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise ValueError(
            f"The policy could not be made into an ONNX model: {reason}. Nothing was written. "
            "If the networks or the activation are your own, use more common operations in them."
        ) from error
    return content


def _metadata(cfg: Config, state: TrainState, named: NamedPolicy) -> dict[str, str]:
    """Not the whole config, whose options may name the user's files."""
    spaces = spec_as_plain(EnvSpec(named.observation_space, state.spec.action_space))
    known = {name: x for name, x in cfg.schedules.items() if x != UnsavedSchedule()}
    env, options = final_request(cfg.replace(schedules=known))
    for name in cfg.schedules.keys() - known.keys():  # Its last value is not known.
        options |= {x: "unknown" for x in options if is_of_option(name, x)}
    if isinstance(named.policy, WithHistory):
        options["History"] = None
    kept = {name: as_plain(x) for name, x in options.items() if name == ORDER or _is_numbers(x)}
    training = {
        "env_options": kept,
        "omitted": sorted(options.keys() - kept.keys()),
        "num_envs": cfg.num_envs,
        "steps": int(state.iteration) * cfg.num_steps,
    }
    return {
        "format": str(FORMAT),
        "algorithm": algorithm_name(cfg) or type(cfg).__name__,
        "env": env if isinstance(env, str) else type(env).__name__,
        "training": json.dumps(training),
        "observation_space": json.dumps(spaces["observation_space"]),
        "action_space": json.dumps(spaces["action_space"]),
    } | ({"agents": json.dumps(state.spec.team.names)} if state.spec.team else {})


def _is_numbers(option: Any) -> bool:
    return all(isinstance(x, int | float) or checks.is_array(x) for x in jax.tree.leaves(option))


def _writable(file: Path) -> Path:
    if file.is_dir():
        raise IsADirectoryError(f"path is the folder {file}; name a file: {file / 'policy.onnx'}.")
    if file.suffix.lower() != ".onnx":
        raise ValueError(f"path is {file}; end it in .onnx.")
    folder = next(parent for parent in file.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise OSError(f"path is {file}, and {folder} is no folder that can be written; choose one.")
    return file


def _check_values(state: TrainState) -> None:
    learned = {"params": state.params, "normalizers": state.normalizers}
    if checks.is_traced(learned):
        raise TypeError("state is traced; call export_onnx outside jax.jit and jax.vmap.")
    for field, tree in learned.items():
        for path, leaf in jax.tree.leaves_with_path(tree):
            if not np.isfinite(leaf).all():
                raise ValueError(
                    f"state.{field}{jax.tree_util.keystr(path)} is not finite, so the run has "
                    "diverged; export an earlier checkpoint, such as the run's best."
                )
