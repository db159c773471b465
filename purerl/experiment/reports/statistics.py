"""Statistics of a few runs on several tasks (Agarwal et al. 2021, arXiv:2108.13264).

Scores are a list with an array for each task, whose last axis is its seeds. Any axes before that
are resamples, and are kept.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Scores = Sequence[np.ndarray]

_RESAMPLES_AT_ONCE = 500


class Estimate(NamedTuple):
    """A statistic, and the ends of its 95% interval."""

    value: Any
    low: Any
    high: Any


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Over the last axis, without its lowest and its highest quarter."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


def _task_means(scores: Scores) -> np.ndarray:
    return np.stack([x.mean(-1) for x in scores], -1)


AGGREGATES: dict[str, Callable[[Scores], np.ndarray]] = {
    "IQM": lambda scores: interquartile_mean(np.concatenate(scores, -1)),
    "median": lambda scores: np.median(_task_means(scores), -1),
    "mean": lambda scores: _task_means(scores).mean(-1),
    "optimality gap": lambda scores: np.maximum(1 - np.concatenate(scores, -1), 0).mean(-1),
}


def probability_of_improvement(ours: Scores, theirs: Scores) -> np.ndarray:
    """That a run of ours beats one of theirs on a random task. A tie counts as half."""
    pairs = zip(ours, theirs, strict=True)
    signs = [np.sign(x[..., :, None] - y[..., None, :]).mean((-1, -2)) for x, y in pairs]
    return (1 + np.mean(signs, 0)) / 2


def performance_profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of all runs that are above each threshold."""
    return (np.concatenate(scores, -1)[..., None] > thresholds).mean(-2)


def bootstrap(statistic: Callable[..., Any], *methods: Scores, resamples: int) -> Estimate:
    """A percentile interval, from drawing each task's seeds again with replacement."""
    chance = np.random.default_rng(0)

    def resampled(count: int) -> np.ndarray:
        drawn = [[chance.choice(x, (count, len(x))) for x in scores] for scores in methods]
        return statistic(*drawn)

    counts = np.diff([*range(0, resamples, _RESAMPLES_AT_ONCE), resamples])
    low, high = np.percentile(np.concatenate(list(map(resampled, counts))), [2.5, 97.5], axis=0)
    return Estimate(statistic(*methods), low, high)
