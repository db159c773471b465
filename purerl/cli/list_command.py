"""`purerl list`."""

import textwrap

from purerl.cli.main import Parser
from purerl.envs.ids import BuiltIn, installer, missing_suites, suites, users_ids
from purerl.envs.registry import env_ids
from purerl.experiment.configs.algorithms import ALGORITHMS
from purerl.experiment.configs.files import preset, preset_names


def main(parser: Parser, arguments: list[str]) -> None:
    parser.parse(arguments)
    print("Presets:")
    for name in preset_names():
        cfg = preset(name)
        print(f"  {name:<24}{cfg.env}, {cfg.total_timesteps:,} steps")
    print(f"\nAlgorithms:\n  {', '.join(ALGORITHMS)}\n\nEnvironments:")
    lines = textwrap.fill(", ".join([*users_ids(), *env_ids()]), 98, break_on_hyphens=False)
    print(textwrap.indent(lines, "  "))
    hosts = [name for name, make in suites().items() if isinstance(make, BuiltIn) and make.is_host]
    hosts = [suite for suite in hosts if suite not in missing_suites()]
    print(f"\nOutside JAX:\n  {', '.join(f'{suite}/NAME' for suite in hosts)}")
    print("\nNot installed:" * bool(missing_suites()))
    for suite in missing_suites():
        print(f"  {suite}/NAME, after {installer(suite)}")
