"""Comparing methods over tasks and seeds, for a paper's table and figure."""

import itertools
import warnings
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from purerl.core import checks
from purerl.experiment.reports import tables
from purerl.experiment.reports.scores import ByTask, scores_of
from purerl.experiment.reports.statistics import (
    AGGREGATES,
    Estimate,
    bootstrap,
    performance_profile,
    probability_of_improvement,
)

_RESAMPLES, _PROFILE_RESAMPLES, _THRESHOLDS = 10_000, 2_000, 101


def compare(
    *runs: Any, metric: str = "episode_return", at: int | None = None, normalize: Any = True
) -> "Comparison":
    """The statistics of methods over tasks. Whatever makes that unfair is named in a warning.

    Runs are given as for `plot`. A task is an `env`, and a method is a label or else a config.
    Scores from elsewhere are a dict by method of dicts by task of a list with each seed's.

    Args:
        metric: A seed's score is its last value. Higher is better.
        at: Take each seed's last value within this many steps, for runs of unequal length.
        normalize: True scales each task's scores so that the lowest run has 0 and the highest 1. A
            dict by task gives the `(low, high)` that become 0 and 1. False leaves them.
    """
    at = checks.optional(checks.count)("at", at)
    scores, caveats = scores_of(runs, metric, at)
    comparison = Comparison(scores, normalize, caveats)
    if comparison.caveats:
        warnings.warn(" ".join(comparison.caveats), stacklevel=2)
    return comparison


class Comparison:
    """What `compare` gives. An `Estimate` is `(value, low, high)`, with a 95% bootstrap interval.

    Attributes:
        scores: By method and task, each seed's, as it was logged.
        tasks: Those that every method has, over which the statistics are taken.
        normalized: By method, the normalised scores of each of those tasks.
        caveats: Unequal budgets, and missing seeds or tasks.
    """

    def __init__(self, scores: dict[str, ByTask], normalize: Any, caveats: list[str]) -> None:
        self.scores, self.caveats = scores, caveats
        self._all_tasks = list(dict.fromkeys(task for own in scores.values() for task in own))
        self.tasks = [x for x in self._all_tasks if all(x in own for own in scores.values())]
        if not self.tasks:
            found = {method: list(own) for method, own in scores.items()}
            raise ValueError(
                f"No task has a score for every method: {found}. Give runs that have logged, and "
                "put those of one method under one label, as in {'SAC': [first, second]}."
            )
        bounds = [self._bounds(task, normalize) for task in self.tasks]
        self.normalized = {
            method: [
                (own[x] - low) / (high - low)
                for x, (low, high) in zip(self.tasks, bounds, strict=True)
            ]
            for method, own in scores.items()
        }
        self._scale = "Scores are not normalised"
        self._shown = [name for name in AGGREGATES if normalize or name != "optimality gap"]
        if isinstance(normalize, Mapping):
            self._scale = "Aggregates are of scores normalised by the given bounds"
        elif normalize:
            self._scale = (
                "Aggregates are of scores scaled from each task's lowest run to its highest"
            )

    @cached_property
    def aggregates(self) -> dict[str, dict[str, Estimate]]:
        """By method: its "IQM", "median", "mean" and "optimality gap"."""
        return {
            method: {
                name: bootstrap(x, own, resamples=_RESAMPLES) for name, x in AGGREGATES.items()
            }
            for method, own in self.normalized.items()
        }

    @cached_property
    def improvement(self) -> dict[tuple[str, str], Estimate]:
        """By pair of methods, the probability that a run of the first beats one of the second."""
        found = {}
        for pair in itertools.combinations(self.normalized, 2):
            both = (self.normalized[method] for method in pair)
            found[pair] = x = bootstrap(
                probability_of_improvement, *both, resamples=_PROFILE_RESAMPLES
            )
            found[pair[1], pair[0]] = Estimate(1 - x.value, 1 - x.high, 1 - x.low)
        return found

    def profiles(self, thresholds: Any) -> dict[str, Estimate]:
        """By method, the share of its runs whose normalised score is above each threshold."""
        profile = partial(performance_profile, thresholds=np.atleast_1d(thresholds))
        return {
            method: bootstrap(profile, own, resamples=_PROFILE_RESAMPLES)
            for method, own in self.normalized.items()
        }

    def table(self, format: str = "markdown") -> str:
        """As "markdown" or "latex", with a column for each method, or as "csv" for programs."""
        format = checks.one_of(*tables.SUFFIXES.values())("format", format)
        if format == "csv":
            rows = [
                [method, name, *(repr(float(x)) for x in estimate), ""]
                for name, by_method in self._estimates().items()
                for method, estimate in by_method.items()
            ]
            rows += [["", "caveat", "", "", "", text] for text in self.caveats]
            return tables.as_csv([["method", "measure", "value", "low", "high", "note"], *rows])

        def cell(x: Estimate | None) -> str:
            return "" if x is None else f"{_shown(x.value)} ({_shown(x.low)}, {_shown(x.high)})"

        rows = [["", *self.scores]]
        rows += [
            [name, *(cell(x.get(m)) for m in self.scores)] for name, x in self._estimates().items()
        ]
        method = f"A task's row is the mean over seeds. {self._scale}. Intervals are 95%."
        write = tables.as_latex if format == "latex" else tables.as_markdown
        return write(rows, [method, *self.caveats])

    def figure(self) -> Figure:
        """The IQMs, the performance profiles, and the chance that the best beats each other."""
        methods, panels = list(self.scores), 2 + (len(self.scores) > 1)
        figure = pyplot.figure(figsize=(4.6 * panels, 3.6), layout="constrained")
        axes = figure.subplots(1, panels)
        iqms = {method: self.aggregates[method]["IQM"] for method in methods}
        _draw_intervals(axes[0], iqms, methods, "interquartile mean")

        everything = np.concatenate([x for own in self.normalized.values() for x in own])
        thresholds = np.linspace(everything.min(), everything.max(), _THRESHOLDS)
        for index, (share, low, high) in enumerate(self.profiles(thresholds).values()):
            axes[1].plot(thresholds, share, color=f"C{index}")
            axes[1].fill_between(thresholds, low, high, color=f"C{index}", alpha=0.2, linewidth=0)
        axes[1].set(xlabel="score", ylabel="share of runs above it")
        if panels == 3:
            best = max(methods, key=lambda method: iqms[method].value)
            chances = {x: self.improvement[best, x] for x in methods if x != best}
            _draw_intervals(axes[2], chances, methods, f"probability that {best} is better")
            axes[2].axvline(0.5, color="gray", linewidth=0.8)
            axes[2].set_xlim(-0.02, 1.02)
        for panel in axes:
            panel.spines[["top", "right"]].set_visible(False)
        if self.caveats:
            figure.supxlabel(" ".join(self.caveats), size="x-small", wrap=True, parse_math=False)
        return figure

    def __str__(self) -> str:
        return self.table()

    def _repr_markdown_(self) -> str:
        return self.table()

    def _estimates(self) -> dict[str, dict[str, Estimate]]:
        mean = partial(bootstrap, AGGREGATES["mean"], resamples=_PROFILE_RESAMPLES)
        rows = {
            f"task {task}".strip() if task in ("", *AGGREGATES) else task: {
                x: mean([own[task]]) for x, own in self.scores.items() if task in own
            }
            for task in self._all_tasks
        }
        rows |= {name: {x: own[name] for x, own in self.aggregates.items()} for name in self._shown}
        for other in self.scores if self.improvement else ():
            chances = {x: self.improvement[x, other] for x in self.scores if x != other}
            rows[f"P(better than {other})"] = chances
        return rows

    def _bounds(self, task: str, normalize: Any) -> tuple[float, float]:
        if not isinstance(normalize, Mapping):
            if not checks.flag("normalize", normalize):
                return 0, 1
            found = np.concatenate([own[task] for own in self.scores.values()])
            return found.min(), found.min() + (np.ptp(found) or 1)
        bounds = checks.one_or_more(f"normalize[{task!r}]", normalize.get(task, 0), checks.finite)
        if len(bounds) != 2 or bounds[0] >= bounds[1]:
            raise ValueError(
                f"normalize has {normalize.get(task)} for {task!r}; give its (low, high) scores."
            )
        return bounds[0], bounds[1]


def _draw_intervals(axes: Axes, found: dict[str, Estimate], methods: list[str], label: str) -> None:
    for row, (method, (value, low, high)) in enumerate(found.items()):
        axes.barh(row, high - low, 0.6, low, color=f"C{methods.index(method)}", alpha=0.6)
        axes.vlines(value, row - 0.3, row + 0.3, color="black")
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(found)), list(found), parse_math=False)
    axes.set_xlabel(label, parse_math=False)
    axes.invert_yaxis()


def _shown(x: float) -> str:
    return f"{x:,.0f}" if abs(x) >= 100 else f"{x:.3g}"
