"""Drawing learning curves."""

import math
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from purerl.core import checks
from purerl.experiment.reports import curves as gathering
from purerl.experiment.reports.curves import Curve, gather, pooled
from purerl.experiment.reports.statistics import interquartile_mean

_COLUMNS = 3
_DASHES = ("-", "--", ":", "-.")
_RESAMPLES = 1_000


def plot(
    *runs: Any,
    metric: str = "episode_return",
    x: str = "steps",
    labels: Sequence[str] | None = None,
    ax: Any = None,
) -> Figure:
    """Learning curves: the interquartile mean over seeds, in its 95% bootstrap band.

    A run is a run folder, a folder of those such as a sweep's, a `TrainResult`, or a
    `(cfg, result)` pair. Give them one by one, in a list, or in a dict by label. Runs with one
    label are pooled. Each environment gets a panel.

    Args:
        metric: What to draw.
        x: "steps", or "seconds" for the clock of folders that `run` wrote.
        labels: One for each run, in place of a dict.
        ax: matplotlib axes to draw on, one for each environment, in place of a new figure.
    """
    x = checks.one_of("steps", "seconds")("x", x)
    panels: dict[str, list[Curve]] = {}
    for curve in pooled(gather(_labelled(runs, labels), metric)):
        _warn_of_gaps(curve, metric)
        panels.setdefault(curve.env, []).append(curve if x == "steps" else _by_the_clock(curve))
    if not panels:
        raise ValueError("plot has no runs; give it folders, or results of train_seeds or run.")
    if len(panels) == 2 and "" in panels:  # A bare result is taken to be of the only environment.
        panels = {max(panels): [curve for curves in panels.values() for curve in curves]}

    styles: dict[str, int] = {}
    for axes, (env, curves) in zip(_axes(ax, list(panels)), panels.items(), strict=True):
        _draw(axes, curves, styles)
        # Users' text stays text: two dollar signs would otherwise make it a formula.
        axes.set_title(re.sub(r"<(?:\S+\.)?(\w+) object>", r"\1", env), parse_math=False)
        axes.set_ylabel(metric, parse_math=False)
        axes.set_xlabel(x)
    return axes.get_figure(root=True)  # type: ignore[return-value]


def _labelled(runs: Any, labels: Any) -> Any:
    if labels is None:
        return runs
    labels = checks.one_or_more("labels", labels, checks.anything)
    if len(runs) == 1 and isinstance(runs[0], list) and len(labels) > 1:
        runs = runs[0]
    if len(labels) != len(runs):
        raise ValueError(f"labels is {list(labels)}; give one for each of the {len(runs)} runs.")
    return [{label: run} for label, run in zip(labels, runs, strict=True)]


def _axes(given: Any, envs: list[str]) -> list[Axes]:
    if given is None:
        columns, rows = min(len(envs), _COLUMNS), math.ceil(len(envs) / _COLUMNS)
        figure = pyplot.figure(figsize=(6.4 * columns, 4.4 * rows), layout="constrained")
        return [figure.add_subplot(rows, columns, 1 + index) for index in range(len(envs))]
    axes = list(np.ravel(given))
    if len(axes) < len(envs) or not all(isinstance(x, Axes) for x in axes):
        raise ValueError(f"ax is {given!r}; give matplotlib axes for each of {envs}.")
    return axes[: len(envs)]


def _by_the_clock(curve: Curve) -> Curve:
    """Seeds that ran apart have clocks of their own, so each is read at the same times."""
    seconds = curve.logs.get("seconds", curve.values * np.nan)
    if not (is_timed := ~np.isnan(seconds)).any(1).all():
        raise ValueError(
            f"x is 'seconds', and {curve.folder or curve.label or 'a result'} has no clock; plot "
            "the folder of a purerl.run or a `purerl train`, or use x='steps'."
        )
    times = np.unique(np.median(seconds[:, is_timed.all(0)], 0))
    lanes = zip(seconds, curve.values, is_timed, strict=True)
    values = np.array([np.interp(times, own[known], x[known]) for own, x, known in lanes])
    # Beyond that, only the slower seeds would count.
    is_common = (times >= np.nanmin(seconds, 1).max()) & (times <= np.nanmax(seconds, 1).min())
    return curve._replace(steps=times[is_common], values=values[:, is_common])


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
    for curve, label in zip(curves, gathering.labels(curves), strict=True):
        dashes, color = divmod(styles.setdefault(label, max(len(styles), len(axes.lines))), 10)
        middle, low, high = summarize(curve.values)
        style = _DASHES[dashes % len(_DASHES)] if len(middle) > 1 else "o"
        lines += axes.plot(curve.steps, middle, style, color=f"C{color}")
        if (seeds := len(curve.values)) > 1:
            axes.fill_between(curve.steps, low, high, color=f"C{color}", alpha=0.2, linewidth=0)
        names.append(f"{label} ({seeds} seeds)" if seeds > 1 else label)
    earlier = [
        line
        for line in axes.lines
        if not re.fullmatch(r"_child\d+|_nolegend_", str(line.get_label()))
    ]
    for line, name in zip(lines, names, strict=True):
        line.set_label(name)
    lines, names = earlier + lines, [str(line.get_label()) for line in earlier] + names
    for text in axes.legend(lines, names, frameon=False, fontsize="small").get_texts():
        text.set_parse_math(False)
    if all(np.isnan(curve.values).all() for curve in curves):
        axes.text(0.5, 0.5, "no values yet", ha="center", transform=axes.transAxes)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def summarize(values: np.ndarray) -> np.ndarray:
    """By log point, the seeds' interquartile mean and the ends of its 95% bootstrap interval."""
    summary = np.full((3, values.shape[1]), np.nan)
    # The same draws at every point, so that the band is as smooth as the curves.
    draws = np.random.default_rng(0).random((_RESAMPLES, len(values)))
    for point, column in enumerate(values.T):
        if (known := column[np.isfinite(column)]).size:
            resampled = known[(draws[:, : known.size] * known.size).astype(int)]
            band = np.percentile(interquartile_mean(resampled), [2.5, 97.5])
            summary[:, point] = interquartile_mean(known), *band
    return summary
