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
    "Pendulum-v1": "ddpg-pendulum-quick",
}
# The winner of a screening of all peers, which takes over an hour, and any close rival.
QUICKEST = {
    "CartPole-v1": [("sb3", "a2c")],
    "Acrobot-v1": [("sb3", "a2c")],
    "Pendulum-v1": [("rejax", "td3"), ("rejax", "sac")],
}
# With no cache, these take about twice as long as the winner.
CLOSE_IF_WARM = {"CartPole-v1": [("rejax", "ppo")], "Acrobot-v1": [("rejax", "pqn")]}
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


def quickest_known(task, cache):
    return QUICKEST[task] + (CLOSE_IF_WARM.get(task, []) if cache else [])


def screen(task, seeds, cache):
    """The peers that come near the quickest on any of these seeds."""
    near = {}
    for seed in seeds:
        seconds = {}
        for library, name in dict.fromkeys([*near, *candidates(task)]):
            deadline = min(_SLACK * min(seconds.values(), default=math.inf), _DEADLINE)
            seconds[library, name] = attempt(library, task, name, seed, deadline, cache)
        limit = min(_SLACK * min(seconds.values()), _DEADLINE)
        near |= {peer: None for peer in seconds if seconds[peer] <= limit}
    if not near:
        sys.exit(f"No peer solved {task} in {_DEADLINE} s, so there is nothing to compare with.")
    return list(near)


def compare(task, peers, seeds, cache=None):
    ours = "purerl", PRESETS[task]
    if cache is not None:  # By its first check, a contestant has compiled all that is timed.
        for library, name in (ours, *(peers or candidates(task))):
            attempt(library, task, name, max(seeds) + 1, 0, cache)
    peers = peers or screen(task, seeds[:2], cache)
    seconds = {contestant: [] for contestant in (ours, *peers)}
    for seed in seeds:
        for library, name in seconds:
            seconds[library, name].append(attempt(library, task, name, seed, cache=cache))
    peer = min(peers, key=lambda peer: median(seconds[peer]))

    def described(times):
        return f"{median(times):.1f} ({min(times):.1f}-{max(times):.1f})"

    return {
        "task": task,
        "cache": "none" if cache is None else "warm",
        "quickest peer": " ".join(peer),
        "peer, s": described(seconds[peer]),
        "purerl, s": described(seconds[ours]),
        "times sooner": f"{median(seconds[peer]) / median(seconds[ours]):.2f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"default: all of {', '.join(TARGETS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(300, 305))
    parser.add_argument("--peers", nargs="+", help="as in rejax:ppo; default: the quickest known")
    parser.add_argument("--screen", action="store_true", help="find the quickest among all peers")
    args = parser.parse_args()
    if unknown := [task for task in args.tasks if task not in TARGETS]:
        parser.error(f"no task {unknown[0]!r}; choose from {', '.join(TARGETS)}")
    given = [tuple(peer.split(":")) for peer in args.peers or ()]
    tasks = args.tasks or TARGETS
    for task in tasks:
        if unknown := [peer for peer in given if peer not in candidates(task)]:
            known = ", ".join(map(":".join, candidates(task)))
            parser.error(f"{task} has no peer {':'.join(unknown[0])!r}; choose from {known}")
    with tempfile.TemporaryDirectory() as warm:
        rows = [
            compare(
                task, [] if args.screen else given or quickest_known(task, cache), args.seeds, cache
            )
            for task in tasks
            for cache in (None, warm)
        ]
    print_table(rows)


if __name__ == "__main__":
    main()
