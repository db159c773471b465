"""What runs logged: gathering it from folders and results, pooling seeds, and naming methods."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from purerl.core.config import Config
from purerl.core.files import as_path, existing
from purerl.experiment.configs.algorithms import ALGORITHMS
from purerl.experiment.configs.as_data import (
    config_as_plain,
    defaults_as_plain,
    describe,
    fingerprint_in,
    python_value,
    told_apart,
)
from purerl.experiment.configs.files import naming
from purerl.experiment.runs.folders import RUN, SWEEP, read_manifest, seed_folders
from purerl.experiment.runs.logs import METRICS, read_clock, read_metrics, unknown_metric
from purerl.experiment.sweeps.sweep_folder import method_labels
from purerl.training.loop import TrainResult


class Curve(NamedTuple):
    """Of one metric, with `values` as `[seed, log point]`.

    Attributes:
        config: Plain as it is gathered, text once it is pooled, and empty where it is not known.
        logs: All metrics, with `seconds` and `seed`, in the shape of `values`. Pooling drops those
            that some run lacks.
        budget: The steps for which its run was set up, if that is known.
        absent: Seeds of its run that have logged nothing.
        unstarted: Points of its sweep that have no run.
    """

    steps: np.ndarray
    values: np.ndarray
    config: dict[str, Any]
    label: str = ""
    folder: Path | None = None
    seeds: frozenset[int] = frozenset()
    logs: Mapping[str, np.ndarray] = {}
    budget: float = np.nan
    absent: tuple[int, ...] = ()
    unstarted: tuple[str, ...] = ()

    @property
    def env(self) -> str:
        return describe(self.config.get("env", ""))


def metrics_table(*runs: Any) -> dict[str, np.ndarray]:
    """All that the runs logged, by column, with a row for each seed at each log point.

    Runs are given as for `plot`, and `pandas.DataFrame(table)` takes the result. The first columns
    are `method`, `env`, `seed`, `timesteps` and `seconds`. A metric that a run lacks is NaN.
    """
    curves = [x for x in by_method(gather(runs, "timesteps")) if x.steps.size]
    if not curves:
        raise ValueError("The runs have logged nothing; give folders, or results of train_seeds.")
    first = "seed", "timesteps", "seconds"
    names = [*first, *sorted({name for x in curves for name in x.logs} - {"method", "env", *first})]

    def rows(curve: Curve) -> list[np.ndarray]:
        numbers = [curve.logs.get(name, np.nan) for name in names]
        is_logged = ~np.isnan(curve.values)
        columns = curve.label, curve.env, *numbers
        return [np.broadcast_to(x, is_logged.shape)[is_logged] for x in columns]

    columns = map(np.concatenate, zip(*map(rows, curves), strict=True))
    table = dict(zip(["method", "env", *names], columns, strict=True))
    return table | {name: table[name].astype(np.int64) for name in ("seed", "timesteps")}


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
            return [_curve(result.metrics, metric, config_as_plain(cfg) | {"warm_start": False})]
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
            logs={
                name: np.concatenate([curve.logs[name] for curve in pool])
                for name in pool[0].logs
                if all(name in curve.logs for curve in pool)
            },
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


def by_method(curves: list[Curve]) -> list[Curve]:
    """Each with a label, which runs of one config have in common whatever their task."""
    curves = _with_configs_as_text(curves)
    options: dict[str, set[Any]] = {}
    for curve in curves:
        options.setdefault(curve.env, set()).add(curve.config.get("env_options"))
    # Options that differ within one task tell methods apart. Otherwise they belong to the task.
    of_task = {"env"} if max(map(len, options.values()), default=0) > 1 else {"env", "env_options"}

    def own(curve: Curve) -> dict[str, Any]:
        return {name: x for name, x in curve.config.items() if name not in of_task}

    def method(index: int, curve: Curve) -> Any:
        return frozenset(own(curve).items()) or index

    methods: dict[Any, Curve] = {}
    for index, curve in enumerate(curves):
        if not curve.label:
            methods.setdefault(method(index, curve), curve._replace(config=own(curve)))
    names = dict(zip(methods, labels(list(methods.values())), strict=True))
    return [x._replace(label=x.label or names[method(i, x)]) for i, x in enumerate(curves)]


def _with_configs_as_text(curves: list[Curve]) -> list[Curve]:
    """Two objects get one text only if nothing shows that they differ."""
    columns: dict[str, list[Any]] = {}
    for curve in curves:
        for name, value in curve.config.items():
            columns.setdefault(name, []).append(value)
    texts = {name: iter(told_apart(values)) for name, values in columns.items()}
    return [x._replace(config={name: next(texts[name]) for name in x.config}) for x in curves]


def _from_folder(folder: Path, metric: str) -> list[Curve]:
    if (folder / RUN).exists():
        manifest, turns = read_manifest(folder), seed_folders(folder)
        if turns:
            manifests, parts = list(map(read_manifest, turns)), list(map(_logs_in, turns))
            lanes = [
                {name: x[0] for name, x in part.items()} for part in parts if len(part["seed"])
            ]
            logs = _stacked(lanes) if lanes else parts[0]
        else:
            manifests, logs = [manifest], _logs_in(folder)
        with naming(folder):
            curve = _curve(logs, metric, _config_with_data(manifests[0]))
        # A warm start is not another seed of a cold one.
        seeds = frozenset(x for own in manifests if not own["warm_start"] for x in own["seeds"])
        absent = tuple(seed for seed in manifest["seeds"] if seed not in logs["seed"])
        return [curve._replace(folder=folder, seeds=seeds, absent=absent)]
    paths = [*folder.glob(f"*/{RUN}"), *folder.glob(f"*/{SWEEP}")]
    if not (within := sorted(path.parent for path in paths)):
        raise FileNotFoundError(
            f"{folder} holds no run; name a folder that a run or a sweep wrote."
        )
    named = method_labels(folder)
    curves = [(run, curve) for run in within for curve in _from_folder(run, metric)]
    first, *rest = [x._replace(label=named.get(run.name, x.label)) for run, x in curves]
    unstarted = [str(folder / name) for name in named if folder / name not in within]
    return [first._replace(unstarted=(*first.unstarted, *unstarted)), *rest]


def _logs_in(folder: Path) -> dict[str, np.ndarray]:
    if not (folder / METRICS).exists():  # It is still compiling.
        return dict.fromkeys(("seed", "timesteps"), np.zeros((0, 0)))
    history = read_metrics(folder)
    clock = read_clock(folder)
    seconds = np.array([clock.get(steps, np.nan) for steps in history.steps])
    return history.metrics | {"seconds": seconds + 0 * history.metrics["timesteps"]}


def _stacked(lanes: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """NaN stands for what a seed has not logged."""
    points = max(len(lane["seed"]) for lane in lanes)

    def padded(x: Any) -> np.ndarray:
        return np.append(x, np.full(points - len(x), np.nan))

    names = dict.fromkeys(name for lane in lanes for name in lane)
    return {name: np.stack([padded(lane.get(name, ())) for lane in lanes]) for name in names}


def _config_with_data(manifest: dict[str, Any]) -> dict[str, Any]:
    """An id or a path counts together with what it stood for."""
    config = manifest["config"] | {"warm_start": manifest["warm_start"]}
    if known := ALGORITHMS.get(str(config["algorithm"])):  # An earlier release had fewer fields.
        config |= {k: x for k, x in defaults_as_plain(known).items() if k not in config}
    for name, digest in sorted(manifest.get("data", {}).items()):
        value = config[field := name.partition(".")[0]]
        both = fingerprint_in([value, python_value("", digest)])
        config[field] = python_value(describe(value), both)
    return config


def _curve(metrics: Mapping[str, Any], metric: str, config: dict[str, Any]) -> Curve:
    steps = np.asarray(metrics["timesteps"], np.float64)
    if metric not in metrics and steps.size:
        raise unknown_metric(metric, metrics)
    if not steps.size:
        return Curve(np.zeros(0), np.zeros((1, 0)), config)
    points = steps.shape[-1]
    logs = {name: np.asarray(x, np.float64).reshape(-1, points) for name, x in metrics.items()}
    lanes = np.indices(logs["timesteps"].shape, np.float64)[0]
    logs = {"seed": lanes, "seconds": np.nan * lanes} | logs
    budget = config.get("total_timesteps", np.nan)
    return Curve(np.nanmax(logs["timesteps"], 0), logs[metric], config, logs=logs, budget=budget)
