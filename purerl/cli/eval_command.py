"""`purerl eval`."""

import argparse
from typing import Any

import jax
import numpy as np

from purerl.cli.field_flags import add_field_flags, flag_value, given_fields, whole_number
from purerl.cli.main import Parser
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.files import as_path
from purerl.core.schedules import OPTIONS, is_of_option
from purerl.envs.curricula import logged_options, with_fixed_options
from purerl.envs.registry import env_of, options_for
from purerl.envs.wrapping import option_at
from purerl.experiment.compilation_cache import compilation_cache
from purerl.experiment.configs.files import changed, field_name
from purerl.experiment.export.loading import ExportedPolicy
from purerl.experiment.runs.policies import SavedPolicies
from purerl.training.evaluation import Evaluation, evaluate
from purerl.training.parallel.stacking import stack
from purerl.training.states import for_spaces_of


def main(parser: Parser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("directory", metavar="DIR", help="a run folder, its best/, a checkpoint or an .onnx file")
    add("--best", action="store_true", help="the run's best policy, and not its last")
    add("--episodes", type=whole_number, default=128, metavar="N", help="for each seed [128]")
    add("--seed", type=int, metavar="S", help="only the policy of this seed")
    add("--env", metavar="ID", help="another environment with the same spaces")
    add("--sample", action="store_true", help="explore as in training, and do not act greedily")
    add("--level", type=float, help="of an environment that has levels [its eval_level]")
    add = parser.add_argument_group("over a grid of options, with the seeds pooled").add_argument
    add("--grid", nargs="+", action="append", metavar=("OPTION", "VALUE"), help="one for each axis")
    add("--success", metavar="NAME", help="the extra that tells of it [success or is_success]")
    add("--out", action="append", metavar="FILE", help="a .md, .csv or .tex table, or a heat map")
    parsed = parser.parse(add_field_flags(parser, arguments, only="env_options"))
    if not parsed.grid and (parsed.out or parsed.success):
        raise ValueError("--out and --success are for a grid; add one, as in --grid gravity 8 12.")

    path = as_path("DIR", parsed.directory)
    is_onnx = path.suffix.lower() == ".onnx" and not path.is_dir()
    if is_onnx and (parsed.best or parsed.seed is not None):
        raise ValueError(f"{path} holds one policy; leave out --best and --seed.")
    saved = ExportedPolicy(path) if is_onnx else SavedPolicies(path, best=parsed.best)
    trained = saved.config()
    cfg = _as_asked(trained, parsed)
    seeds = saved.seeds if parsed.seed is None else [parsed.seed]
    states = [saved.state(cfg, seed) for seed in seeds]
    if parsed.env not in (None, trained.env):
        states = [for_spaces_of(env_of(cfg).spec, state) for state in states]

    scheduled = logged_options(trained, cfg.env_options)
    if fixed := [f"{name} {x:.4g}" for name, x in scheduled.items() if not _in_grid(name, parsed)]:
        print(f"With {', '.join(fixed)}:")
    with compilation_cache():
        if parsed.grid:
            return _over_a_grid(cfg, states, parsed)
        for seed, state in zip(seeds, states, strict=True):
            settings = {"greedy": not parsed.sample, "level": parsed.level}
            played = evaluate(cfg, state, jax.random.key(0), parsed.episodes, **settings)
            steps = int(state.iteration) * cfg.num_envs * cfg.num_steps
            _print(f"{path.name if is_onnx else f'seed {seed}'} at {steps:,} steps", played)


def _as_asked(trained: Config, parsed: argparse.Namespace) -> Config:
    """An option that a flag gives is neither scheduled nor randomised."""
    fields = given_fields(parsed)
    names = [name.removeprefix(OPTIONS) for name in fields if name.startswith(OPTIONS)]
    scheduled = {
        name: fields[OPTIONS + name] for name in names if OPTIONS + name in trained.schedules
    }
    cfg = with_fixed_options(trained, scheduled)
    if parsed.env not in (None, cfg.env):
        cfg = cfg.replace(env=parsed.env, env_options=options_for(parsed.env, cfg))
    cfg = changed(cfg, fields)
    return with_fixed_options(cfg, {name: option_at(cfg.env_options, name) for name in names})


def _grid(parsed: argparse.Namespace) -> dict[str, Any]:
    grid: dict[str, Any] = {} if parsed.level is None else {"level": [parsed.level]}
    for option, *texts in parsed.grid or ():
        name = field_name(OPTIONS + option.replace("env-options.", OPTIONS).removeprefix(OPTIONS))
        if not texts or name.removeprefix(OPTIONS) in grid:
            raise ValueError(f"--grid has {option}; give it once with values: --grid gravity 8 12.")
        grid[name.removeprefix(OPTIONS)] = [flag_value(name, text) for text in texts]
    return grid


def _in_grid(logged: str, parsed: argparse.Namespace) -> bool:
    return any(is_of_option(logged, name) for name in _grid(parsed))


def _over_a_grid(cfg: Config, states: list[TrainState], parsed: argparse.Namespace) -> None:
    # Plotting is slow to import.
    from purerl.cli.compare_command import save_report
    from purerl.experiment.reports.robustness import robustness

    settings = {"greedy": not parsed.sample, "success": parsed.success}
    key = jax.random.key(0)
    found = robustness(cfg, stack(states), key, _grid(parsed), parsed.episodes, **settings)
    save_report(found, parsed.out)


def _print(policy: str, played: Evaluation) -> None:
    returns, lengths = np.asarray(played.returns), np.asarray(played.lengths)
    print(
        f"{policy}: return {returns.mean():.5g} (deviation {returns.std():.3g}), "
        f"length {lengths.mean():.5g}, over {len(returns)} episodes"
    )
    if means := [f"{name} {_mean(x):.4g}" for name, x in played.extras.items()]:
        print(f"  an episode's extras: {', '.join(means)}")


def _mean(values: jax.Array) -> float:
    """Over the episodes that gave one."""
    given = np.asarray(values)[~np.isnan(np.asarray(values))]
    return float(given.mean()) if len(given) else np.nan
