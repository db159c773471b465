"""Learning curves, gathered from run folders and from results in memory."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from purerl.core.config import Config
from purerl.core.paths import as_path, existing
from purerl.experiment.config_files import naming
from purerl.experiment.folders import RUN, SWEEP, read_manifest, seed_folders
from purerl.experiment.metrics_csv import read_metrics, unknown_metric
from purerl.experiment.plain_values import config_as_plain, describe
from purerl.training.loop import TrainResult
from purerl.training.stacking import stack_metrics

_RESAMPLES = 1_000


class Curve(NamedTuple):
    """`values` is `[seed, log point]`. `config` is plain, and empty where it is not known."""

    steps: np.ndarray
    values: np.ndarray
    config: dict[str, Any]
    label: str = ""
    folder: Path | None = None
    seeds: frozenset[int] = frozenset()

    @property
    def env(self) -> str:
        return describe(self.config.get("env", ""))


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

    def belong_together(a: Curve, b: Curve) -> bool:
        if a.label or b.label:
            is_same = (a.label, a.env) == (b.label, b.env)
        else:
            is_same = a.config == b.config and bool(a.seeds and b.seeds) and not a.seeds & b.seeds
        return is_same and np.array_equal(a.steps, b.steps)

    pools: list[Curve] = []
    for curve in curves:
        for index, pool in enumerate(pools):
            if belong_together(pool, curve):
                values = np.concatenate([pool.values, curve.values])
                pools[index] = pool._replace(values=values, seeds=pool.seeds | curve.seeds)
                break
        else:
            pools.append(curve)
    return pools


def labels(curves: list[Curve]) -> list[str]:
    """Those not given are the algorithm and whatever tells its runs apart."""

    def label(index: int, curve: Curve) -> str:
        if curve.label or not curve.config:
            return curve.label or f"run {index + 1}"
        own = curve.config
        peers = [x.config for x in curves if x.config.get("algorithm") == own["algorithm"]]
        names = [name for name in own if any(own[name] != peer.get(name) for peer in peers)]
        algorithm = describe(own["algorithm"])
        if not (1 <= len(names) <= 3) and len(peers) > 1:
            return str(curve.folder or f"{algorithm}, run {index + 1}")
        return ", ".join([algorithm, *(f"{name}={describe(own[name])}" for name in names)])

    return [label(index, curve) for index, curve in enumerate(curves)]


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
            curve = _curve(metrics, metric, manifest["config"])
        # A warm start is not another seed of a cold one.
        seeds = frozenset(() if manifest["warm_start"] else manifest["seeds"])
        return [curve._replace(folder=folder, seeds=seeds)]
    manifests = [*folder.glob(f"*/{RUN}"), *folder.glob(f"*/{SWEEP}")]
    if not (within := sorted(manifest.parent for manifest in manifests)):
        raise FileNotFoundError(
            f"{folder} holds no run; name a folder that a run or a sweep wrote."
        )
    return gather(within, metric)


def _curve(metrics: Mapping[str, Any], metric: str, config: dict[str, Any]) -> Curve:
    if metric not in metrics:
        raise unknown_metric(metric, metrics)
    steps, values = (np.asarray(metrics[name], np.float64) for name in ("timesteps", metric))
    if not steps.size:
        return Curve(np.zeros(0), np.zeros((1, 0)), config)
    points = steps.shape[-1]
    return Curve(np.nanmax(steps.reshape(-1, points), 0), values.reshape(-1, points), config)
