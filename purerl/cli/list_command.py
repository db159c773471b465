"""`purerl list`."""

import textwrap

from purerl.cli.main import Parser
from purerl.envs.hosts import SUITES
from purerl.envs.registry import env_ids, installer, missing_suites
from purerl.experiment.algorithms import ALGORITHMS
from purerl.experiment.config_files import preset, preset_names


def main(parser: Parser, arguments: list[str]) -> None:
    parser.parse(arguments)
    print("Presets:")
    for name in preset_names():
        cfg = preset(name)
        print(f"  {name:<24}{cfg.env}, {cfg.total_timesteps:,} steps")
    print(f"\nAlgorithms:\n  {', '.join(ALGORITHMS)}\n\nEnvironments:")
    lines = textwrap.fill(", ".join(env_ids()), 98, break_on_hyphens=False)
    print(textwrap.indent(lines, "  "))
    for suite in missing_suites():
        print(f"  {suite}/NAME, after {installer(suite)}")
    print(f"\nOutside JAX:\n  {', '.join(f'{suite}/NAME' for suite in SUITES)}")
