"""Seconds from a new process to a solved task: our presets, against the quickest peer."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from statistics import median

from benchmarks.peers import peer_python
from benchmarks.solving.attempt import TARGETS
from benchmarks.solving.published import REJAX, ZOO
from benchmarks.table import print_table
from benchmarks.worker import ROOT

PRESETS = {
    "CartPole-v1": "ppo-cartpole-quick",
    "Acrobot-v1": "ppo-acrobot-quick",
    "Pendulum-v1": "ddpg-pendulum",
}
_DEADLINE = 90
_SLACK = 1.25


def attempt(library, task, name, seed, deadline=_DEADLINE, cache=None):
    """Infinite if the task is not solved by the deadline, or by the end of the run."""
    python = sys.executable if library == "purerl" else str(peer_python(library))
    settings = {"JAX_ENABLE_COMPILATION_CACHE": str(cache is not None)}
    if cache is not None:
        settings["JAX_COMPILATION_CACHE_DIR"] = cache
        settings["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    request = json.dumps([library, task, name, seed, time.time(), deadline])
    command = [python, "-m", "benchmarks.solving.attempt", request]
    answer = subprocess.check_output(command, cwd=ROOT, env=os.environ | settings, text=True)
    seconds, steps = json.loads(answer.splitlines()[-1])
    label = f"{task}, {library} {name}{', cached' if cache else ''}, seed {seed}"
    print(f"{label}: {seconds:.1f} s, {steps} steps", file=sys.stderr)
    return seconds


def candidates(task):
    yield from (("rejax", name) for name in REJAX[task])
    yield from (("sb3", name) for name in ZOO[task])
    yield from (("sbx", name) for name in ZOO[task] if name != "a2c")  # It has none.


def screen(task, seeds):
    """The peers that come near the quickest on any of these seeds."""
    near = {}
    for seed in seeds:
        seconds = {}
        for library, name in dict.fromkeys([*near, *candidates(task)]):
            deadline = min(_SLACK * min(seconds.values(), default=math.inf), _DEADLINE)
            seconds[library, name] = attempt(library, task, name, seed, deadline)
        limit = min(_SLACK * min(seconds.values()), _DEADLINE)
        near |= {peer: None for peer in seconds if seconds[peer] <= limit}
    return list(near)


def compare(task, peers, seeds):
    ours = "purerl", PRESETS[task]
    cold = {contestant: [] for contestant in (ours, *peers)}
    for seed in seeds:
        for library, name in cold:
            cold[library, name].append(attempt(library, task, name, seed))
    peer = min(peers, key=lambda peer: median(cold[peer]))

    warm = {ours: [], peer: []}
    with tempfile.TemporaryDirectory() as cache:
        for library, name in warm:
            attempt(library, task, name, max(seeds) + 1, cache=cache)
        for seed in seeds:
            for library, name in warm:
                warm[library, name].append(attempt(library, task, name, seed, cache=cache))

    def described(seconds):
        return f"{median(seconds):.1f} ({min(seconds):.1f}-{max(seconds):.1f})"

    return {
        "task": task,
        "quickest peer": " ".join(peer),
        "peer, s": described(cold[peer]),
        "purerl, s": described(cold[ours]),
        "times sooner": f"{median(cold[peer]) / median(cold[ours]):.2f}",
        "purerl cached, s": described(warm[ours]),
        "times sooner, cached": f"{median(cold[peer]) / median(warm[ours]):.2f}",
        "peer cached, s": described(warm[peer]),
        "both cached": f"{median(warm[peer]) / median(warm[ours]):.2f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"default: all of {', '.join(TARGETS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 105))
    parser.add_argument("--peers", nargs="+", help="as in rejax:ppo; default: screen them all")
    args = parser.parse_args()
    if unknown := [task for task in args.tasks if task not in TARGETS]:
        parser.error(f"no task {unknown[0]!r}; choose from {', '.join(TARGETS)}")
    given = [tuple(peer.split(":")) for peer in args.peers or ()]
    tasks = args.tasks or TARGETS
    for task in tasks:
        if unknown := [peer for peer in given if peer not in candidates(task)]:
            known = ", ".join(map(":".join, candidates(task)))
            parser.error(f"{task} has no peer {':'.join(unknown[0])!r}; choose from {known}")
    seeds = args.seeds
    print_table([compare(task, given or screen(task, seeds[:2]), seeds) for task in tasks])


if __name__ == "__main__":
    main()
