"""`purerl plot`."""

from pathlib import Path

from matplotlib import pyplot
from matplotlib.figure import Figure

from purerl.cli.default_folders import output_file
from purerl.cli.main import Parser
from purerl.core import checks
from purerl.experiment import disk
from purerl.experiment.reports.plots import plot


def main(parser: Parser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("directories", nargs="+", metavar="DIR", help="run folders, or folders of them")
    add("--metric", default="episode_return", help="a column of metrics.csv [episode_return]")
    add("--x", default="steps", help="steps or seconds [steps]")
    add("--label", action="append", metavar="TEXT", help="once for each DIR, in their order")
    add(
        "--out", metavar="FILE", help="a .png, .pdf or .svg [curves.png, numbered if that is taken]"
    )
    parsed = parser.parse(arguments)

    path = output_file(parsed.out, "curves.png")
    pyplot.switch_backend("agg")
    save_figure(
        plot(parsed.directories, metric=parsed.metric, x=parsed.x, labels=parsed.label), path
    )
    print(f"Saved {path}")


def save_figure(figure: Figure, path: Path) -> None:
    kind, kinds = path.suffix[1:].lower(), figure.canvas.get_supported_filetypes()
    if kind not in kinds or path.is_dir():
        raise ValueError(f"--out is {path}; name a picture. {checks.suggest(kind, kinds)}")
    with disk.atomically(path) as partial:
        figure.savefig(partial, format=kind, dpi=150)
