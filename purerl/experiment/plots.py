"""Drawing learning curves."""

import math
import re
import warnings
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from purerl.experiment.curves import Curve, gather, labels, pooled, summarize

_COLUMNS = 3
_DASHES = ("-", "--", ":", "-.")


def plot(*runs: Any, metric: str = "episode_return") -> Figure:
    """Learning curves: the interquartile mean over seeds, in its 95% bootstrap band.

    A run is a run folder, a folder of those such as a sweep's, a `TrainResult`, or a
    `(cfg, result)` pair. Give them one by one, in a list, or in a dict by label. Runs with one
    label are pooled. Each environment gets a panel.
    """
    panels: dict[str, list[Curve]] = {}
    for curve in pooled(gather(runs, metric)):
        panels.setdefault(curve.env, []).append(curve)
        _warn_of_gaps(curve, metric)
    if not panels:
        raise ValueError("plot has no runs; give it folders, or results of train_seeds or run.")
    if len(panels) == 2 and "" in panels:  # A bare result is taken to be of the only environment.
        panels = {max(panels): [curve for curves in panels.values() for curve in curves]}

    columns, rows = min(len(panels), _COLUMNS), math.ceil(len(panels) / _COLUMNS)
    figure = pyplot.figure(figsize=(6.4 * columns, 4.4 * rows), layout="constrained")
    styles: dict[str, int] = {}
    for index, (env, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, index)
        _draw(axes, curves, styles)
        # Users' text stays text: two dollar signs would otherwise make it a formula.
        axes.set_title(re.sub(r"<(?:\S+\.)?(\w+) object>", r"\1", env), parse_math=False)
        axes.set_ylabel(metric, parse_math=False)
    return figure


def _warn_of_gaps(curve: Curve, metric: str) -> None:
    """A curve without its broken seeds looks better than the run was."""
    is_known = np.isfinite(curve.values)
    has_gap = (~is_known & np.logical_or.accumulate(is_known, 1)).any(1)
    has_gap |= ~is_known.any(1) & is_known.any()
    if has_gap.any() and "env/" not in metric:  # An environment's own come and go.
        warnings.warn(
            f"In {curve.folder or curve.label or 'a run'}, {has_gap.sum()} of {len(has_gap)} seeds "
            f"have no finite {metric} at some log points, and are left out of the curve there.",
            stacklevel=3,
        )


def _draw(axes: Axes, curves: list[Curve], styles: dict[str, int]) -> None:
    lines, names = [], []
    for curve, label in zip(curves, labels(curves), strict=True):
        dashes, color = divmod(styles.setdefault(label, len(styles)), 10)
        middle, low, high = summarize(curve.values)
        style = _DASHES[dashes % len(_DASHES)] if len(middle) > 1 else "o"
        lines += axes.plot(curve.steps, middle, style, color=f"C{color}")
        if (seeds := len(curve.values)) > 1:
            axes.fill_between(curve.steps, low, high, color=f"C{color}", alpha=0.2, linewidth=0)
        names.append(f"{label} ({seeds} seeds)" if seeds > 1 else label)
    for text in axes.legend(lines, names, frameon=False, fontsize="small").get_texts():
        text.set_parse_math(False)
    if all(np.isnan(curve.values).all() for curve in curves):
        axes.text(0.5, 0.5, "no values yet", ha="center", transform=axes.transAxes)
    axes.set_xlabel("steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
