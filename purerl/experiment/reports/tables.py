"""A table as Markdown, CSV or LaTeX, in which users' text stays text."""

import re
from collections.abc import Sequence

from purerl.experiment.runs.logs import as_text, format_rows

SUFFIXES = {".md": "markdown", ".csv": "csv", ".tex": "latex"}

_IN_LATEX = {x: "\\" + x for x in "#$%&_{}"} | {x: f"{{{x}}}" for x in "[]*"}
_IN_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_IN_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}

Rows = Sequence[Sequence[str]]


def as_csv(rows: Rows) -> str:
    return format_rows(map(as_text, row) for row in rows)


def as_markdown(rows: Rows, notes: Sequence[str]) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*|<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(cell))

    cells = [list(map(text, row)) for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells]
    return "\n".join([*lines, *(f"\n{text(note)}" for note in notes)]) + "\n"


def as_latex(rows: Rows, notes: Sequence[str]) -> str:
    """A `tabular` for the package booktabs, whose last rows are the notes."""

    def text(cell: str) -> str:
        return _one_line(cell).translate(str.maketrans(_IN_LATEX))

    header, *body = (" & ".join(map(text, row)) + r" \\" for row in rows)
    count = len(rows[0])
    notes = [rf"\multicolumn{{{count}}}{{p{{0.9\linewidth}}}}{{{text(x)}}} \\" for x in notes]
    start = rf"\begin{{tabular}}{{l{'r' * (count - 1)}}}"
    lines = [start, r"\toprule", header, r"\midrule", *body, r"\bottomrule", *notes]
    return "\n".join([*lines, r"\end{tabular}"]) + "\n"


def _one_line(text: str) -> str:
    return " ".join(text.split())
