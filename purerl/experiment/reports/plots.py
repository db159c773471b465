"""Learning curves: gathering them from run folders and from results, and drawing them."""

import math
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from purerl.core.config import Config
from purerl.core.files import as_path, existing
from purerl.experiment.configs.as_data import (
    config_as_plain,
    describe,
    fingerprint_in,
    python_value,
    told_apart,
)
from purerl.experiment.configs.files import naming
from purerl.experiment.runs.folders import RUN, SWEEP, read_manifest, seed_folders
from purerl.experiment.runs.logs import read_metrics, unknown_metric
from purerl.training.loop import TrainResult
from purerl.training.parallel.stacking import stack_metrics

_COLUMNS = 3
_DASHES = ("-", "--", ":", "-.")


_RESAMPLES = 1_000


class Curve(NamedTuple):
    """`values` is `[seed, log point]`. `config` is empty where it is not known.

    It is plain as it is gathered, and text once it is pooled.
    """

    steps: np.ndarray
    values: np.ndarray
    config: dict[str, Any]
    label: str = ""
    folder: Path | None = None
    seeds: frozenset[int] = frozenset()

    @property
    def env(self) -> str:
        return describe(self.config.get("env", ""))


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


def gather(runs: Any, metric: str) -> list[Curve]:
    if isinstance(runs, str | os.PathLike):
        return _from_folder(existing(as_path("A run", runs)), metric)
    if isinstance(runs, TrainResult):
        return [_curve(runs.metrics, metric, {})]
    if isinstance(runs, Mapping):
        curves = {label: gather(run, metric) for label, run in runs.items()}
        return [curve._replace(label=str(label)) for label in curves for curve in curves[label]]
    match runs:
        case (Config() as cfg, TrainResult() as result):
            return [_curve(result.metrics, metric, config_as_plain(cfg))]
        case [*several]:
            return [curve for run in several for curve in gather(run, metric)]
    raise TypeError(
        f"A run is a {type(runs).__name__}; give a folder, a TrainResult, a (cfg, result) pair, "
        "or a list or a dict by label of those."
    )


def pooled(curves: list[Curve]) -> list[Curve]:
    """Seeds that were run apart become one curve: those of one label, or else of one config."""
    pools: dict[Any, list[Curve]] = {}
    next_pool: dict[Any, int] = {}  # By config and seed: a pool has each seed once.
    for index, curve in enumerate(_with_configs_as_text(curves)):
        steps = curve.steps.tobytes()
        key: Any = index
        if curve.label:
            key = curve.label, curve.env, steps
        elif curve.seeds:
            kind = frozenset(curve.config.items()), steps
            key = kind, max(next_pool.get((kind, seed), 0) for seed in curve.seeds)
            next_pool |= {(kind, seed): key[1] + 1 for seed in curve.seeds}
        pools.setdefault(key, []).append(curve)
    return [
        pool[0]._replace(
            values=np.concatenate([curve.values for curve in pool]),
            seeds=frozenset().union(*(curve.seeds for curve in pool)),
        )
        for pool in pools.values()
    ]


def labels(curves: list[Curve]) -> list[str]:
    """Of pooled curves. Those not given are the algorithm and whatever tells its runs apart."""
    peers: dict[str, list[dict[str, str]]] = {}
    for curve in curves:
        if curve.config:
            peers.setdefault(curve.config["algorithm"], []).append(curve.config)
    varied = {
        algorithm: {x for x in set().union(*configs) if len({c.get(x) for c in configs}) > 1}
        for algorithm, configs in peers.items()
    }

    def label(index: int, curve: Curve) -> str:
        if curve.label or not curve.config:
            return curve.label or f"run {index + 1}"
        algorithm = curve.config["algorithm"]
        names = [name for name in curve.config if name in varied[algorithm]]
        if not (1 <= len(names) <= 3) and len(peers[algorithm]) > 1:
            return str(curve.folder or f"{algorithm}, run {index + 1}")
        return ", ".join([algorithm, *(f"{name}={curve.config[name]}" for name in names)])

    return [label(index, curve) for index, curve in enumerate(curves)]


def _with_configs_as_text(curves: list[Curve]) -> list[Curve]:
    """Two objects get one text only if nothing shows that they differ."""
    columns: dict[str, list[Any]] = {}
    for curve in curves:
        for name, value in curve.config.items():
            columns.setdefault(name, []).append(value)
    texts = {name: iter(told_apart(values)) for name, values in columns.items()}
    return [x._replace(config={name: next(texts[name]) for name in x.config}) for x in curves]


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Over the last axis, without its lowest and its highest quarter."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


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


def _from_folder(folder: Path, metric: str) -> list[Curve]:
    if in_turn := seed_folders(folder):
        curves = gather(in_turn, metric)
        steps = max((curve.steps for curve in curves), key=len)
        values = stack_metrics([{"timesteps": x.steps, "values": x.values[0]} for x in curves])
        seeds = frozenset().union(*(curve.seeds for curve in curves))
        return [Curve(steps, values["values"], curves[0].config, folder=folder, seeds=seeds)]
    if (folder / RUN).exists():
        manifest, metrics = read_manifest(folder), read_metrics(folder).metrics
        with naming(folder):
            curve = _curve(metrics, metric, _config_with_data(manifest))
        # A warm start is not another seed of a cold one.
        seeds = frozenset(() if manifest["warm_start"] else manifest["seeds"])
        return [curve._replace(folder=folder, seeds=seeds)]
    manifests = [*folder.glob(f"*/{RUN}"), *folder.glob(f"*/{SWEEP}")]
    if not (within := sorted(manifest.parent for manifest in manifests)):
        raise FileNotFoundError(
            f"{folder} holds no run; name a folder that a run or a sweep wrote."
        )
    return gather(within, metric)


def _config_with_data(manifest: dict[str, Any]) -> dict[str, Any]:
    """An id or a path counts together with what it stood for."""
    config = dict(manifest["config"])
    for name, digest in sorted(manifest.get("data", {}).items()):
        value = config[field := name.partition(".")[0]]
        both = fingerprint_in([value, python_value("", digest)])
        config[field] = python_value(describe(value), both)
    return config


def _curve(metrics: Mapping[str, Any], metric: str, config: dict[str, Any]) -> Curve:
    if metric not in metrics:
        raise unknown_metric(metric, metrics)
    steps, values = (np.asarray(metrics[name], np.float64) for name in ("timesteps", metric))
    if not steps.size:
        return Curve(np.zeros(0), np.zeros((1, 0)), config)
    points = steps.shape[-1]
    return Curve(np.nanmax(steps.reshape(-1, points), 0), values.reshape(-1, points), config)
