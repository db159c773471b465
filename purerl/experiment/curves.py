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
from purerl.experiment.plain_values import (
    config_as_plain,
    describe,
    fingerprint_in,
    python_value,
    told_apart,
)
from purerl.training.loop import TrainResult
from purerl.training.stacking import stack_metrics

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
