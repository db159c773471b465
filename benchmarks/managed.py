"""What a managed run costs: its time against `jit(train)`, its compiling, and `purerl --help`."""

import argparse
import collections
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import jax

import purerl
from benchmarks.table import print_table, with_quartiles


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments, **options))
    return time.perf_counter() - start


def managed(cfg, **options):
    with tempfile.TemporaryDirectory() as folder:
        return purerl.run(cfg, folder, **options)


def overhead(preset, length, rounds):
    """Neither side's compiling is timed. `run` has its defaults: 100 logs and 10 saves."""
    cfg, key = purerl.preset(preset), jax.random.key(0)
    short = jax.jit(purerl.make_train(cfg)).lower(key).compile()
    cfg = cfg.replace(total_timesteps=round(cfg.total_timesteps * length / seconds(short, key)))
    bare = jax.jit(purerl.make_train(cfg)).lower(key).compile()
    managed(cfg, callback=lambda *_: True)
    pairs = []
    for turn in range(rounds):
        order = [(bare, key), (managed, cfg)][:: -1 if turn % 2 else 1]
        pairs.append([seconds(*call) for call in order][:: -1 if turn % 2 else 1])
    return {
        "measure": f"{preset}: run / jit(train), of {median(p[0] for p in pairs):.0f} s",
        "value": with_quartiles([ours / plain for plain, ours in pairs]),
    }


def cache_use(cache):
    os.environ["XDG_CACHE_HOME"] = cache
    events = collections.Counter()
    jax.monitoring.register_event_listener(lambda name, **_: events.update([name.split("/")[-1]]))
    taken = seconds(managed, purerl.preset("ppo-cartpole"), progress=False)
    compiled = events["compile_requests_use_cache"] - events["cache_hits"]
    return f"{compiled} programs compiled, {events['cache_hits']} from the cache, {taken:.1f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["ppo-cartpole", "dqn-cartpole"])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    command = [sys.executable, "-m", "purerl", "--help"]
    helps = [seconds(subprocess.check_output, command) for _ in range(5)]
    rows = [{"measure": "purerl --help, s", "value": with_quartiles(helps)}]
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as cache:
        for name in ("a first run", "the same in a new process"):
            with ProcessPoolExecutor(1, spawn) as process:
                rows.append({"measure": name, "value": process.submit(cache_use, cache).result()})
    print_table(rows + [overhead(name, args.seconds, args.rounds) for name in args.presets])


if __name__ == "__main__":
    main()
