"""`purerl train`."""

import argparse
import shlex
import sys
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.agents.distill import DistillConfig
from purerl.cli.default_folders import last_folder, new_folder
from purerl.cli.field_flags import add_field_flags, given_fields, whole_number, with_flags
from purerl.cli.main import Parser
from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.families import PolicyConfig
from purerl.core.files import as_path, nearest_path
from purerl.experiment.configs.algorithms import ALGORITHMS
from purerl.experiment.configs.as_data import listed
from purerl.experiment.configs.files import config_from, naming, preset_names, settings_in
from purerl.experiment.configs.tuned import tuned_settings
from purerl.experiment.configs.yaml_text import read_yaml
from purerl.experiment.runs import folders
from purerl.experiment.runs.policies import SavedPolicies
from purerl.experiment.runs.run import run
from purerl.experiment.sweeps.executors import steps_in
from purerl.training.driver import score_names
from purerl.training.parallel.processes import Processes, are_several
from purerl.training.parallel.stacking import stack
from purerl.training.seeds import seed_list, takes_turns

TUNED = "tuned"


def main(parser: Parser, arguments: list[str]) -> None:
    parser.usage = "%(prog)s PRESET|ALGORITHM|FILE [--env ID] [--FIELD VALUE] [options]"
    add = parser.add_argument
    add(
        "source",
        metavar="PRESET|ALGORITHM|FILE",
        help="a run folder stands for its config, and `tuned` for the task's own settings",
    )
    add("--seed", type=whole_number, metavar="S", help="the first seed [0]")
    add("--seeds", type=whole_number, metavar="N", help="how many seeds [1]")
    add("--out", metavar="DIR", help="the run folder [a new one in runs/]")
    add("--checkpoint-every", type=whole_number, metavar="STEPS", help="[a tenth of the run]")
    add("--resume", action="store_true", help="continue the run in the folder, if there is one")
    add("--anyway", action="store_true", help="resume, though code or files have changed")
    add("--checkpoint", metavar="DIR", help="a run or a checkpoint to warm-start from")
    add("--track", action="append", metavar="wandb|mlflow", help="also log there")
    add_process_flags(parser)
    parsed = parser.parse(add_field_flags(parser, arguments))

    source = as_path("The config", parsed.source)
    parsed.resume = "anyway" if parsed.anyway else parsed.resume
    if parsed.resume and source.name == folders.CONFIG and source.with_name(folders.RUN).exists():
        source = source.parent
    is_run = parsed.resume and (source / folders.RUN).exists()
    if parsed.coordinator is not None and parsed.out is None and not is_run:
        raise ValueError("--coordinator needs one folder for all processes; add --out DIR.")
    join_processes(parsed)
    read = _from_file if is_run else _config
    cfg, name = Processes(are_several()).together(lambda: read(source, given_fields(parsed)))
    if are_several() and cfg.num_devices == 1:
        raise ValueError(
            "num_devices is 1, so the processes would share nothing; "
            f"add --num-devices {jax.device_count()}."
        )
    if parsed.out is not None:
        _train(cfg, as_path("--out", parsed.out), parsed)
    elif parsed.resume:
        _train(cfg, source if is_run else last_folder(name), parsed)
    else:
        with new_folder(name) as folder:
            _train(cfg, folder, parsed)


def _train(cfg: Config, folder: Path, parsed: argparse.Namespace) -> None:
    processes = Processes.of(cfg)
    seeds, state = processes.from_leader(lambda: _seeds(cfg, parsed, folder)), None
    if parsed.checkpoint is not None:
        state = processes.from_leader(lambda: _warm_start(cfg, parsed.checkpoint, seeds))
    every = parsed.checkpoint_every
    if parsed.resume:
        processes.on_leader(lambda: _say_if_nothing_resumes(cfg, folder, seeds))
    try:
        result = run(
            cfg,
            folder,
            seeds,
            state=state,
            checkpoint_every=every,
            resume=parsed.resume,
            track=parsed.track,
        )
    except (KeyboardInterrupt, SystemExit):
        if processes.is_joint:
            print("Stopped. To go on, add --resume to the same commands.", file=sys.stderr)
        elif (folder / folders.RUN).exists():
            flags = "--resume" + (f" --checkpoint-every {every:.0f}" if every else "")
            if parsed.checkpoint is not None:  # A seed with no checkpoint needs it again.
                flags += f" --checkpoint {shlex.quote(parsed.checkpoint)}"
            flags += "".join(f" --import {shlex.quote(x)}" for x in parsed.modules or ())
            flags += "".join(f" --track {x}" for x in parsed.track or ())
            command = f"purerl train {shlex.quote(str(folder))} {flags}"
            print(f"Stopped. To go on: {command}", file=sys.stderr)
        raise
    if not processes.is_leader:
        return

    score, eval_score = score_names(cfg)
    metric = eval_score or score
    for seed, curve in zip(seeds, np.asarray(result.metrics[metric]), strict=True):
        print(f"seed {seed}: {metric} {curve[-1] if len(curve) else np.nan:.5g}")
    if not np.any(result.metrics["episode_count"]):
        print("No episode has ended yet; train for more steps, or with fewer environments.")
    print(f"Saved in {folder}")


def _say_if_nothing_resumes(cfg: Config, folder: Path, seeds: list[int]) -> None:
    last = folders.of_seed(folder, seeds[-1]) if takes_turns(cfg, seeds) else folder
    if folders.saved_steps(folder) is None:
        print(f"{folder} has no checkpoint, so the run starts from step 0.", file=sys.stderr)
    elif (steps := folders.saved_steps(last)) == steps_in(cfg):
        advice = "to train on, raise --total-timesteps"
        print(f"{folder} has already trained {steps:,} steps; {advice}.", file=sys.stderr)


def _config(path: Path, fields: dict[str, Any]) -> tuple[Config, str]:
    """The config, and a name for its folder."""
    source = str(path)
    name = source.lower().replace("_", "-")
    if name in preset_names() and name not in ALGORITHMS:
        return config_from({"preset": name} | fields), name
    if name == TUNED and not path.exists():
        if "env" not in fields:
            raise ValueError(
                "tuned needs a task; add, say, --env mjlab/Mjlab-Velocity-Flat-Unitree-Go1."
            )
        cfg = config_from(tuned_settings(fields["env"]) | fields)
        return cfg, f"{name}-{str(cfg.env).rpartition('/')[2].lower()}"
    if name in ALGORITHMS:
        if "env" not in fields:
            raise ValueError(f"{name} needs an environment; add, say, --env gymnax/CartPole-v1.")
        cfg = config_from({"algorithm": name} | fields)
        return cfg, f"{name}-{str(cfg.env).rpartition('/')[2].lower()}"
    if not path.exists():
        of_method = [x for x in preset_names() if x.startswith(f"{name}-")]  # As for mappo.
        names = of_method or [TUNED, *ALGORITHMS, *preset_names()]
        is_path = path.suffix or len(path.parts) > 1
        nearest = nearest_path(path) if is_path or path.with_suffix(".yaml").exists() else None
        advice = f"Did you mean {nearest}?" if nearest else checks.suggest(source, names)
        raise ValueError(f"There is no preset, algorithm or file {source!r}. {advice}")
    return _from_file(path, fields)


def _from_file(path: Path, fields: dict[str, Any]) -> tuple[Config, str]:
    file = path / folders.CONFIG if path.is_dir() else path
    if not file.exists():
        raise ValueError(f"{path} is not a run folder; to start from a policy, use --checkpoint.")
    content = read_yaml(file)
    with naming(file):
        settings = settings_in(content)
        if "grid" in settings:
            raise ValueError("it has a grid; run it with `purerl sweep`.")
        name = path.resolve().name if path.is_dir() else path.stem
        return config_from(with_flags(settings, fields)), name


def _seeds(cfg: Config, parsed: argparse.Namespace, folder: Path) -> list[int]:
    is_resumed = parsed.resume and (folder / folders.RUN).exists()
    earlier = folders.read_manifest(folder)["seeds"] if is_resumed else [0]
    if parsed.seed is None and parsed.seeds is None:
        return earlier
    first = earlier[0] if parsed.seed is None else checks.whole(0)("--seed", parsed.seed)
    count = len(earlier) if parsed.seeds is None else checks.count("--seeds", parsed.seeds)
    return seed_list(cfg, range(first, first + count))


def _warm_start(cfg: Config, directory: str, seeds: list[int]) -> TrainState:
    """Each seed starts from its namesake, or else from the checkpoint's first."""
    saved = SavedPolicies(as_path("--checkpoint", directory))
    known, own = set(saved.seeds), saved.config_or(cfg)
    states = [saved.state(own, seed if seed in known else saved.seeds[0]) for seed in seeds]
    goes_on = isinstance(own, DistillConfig) and isinstance(cfg, PolicyConfig)
    if found := [x for x in saved.changes(cfg) if not (goes_on and x.name == "algorithm")]:
        message = f"{saved.path} may act otherwise in this run: {listed(found)}."
        warnings.warn(message, stacklevel=1)
    return stack(states)


def add_process_flags(parser: Parser) -> None:
    add = parser.add_argument_group("on several hosts").add_argument
    add("--coordinator", metavar="IP:PORT", help="where process 0 listens; `auto` under Slurm")
    add("--num-processes", type=int, metavar="N", help="how many there are")
    add("--process-id", type=int, metavar="I", help="this one's number, from 0")


def join_processes(parsed: argparse.Namespace) -> None:
    """Call it before anything starts a JAX back end."""
    address, count, index = parsed.coordinator, parsed.num_processes, parsed.process_id
    if address is None:
        if (count, index) != (None, None):
            raise ValueError("--num-processes and --process-id need --coordinator IP:PORT.")
        return
    if address == "auto":
        jax.distributed.initialize(num_processes=count, process_id=index)
        return
    if checks.host_and_port(address) is None:
        raise ValueError(f"--coordinator is {address!r}; give process 0's IP:PORT, or auto.")
    if count is None or index is None or not 0 <= index < count:
        raise ValueError(
            f"--num-processes is {count} and --process-id is {index}; "
            "give both, and number the processes from 0."
        )
    jax.distributed.initialize(
        address,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
