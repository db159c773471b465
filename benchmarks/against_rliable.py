"""The statistics of `purerl.compare` beside rliable's, on the same scores."""

import json
import subprocess
import sys

import numpy as np

from benchmarks.peers import peer_python
from benchmarks.table import print_table

# As [seed, task]. They are rounded, so that there are ties.
A, B = np.random.default_rng(0).gamma(4, 0.2, (2, 7, 5)).round(1)
THRESHOLDS = np.linspace(0, 1.5, 16)
AGGREGATES = "IQM", "median", "mean", "optimality gap"


def ours():
    import purerl

    scores = {"a": A, "b": B}
    by_task = {name: {f"task {i}": list(x) for i, x in enumerate(scores[name].T)} for name in "ab"}
    found = purerl.compare(by_task, normalize=False)
    return found.aggregates["a"] | {
        "probability of improvement": found.improvement["a", "b"],
        "performance profile": found.profiles(THRESHOLDS)["a"],
    }


def theirs():
    from rliable import library, metrics

    def estimate(values, intervals):
        return [np.asarray(x).tolist() for x in (values["a"], *np.squeeze(intervals["a"]))]

    found = {}
    for name in AGGREGATES:
        statistic = getattr(metrics, f"aggregate_{name.lower().replace(' ', '_')}")
        found[name] = library.get_interval_estimates({"a": A}, statistic, reps=10_000)
    found["probability of improvement"] = library.get_interval_estimates(
        {"a": (A, B)}, metrics.probability_of_improvement, reps=2_000
    )
    found["performance profile"] = library.create_performance_profile({"a": A}, THRESHOLDS)
    return {name: estimate(*x) for name, x in found.items()}


def row(name, own, peers):
    value, *ends = np.abs(np.subtract(own, peers))
    return {
        "statistic": name,
        "value's error": f"{value.max():.0e}",
        "interval's error": f"{np.max(ends):.3f}",
        "interval's width": f"{np.max(own.high - own.low):.3f}",
    }


if __name__ == "__main__":
    if sys.argv[1:] == ["--peer"]:
        print(json.dumps(theirs()))
    else:
        command = [peer_python("rliable"), "-m", __spec__.name, "--peer"]
        peers = json.loads(subprocess.check_output(command))
        print_table([row(name, own, peers[name]) for name, own in ours().items()])
