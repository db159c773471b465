"""`purerl compare`."""

import warnings
from typing import Any

from matplotlib import pyplot

from purerl.cli.field_flags import whole_number
from purerl.cli.main import Parser
from purerl.cli.plot_command import save_figure
from purerl.core.files import as_path
from purerl.experiment import disk
from purerl.experiment.configs.yaml_text import read_yaml
from purerl.experiment.reports.comparison import compare
from purerl.experiment.reports.tables import SUFFIXES


def main(parser: Parser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("directories", nargs="+", metavar="DIR", help="run folders, or folders of them")
    add("--metric", default="episode_return", help="a column of metrics.csv [episode_return]")
    add("--at", type=whole_number, metavar="STEPS", help="score every run there [at its end]")
    add("--bounds", metavar="FILE", help="YAML with each task's [low, high] [the runs' own]")
    add("--raw", action="store_true", help="do not normalise the scores")
    add("--out", action="append", metavar="FILE", help="a .md, .csv or .tex table, or a picture")
    parsed = parser.parse(arguments)

    if parsed.raw and parsed.bounds:
        raise ValueError("--raw and --bounds are both given; keep one.")
    normalize = read_yaml(as_path("--bounds", parsed.bounds)) if parsed.bounds else not parsed.raw
    with warnings.catch_warnings():  # The table names them.
        warnings.filterwarnings("ignore", module=__name__)
        found = compare(parsed.directories, metric=parsed.metric, at=parsed.at, normalize=normalize)
    save_report(found, parsed.out)


def save_report(found: Any, files: list[str] | None) -> None:
    """It prints the table, and writes that or the figure to each file, by its suffix."""
    print(found.table(), end="")
    pyplot.switch_backend("agg")
    for path in (as_path("--out", out) for out in files or ()):
        if format := SUFFIXES.get(path.suffix.lower()):
            disk.write_text(path, found.table(format))
        else:
            save_figure(found.figure(), path)
        print(f"Saved {path}")
