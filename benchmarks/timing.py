"""Timing on a machine whose speed drifts."""

import time

import jax
import numpy as np


def alternate(rounds, *runs):
    """The seconds of each run, as [run, round]. A first round warms up, and is left out."""

    def seconds(run):
        start = time.perf_counter()
        jax.block_until_ready(run())
        return time.perf_counter() - start

    return np.array([list(map(seconds, runs)) for _ in range(1 + rounds)])[1:].T
