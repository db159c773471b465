"""The statistics of `purerl.compare` beside rliable's, on the same scores."""

import importlib.util
import subprocess
import sys

import numpy as np

import purerl
from benchmarks.peers import peer_python
from benchmarks.table import print_table

SEEDS, TASKS, THRESHOLDS = 7, 5, np.linspace(0, 1.5, 16)


def rows():
    from rliable import library, metrics

    rng = np.random.default_rng(0)
    # Rounded, so that there are ties.
    scores = {name: rng.gamma(4, 0.2, (SEEDS, TASKS)).round(1) for name in "ab"}
    by_task = {
        name: {f"task {i}": list(x[:, i]) for i in range(TASKS)} for name, x in scores.items()
    }
    ours = purerl.compare(by_task, normalize=False)

    def row(name, own, values, intervals):
        (value,), (ends,) = values.values(), intervals.values()
        return {
            "statistic": name,
            "value's error": f"{np.abs(own.value - value).max():.0e}",
            "interval's error": f"{np.abs([own.low, own.high] - np.squeeze(ends)).max():.3f}",
            "interval's width": f"{np.max(own.high - own.low):.3f}",
        }

    first = {"a": scores["a"]}
    for name, own in ours.aggregates["a"].items():
        statistic = getattr(metrics, f"aggregate_{name.lower().replace(' ', '_')}")
        yield row(name, own, *library.get_interval_estimates(first, statistic, reps=10_000))
    pair, statistic = {"a,b": (scores["a"], scores["b"])}, metrics.probability_of_improvement
    theirs = library.get_interval_estimates(pair, statistic, reps=2_000)
    yield row("probability of improvement", ours.improvement["a", "b"], *theirs)
    theirs = library.create_performance_profile(first, THRESHOLDS)
    yield row("performance profile", ours.profiles(THRESHOLDS)["a"], *theirs)


if __name__ == "__main__":
    if not importlib.util.find_spec("rliable"):
        sys.exit(subprocess.call([peer_python("rliable"), "-m", __spec__.name]))
    print_table(list(rows()))
