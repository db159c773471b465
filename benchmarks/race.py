"""Race purerl against its peers, on whatever device JAX has.

A machine's speed drifts, so the contestants alternate many short runs, and each ratio compares
two neighbouring runs.
"""

import argparse
import contextlib
import json
import math
import os
import platform
import sys
import time
from importlib import metadata
from statistics import median

import numpy as np

from benchmarks.peers import peer_python
from benchmarks.table import print_table, with_quartiles
from benchmarks.worker import Worker
from benchmarks.workloads import ACCELERATOR_WORKLOADS, WORKLOADS, scaled


def race(name, rounds, cold_starts, scale):
    workload = scaled(WORKLOADS[name], scale)
    contestants = ours, peer = "purerl", workload.peer
    pythons = {ours: sys.executable, peer: peer_python(peer)}
    first, later = ({contestant: [] for contestant in contestants} for _ in range(2))

    def take_turns(workers, results, turn):
        for contestant in contestants[:: -1 if turn % 2 else 1]:
            results[contestant].append(workers[contestant].ask("run"))

    for start in range(cold_starts):
        with contextlib.ExitStack() as stack:
            workers = {
                c: stack.enter_context(Worker(pythons[c], c, name, scale)) for c in contestants
            }
            for worker in workers.values():
                worker.ask("ready")
            take_turns(workers, first, start)
            for turn in range(start, rounds, cold_starts):
                take_turns(workers, later, turn)
            if start == cold_starts - 1:
                scores = {c: workers[c].ask("score") for c in contestants}

    seconds = {c: np.array([run["seconds"] for run in later[c]]) for c in contestants}
    compiling = {c: [run["seconds"] - median(seconds[c]) for run in first[c]] for c in contestants}
    steps = workload.total_timesteps * workload.seeds

    def both(describe):
        return " / ".join(map(describe, contestants))

    return {
        "workload": name,
        "peer": peer,
        "times as fast": with_quartiles(seconds[peer] / seconds[ours]),
        "k steps/s": both(lambda c: f"{steps / median(seconds[c]) / 1000:.3g}"),
        "compile, s": both(lambda c: f"{median(compiling[c]):.1f}"),
        "compile ratio": with_quartiles(np.divide(compiling[ours], compiling[peer])),
        "recompiles": sum(run["compilations"] for run in later[ours]),
        "final return": both(lambda c: f"{scores[c]['return']:.1f}"),
        "device": scores[ours]["device"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", help=f"default: those for a CPU, of {', '.join(WORKLOADS)}"
    )
    parser.add_argument("--rounds", type=int, default=15, help="timed runs of each contestant")
    parser.add_argument("--cold-starts", type=int, default=3, help="processes that share them")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on each run's length")
    parser.add_argument("--minutes", type=float, default=math.inf, help="leave out later rows")
    args = parser.parse_args()
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"no workload {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    if not 1 <= args.cold_starts <= args.rounds:
        parser.error(f"--cold-starts is {args.cold_starts}; use 1 to --rounds ({args.rounds})")

    # The workers share one accelerator, so neither may take it all.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    rows, began, longest = [], time.monotonic(), 0.0
    for name in args.workloads or [name for name in WORKLOADS if name not in ACCELERATOR_WORKLOADS]:
        if (now := time.monotonic()) - began + longest > 60 * args.minutes:
            print(f"{name}: left out, since it might not end within {args.minutes} minutes")
            continue
        rows.append(race(name, args.rounds, args.cold_starts, args.scale))
        print(json.dumps(rows[-1]), flush=True)
        longest = max(longest, time.monotonic() - now)
    print(
        f"\nPython {platform.python_version()}, jax {metadata.version('jax')}, "
        f"{os.cpu_count()} cores. Pairs are purerl / peer; brackets hold the quartiles.\n"
    )
    print_table(rows)


if __name__ == "__main__":
    main()
