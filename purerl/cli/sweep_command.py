"""`purerl sweep`."""

from pathlib import Path
from typing import Any

import jax

from purerl.cli.field_flags import add_field_flags, given_fields, with_flags
from purerl.cli.main import Parser
from purerl.core import checks
from purerl.core.files import as_path
from purerl.experiment.configs.files import config_from, naming, settings_in
from purerl.experiment.configs.yaml_text import read_yaml
from purerl.experiment.runs.recorder import Resume
from purerl.experiment.sweeps.ray_executor import RayExecutor
from purerl.experiment.sweeps.sweep import sweep

_SWEEP_KEYS = ("grid", "seeds", "metric", "direction")


def main(parser: Parser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a config with `grid`, and any of seeds, metric, direction")
    add("--seeds", type=int, metavar="N", help="how many seeds, in place of the file's")
    add("--out", metavar="DIR", help="its finished points are kept [runs/ and the file's name]")
    add("--anyway", action="store_true", help="keep those points though code or files have changed")
    add("--ray", metavar="ADDRESS", help="train on the Ray cluster whose head is at HOST:PORT")
    add("--track", action="append", metavar="wandb|mlflow", help="also log there")
    parsed = parser.parse(add_field_flags(parser, arguments))

    if parsed.ray is not None:  # Ray may give this machine's GPU to a task.
        jax.config.update("jax_platforms", "cpu")
    path = as_path("FILE", parsed.file)
    content = read_yaml(path)
    with naming(path):
        settings = settings_in(content)
        options = {key: settings.pop(key) for key in _SWEEP_KEYS if key in settings}
        if not isinstance(grid := options.get("grid"), dict):
            raise ValueError("it has no grid; add one, such as `grid: {gamma: [0.9, 0.99]}`.")
        flags = given_fields(parsed)
        for name in flags.keys() & grid.keys():
            raise ValueError(f"{name} is in its grid, and also given as a flag; keep one.")
        if isinstance(grid.get("env"), list) and grid["env"]:
            settings.setdefault("env", grid["env"][0])
        settings = with_flags(settings, flags)
        for name in [name for name in settings if "." in name and name.partition(".")[0] in grid]:
            grid[name] = [settings.pop(name)]  # Each of the grid's whole values would replace it.
        cfg = _configs(settings, grid)
    if parsed.seeds is not None:
        options["seeds"] = parsed.seeds
    folder = Path("runs", path.stem) if parsed.out is None else as_path("--out", parsed.out)
    executor = None if parsed.ray is None else RayExecutor(parsed.ray)
    resume: Resume = "anyway" if parsed.anyway else True
    sweep(cfg, directory=folder, executor=executor, resume=resume, track=parsed.track, **options)
    print(f"\nSaved in {folder}")


def _configs(settings: dict[str, Any], grid: dict[str, Any]) -> Any:
    """One config, or one for each preset or algorithm, which it takes out of the grid."""
    if not (kinds := [kind for kind in ("preset", "algorithm") if kind in grid]):
        return config_from(settings)
    for kind in settings.keys() & {"preset", "algorithm"}:
        raise ValueError(f"it has {kind}, and its grid has {kinds[0]}; keep only the grid's.")
    methods = [
        (kind, x)
        for kind in kinds
        for x in checks.one_or_more(kind, grid.pop(kind), checks.anything)
    ]
    configs = {}
    for kind, name in methods:
        if str(name) in configs:
            raise ValueError(f"grid's {kind} has {name} twice; give each value once.")
        with naming(f"For {name}"):
            configs[str(name)] = config_from({kind: name} | settings)
    return configs
