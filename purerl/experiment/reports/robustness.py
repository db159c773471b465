"""A policy's return and success over a grid of environment options."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.frozen import Options, as_options
from purerl.core.schedules import OPTIONS
from purerl.envs.curricula import with_fixed_options
from purerl.envs.ids import is_host
from purerl.envs.registry import jax_env_of
from purerl.experiment.configs.as_data import as_plain, describe
from purerl.experiment.reports import tables
from purerl.training.evaluation import Evaluation, evaluate
from purerl.training.parallel.stacking import take_lanes
from purerl.training.scheduled_agent import check_config

MAX_POINTS = 1_000
_LEVEL, _SUCCESS = "level", ("success", "is_success")


@dataclasses.dataclass(frozen=True)
class Robustness:
    """Means over episodes, with an axis for each option of the grid.

    Attributes:
        grid: The values of each option.
        returns: The mean return.
        deviations: Its standard deviation over episodes.
        lengths: The mean length.
        success: The mean of the measure of success, or None where the environment has none.
        episodes: At each point.
    """

    grid: dict[str, list[Any]]
    returns: np.ndarray
    deviations: np.ndarray
    lengths: np.ndarray
    success: np.ndarray | None
    episodes: int

    def table(self, format: str = "markdown") -> str:
        """A row for each point, as "markdown", "csv" or "latex"."""
        format = checks.one_of(*tables.SUFFIXES.values())("format", format)
        columns = {"return": self.returns, "deviation": self.deviations, "length": self.lengths}
        columns |= {} if self.success is None else {"success": self.success}
        digits = ".9g" if format == "csv" else ".4g"
        points = itertools.product(*map(_labels, self.grid.values()))
        rows = [[*self.grid, *columns]] + [
            [*point, *(f"{x.flat[index]:{digits}}" for x in columns.values())]
            for index, point in enumerate(points)
        ]
        if format == "csv":
            return tables.as_csv(rows)
        write = tables.as_latex if format == "latex" else tables.as_markdown
        return write(rows, [f"Means of {self.episodes:,} episodes at each point."])

    def figure(self) -> Figure:
        """Heat maps of the return and of success. The last option runs across."""
        *down, across = self.grid
        labels = [", ".join(x) for x in itertools.product(*(_labels(self.grid[x]) for x in down))]
        shown = {"return": self.returns} | (
            {} if self.success is None else {"success": self.success}
        )
        size = len(shown) * (2 + 0.7 * len(self.grid[across])), 1.4 + 0.4 * len(labels)
        figure = pyplot.figure(figsize=np.minimum(size, 40), layout="constrained")
        for index, (name, values) in enumerate(shown.items()):
            axes, cells = (
                figure.add_subplot(1, len(shown), 1 + index),
                values.reshape(len(labels), -1),
            )
            shades = np.asarray(axes.imshow(cells, aspect="auto").norm(cells))
            for (row, column), x in np.ndenumerate(cells):
                color = "white" if shades[row, column] < 0.6 else "black"
                axes.text(column, row, f"{x:.3g}", color=color, ha="center", va="center")
            axes.set_xticks(range(cells.shape[1]), _labels(self.grid[across]), parse_math=False)
            axes.set_yticks(range(len(labels)), labels, parse_math=False)
            axes.set_xlabel(across, parse_math=False)
            axes.set_ylabel(", ".join(down), parse_math=False)
            axes.set_title(name)
        return figure

    def __str__(self) -> str:
        return self.table()

    def _repr_markdown_(self) -> str:
        return self.table()


def robustness(
    cfg: Config,
    state: TrainState,
    key: jax.Array,
    grid: Mapping[str, Any],
    episodes: int = 128,
    *,
    greedy: bool = True,
    success: str | None = None,
) -> Robustness:
    """`evaluate` at each of at most 1,000 combinations of `env_options`, with the same key.

    Args:
        state: With a seed axis, each seed plays `episodes`, and they are pooled.
        grid: Lists of values by option, such as `{"gravity": [8.0, 12.0], "ActionDelay": [0, 2]}`.
            "level" is the environment's level, where it has levels. An option of the grid is
            neither scheduled nor randomised. Points that differ only in floats compile once.
        success: One of an evaluation's extras. By default "success" or "is_success", if it has one.
    """
    check_config(cfg)
    axes = _axes(grid)
    has_levels = not is_host(cfg.env) and jax_env_of(cfg).level_dtype is not None
    points = []
    for values in itertools.product(*axes.values()):
        options = dict(zip(axes, values, strict=True))
        level = options.pop(_LEVEL, None) if has_levels else None
        points.append((as_options("grid", options), level))
        if not is_host(cfg.env):  # A wrong value is named at once, and not hidden by tracing.
            jax_env_of(with_fixed_options(cfg, options))

    def play(state: TrainState, options: Options, level: Any) -> Evaluation:
        return evaluate(cfg, state, key, episodes, greedy=greedy, env_options=options, level=level)

    seeds = np.shape(getattr(state, "iteration", 0))
    states = [take_lanes(state, lane) for lane in range(seeds[0])] if seeds else [state]
    compiled, means = None if is_host(cfg.env) else jax.jit(play, static_argnums=2), []
    for point in points:
        try:
            results = [(compiled or play)(own, *point) for own in states]
        except (ValueError, TypeError):  # Some options set a bound, or are read by Python.
            if compiled is None:
                raise
            compiled, results = None, [play(own, *point) for own in states]
        means.append(_means(jax.tree.map(lambda *x: np.concatenate(x), *results), success))
    shape = [len(values) for values in axes.values()]
    returns, deviations, lengths, *rest = (np.reshape(x, shape) for x in zip(*means, strict=False))
    return Robustness(
        axes, returns, deviations, lengths, next(iter(rest), None), episodes * len(states)
    )


def _means(played: Evaluation, success: str | None) -> list[Any]:
    if success is not None and success not in played.extras:
        raise ValueError(f"success is {success!r}. {checks.suggest(success, played.extras)}")
    means = [played.returns.mean(), played.returns.std(), played.lengths.mean()]
    names = [x for x in ([success] if success else _SUCCESS) if x in played.extras]
    # An episode that never told of success had none.
    return means + [np.nan_to_num(played.extras[name]).mean() for name in names[:1]]


def _axes(grid: Any) -> dict[str, list[Any]]:
    if not isinstance(grid, Mapping) or not grid:
        raise ValueError(f"grid is {grid!r}; give lists by option, such as {{'gravity': [8, 12]}}.")
    axes = {}
    for name, given in grid.items():
        listed = np.asarray(given).tolist() if checks.is_array(given) else given
        values = list(checks.one_or_more(f"grid's {name}", listed, checks.anything))
        if {type(x) for x in values} == {int, float}:
            values = list(map(float, values))
        axes[str(name).removeprefix(OPTIONS)] = values
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise ValueError(f"grid has {count:,} points; use at most {MAX_POINTS:,}.")
    return axes


def _labels(values: list[Any]) -> list[str]:
    return [f"{x:g}" if isinstance(x, float) else describe(as_plain(x)) for x in values]
