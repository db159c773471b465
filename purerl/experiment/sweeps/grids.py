"""A sweep's points, and which of them can share a compiled program."""

import collections
import hashlib
import itertools
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from purerl.core import checks
from purerl.core.config import Config
from purerl.core.fingerprint import fingerprint
from purerl.core.frozen import Static
from purerl.envs.hosts.live import is_host
from purerl.envs.registry import jax_env_of
from purerl.experiment.configs.as_data import as_plain, describe, fingerprint_in, told_apart
from purerl.experiment.configs.files import changed, field_name, naming
from purerl.training.loop import start_run
from purerl.training.train import train_for_any_machine

MAX_POINTS = 10_000
METHOD = "method"


class Entry(NamedTuple):
    """One value of a grid's field. No other value of that field has its `text`."""

    value: Any
    text: str
    description: str
    fingerprint: str


class Point(NamedTuple):
    cfg: Config
    entries: dict[str, Entry]

    @property
    def values(self) -> dict[str, str]:
        return {name: entry.text for name, entry in self.entries.items()}

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.values.items())

    @property
    def method(self) -> str | None:
        """In a sweep of several configs: its label, and whatever else varies but the task."""
        others = {name: x for name, x in self.values.items() if name != "env"}
        label = others.pop(METHOD, None)
        return label and ", ".join([label, *(f"{name}={x}" for name, x in others.items())])

    @property
    def has_twins(self) -> bool:
        """Whether another point's values are described as its own are."""
        return any(entry.text != entry.description for entry in self.entries.values())

    @property
    def folder_name(self) -> str:
        """From the values alone, so that a larger grid finds the points of a smaller one."""
        entries = {name: self.entries[name] for name in sorted(self.entries)}
        text = ",".join(f"{name}={entry.description}" for name, entry in entries.items())
        readable = re.sub(r"[^\w=.,+-]+", "_", text, flags=re.ASCII)[:100]
        name = f"{readable}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
        objects = [entry.fingerprint for entry in entries.values()]
        return f"{name}@{fingerprint(objects)}" if any(objects) else name


def method_points(cfgs: Mapping[Any, Config], grid: Any) -> list[Point]:
    """`grid_points` of each config, by its label. The grid may be empty."""
    points = []
    for label, cfg in cfgs.items():
        with naming(f"For {label}"):
            own = grid_points(cfg, grid, len(cfgs)) if grid else [Point(cfg, {})]
        entry = Entry(label, str(label), str(label), "")
        points += [point._replace(entries={METHOD: entry} | point.entries) for point in own]
    if not points or METHOD in (grid or ()) or len(set(map(str, cfgs))) < len(cfgs):
        raise ValueError(
            f"The configs have the labels {list(cfgs)}; give one or more that differ, and no "
            f"{METHOD!r} in the grid."
        )
    return points


def grid_points(cfg: Config, grid: Any, times: int = 1) -> list[Point]:
    """Every combination, each checked. The last field varies fastest."""
    axes = _axes(grid)
    if (count := times * math.prod(map(_length, axes.values()))) > MAX_POINTS:
        raise ValueError(f"grid has {count:,} points; use at most {MAX_POINTS:,}.")
    points = []
    for entries in itertools.product(*itertools.starmap(_entries, axes.items())):
        point = Point(cfg, dict(zip(axes, entries, strict=True)))
        changes = {name: entry.value for name, entry in point.entries.items()}
        with naming(f"At {point.label}"):
            points.append(point._replace(cfg=changed(cfg, changes)))
            if not is_host(points[-1].cfg.env):
                jax_env_of(points[-1].cfg)
    return points


def sharing_a_program(points: list[Point]) -> list[list[Point]]:
    """Groups of points that differ only in leaves. On a simulator outside JAX, each is alone."""

    def structure(cfg: Config) -> Any:
        if is_host(cfg.env):
            return object()
        leaves, tree = jax.tree.flatten(cfg)
        return tree, tuple(map(jax.typeof, leaves))

    groups = []
    for group in _grouped(points, structure):
        with naming(f"At {group[0].label}"):
            train_for_any_machine(group[0].cfg)
        by_env = _grouped(group, lambda cfg: Static(cfg.env_options))
        groups += [group] if len(by_env) == 1 or _traces_its_options(by_env) else by_env
    return groups


def _grouped(points: list[Point], key: Any) -> list[list[Point]]:
    groups: dict[Any, list[Point]] = {}
    for point in points:
        groups.setdefault(key(point.cfg), []).append(point)
    return list(groups.values())


def _traces_its_options(by_env: list[list[Point]]) -> bool:
    """Some options set a space's bounds, or are read by Python as the environment is built."""
    cfgs = [points[0].cfg for points in by_env]
    try:
        traced = start_run.eval_shape(None, cfgs[0], jax.eval_shape(jax.random.key, 0), None)
    except (ValueError, TypeError):
        return False
    return all(jax_env_of(cfg).spec == traced.run.state.spec for cfg in cfgs)


def _axes(grid: Any, within: str = "") -> dict[str, Any]:
    if not isinstance(grid, Mapping) or not grid:
        raise ValueError(
            f"grid is {grid!r}; give lists by field, such as {{'learning_rate': [1e-3, 3e-4]}}."
        )
    axes: dict[str, Any] = {}
    for key, values in grid.items():
        name = field_name(f"{within}{key}")
        is_nested = isinstance(values, Mapping)
        new = _axes(values, f"{name}.") if is_nested else {name: _checked(name, values)}
        if repeated := new.keys() & axes.keys():
            raise ValueError(f"grid has {min(repeated)} twice; keep one.")
        axes |= new
    return axes


def _checked(name: str, values: Any) -> Any:
    is_list = isinstance(values, list | tuple | range) or (checks.is_array(values) and values.ndim)
    if not is_list or not _length(values):
        raise ValueError(f"grid's {name} is {values!r}; give a list of one or more values to try.")
    return values


def _length(values: Any) -> int:
    if isinstance(values, range) and values:  # `len` refuses the longest.
        return values.index(values[-1]) + 1
    return len(values)


def _entries(name: str, values: Any) -> list[Entry]:
    if checks.is_array(values):
        values = np.asarray(values).tolist()
    values = [np.asarray(x).item() if checks.is_array(x) and not np.ndim(x) else x for x in values]
    plains = [as_plain(value) for value in values]
    texts = told_apart(plains)
    text, count = collections.Counter(texts).most_common(1)[0]
    if count > 1:
        raise ValueError(f"grid's {name} has {text} twice; give each value once.")
    return list(map(Entry, values, texts, map(describe, plains), map(fingerprint_in, plains)))
