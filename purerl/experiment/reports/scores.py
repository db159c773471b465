"""Each seed's score, by method and task, and whatever would make comparing them unfair."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from purerl.experiment.reports.curves import Curve, by_method, gather
from purerl.experiment.sweeps.ranking import last_scores

ByTask = dict[str, np.ndarray]

_SAME_BUDGET = 1.02  # Runs are rounded up to whole iterations.


class Outcome(NamedTuple):
    """Of one seed. NaN stands for what is not known.

    Attributes:
        budget: The steps that it should have had.
        source: Its config, or None for a score that was given.
        is_seed_known: Whether another of the same source and seed would be the same run.
    """

    method: str
    task: str
    seed: int
    score: float = np.nan
    steps: float = np.nan
    budget: float = np.nan
    source: Any = ()
    is_seed_known: bool = False


def scores_of(runs: Any, metric: str, at: int | None) -> tuple[dict[str, ByTask], list[str]]:
    """The scores, and a sentence for each caveat."""
    logged, given = _parted(runs)
    curves = by_method(gather(logged, metric))
    outcomes, repeats = _each_once([x for curve in curves for x in _outcomes(curve, at)])
    for method, task in {x[:2] for x in outcomes} & {x[:2] for x in given}:
        raise ValueError(f"{method!r} on {task} has both runs and given scores; rename either.")
    outcomes += given
    scores: dict[str, ByTask] = {}
    for x in filter(lambda x: np.isfinite(x.score), outcomes):
        own = scores.setdefault(x.method, {})
        own[x.task] = np.append(own.get(x.task, []), x.score)

    lists = {
        "Not yet started": [name for curve in curves for name in curve.unstarted],
        f"Left out, with no finite {metric}": _seeds(
            x for x in outcomes if not np.isfinite(x.score)
        ),
        "Given twice, and counted once": _seeds(repeats),
    }
    caveats = [f"{what}: {_listed(names)}." for what, names in lists.items() if names]
    return scores, caveats + list(_imbalances(outcomes, scores))


def _parted(runs: Any) -> tuple[Any, list[Outcome]]:
    """What `gather` takes, and the scores that are given by method and task."""
    if isinstance(runs, Mapping):
        given = {k: x for k, x in runs.items() if isinstance(x, Mapping)}
        outcomes = [x for k in given for task in given[k] for x in _given(k, task, given[k][task])]
        return {label: x for label, x in runs.items() if label not in given}, outcomes
    if type(runs) not in (list, tuple):
        return runs, []
    parts = list(map(_parted, runs))
    return [logged for logged, _ in parts], [x for _, given in parts for x in given]


def _given(method: Any, task: Any, given: Any) -> list[Outcome]:
    try:
        scores = np.array(given, np.float64, ndmin=1)
    except (TypeError, ValueError):
        scores = np.zeros(0)
    if scores.ndim != 1 or not scores.size:
        raise ValueError(
            f"The scores of {method!r} on {task!r} are {given!r}; give a number for each seed."
        )
    return [Outcome(str(method), str(task), *x, source=None) for x in enumerate(scores)]


def _outcomes(curve: Curve, at: int | None) -> Iterator[Outcome]:
    names, source = (curve.label, curve.env), frozenset(curve.config.items())
    yield from (Outcome(*names, seed, source=source) for seed in curve.absent)
    for lane, values in enumerate(curve.values if curve.steps.size else ()):
        steps, seed = curve.logs["timesteps"][lane], int(np.nanmax(curve.logs["seed"][lane]))
        counts = steps <= (at or np.inf)
        if at and _SAME_BUDGET * steps[counts].max(initial=0) < at:
            counts |= steps == steps[~counts & (steps <= _SAME_BUDGET * at)].min(initial=np.inf)
        score, reached = last_scores(values[None, counts])[0], steps[counts].max(initial=0)
        yield Outcome(*names, seed, score, reached, at or curve.budget, source, bool(curve.seeds))


def _each_once(outcomes: list[Outcome]) -> tuple[list[Outcome], list[Outcome]]:
    """The longest of each seed's runs, and the others."""
    alike: dict[Any, list[Outcome]] = {}
    for index, x in enumerate(outcomes):
        alike.setdefault((*x[:3], x.source) if x.is_seed_known else index, []).append(x)
    ranked = [sorted(runs, key=lambda x: -x.steps) for runs in alike.values()]
    return [runs[0] for runs in ranked], [x for runs in ranked for x in runs[1:]]


def _imbalances(outcomes: list[Outcome], scores: dict[str, ByTask]) -> Iterator[str]:
    most = max((len(x) for own in scores.values() for x in own.values()), default=0)
    for task in dict.fromkeys(x.task for x in outcomes):
        if lacking := _listed(method for method, own in scores.items() if task not in own):
            yield f"{task} is left out of the aggregates, as it has no run of {lacking}."
        counts = {method: len(own[task]) for method, own in scores.items() if task in own}
        if short := _listed(f"{x} has {count}" for x, count in counts.items() if count < most):
            yield f"Seeds are missing on {task}, of {most}: {short}."
        scored = [x for x in outcomes if x.task == task and np.isfinite(x.score)]
        sources = {name: {x.source for x in scored if x.method == name} for name in counts}
        if mixed := _listed(name for name in counts if len(sources[name]) > 1):
            yield f"Runs of different configs on {task} are pooled in {mixed}."
        timed = [x for x in scored if np.isfinite(x.steps)]
        if timed and max(x.steps for x in timed) > _SAME_BUDGET * min(x.steps for x in timed):
            lengths = _listed(f"{x.method} at {x.steps:,.0f}" for x in timed)
            yield f"Scores on {task} are at unequal steps: {lengths}."
        if cut := [x for x in timed if _SAME_BUDGET * x.steps < x.budget]:
            lengths = _listed(f"{x.method} at {x.steps:,.0f} of {x.budget:,.0f}" for x in cut)
            yield f"Scores on {task} are short of their steps: {lengths}."


def _seeds(outcomes: Iterable[Outcome]) -> list[str]:
    return [f"seed {x.seed} of {x.method} on {x.task}" for x in outcomes]


def _listed(parts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(parts))
