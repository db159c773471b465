"""Ten times the steps: what it does to the time and to the memory."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np

import purerl
from benchmarks.contestants.purerl import config
from benchmarks.table import print_table, with_quartiles
from benchmarks.workloads import WORKLOADS

ROUNDS = 7


def run(factor):
    """Seconds, the program's buffers in bytes, and the process's peak memory in bytes."""
    cfg = config(WORKLOADS["ppo-cartpole"])
    train = jax.jit(purerl.make_train(cfg.replace(total_timesteps=cfg.total_timesteps * factor)))
    key = jax.random.key(0)
    program = train.lower(key).compile()
    start = time.perf_counter()
    jax.block_until_ready(program(key))
    seconds = time.perf_counter() - start
    buffers = program.memory_analysis()
    return seconds, buffers.temp_size_in_bytes + buffers.output_size_in_bytes, peak_memory()


def peak_memory():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024)


def main():
    # A process each, since the peak cannot be reset.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as short, ProcessPoolExecutor(1, spawn) as long:
        pairs = [
            (short.submit(run, 1).result(), long.submit(run, 10).result()) for _ in range(ROUNDS)
        ]
    results = np.array(pairs)
    print_table(
        [
            {
                "measure": name,
                "short run": f"{np.median(results[:, 0, index]) / unit:.2f}",
                "ten times the steps": f"{np.median(results[:, 1, index]) / unit:.2f}",
                "ratio": with_quartiles(results[:, 1, index] / results[:, 0, index]),
            }
            for index, (name, unit) in enumerate(
                [("seconds", 1), ("program's buffers, MB", 1e6), ("process's peak, MB", 1e6)]
            )
        ]
    )


if __name__ == "__main__":
    main()
