"""Our replay against flashbax's: adding 8 transitions and drawing 128, with 100,000 stored."""

import importlib.util
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

import purerl
from benchmarks.peers import peer_python
from benchmarks.table import print_table, with_quartiles
from purerl.fast.keys import light_key
from purerl.fast.vmap_rules import same_in_every_lane
from purerl.parts import Replay

CAPACITY, NUM_ENVS, BATCH_SIZE, STEPS, ROUNDS = 100_000, 8, 128, 2_000, 15
SPEC = purerl.EnvSpec(purerl.Box(-1, 1, (4,)), purerl.Discrete(2))
REPLAY = Replay(CAPACITY // NUM_ENVS, 1, NUM_ENVS)

# Each is `start() -> state` and `step(state, rows, key, iteration) -> (state, batch)`.


def ours():
    def step(ring, rows, key, iteration):
        ring = REPLAY.add(ring, jax.tree.map(lambda x: x[None], rows), iteration)
        indices = REPLAY.draw(key, BATCH_SIZE, iteration)
        return ring, REPLAY.transitions(ring, indices, iteration, 0.99, 1)[0]

    return lambda: REPLAY.empty(SPEC), step


def theirs():
    import flashbax

    buffer = flashbax.make_item_buffer(CAPACITY, NUM_ENVS, BATCH_SIZE, add_batches=True)

    def step(state, rows, key, iteration):
        state = buffer.add(state, rows)
        batch = buffer.sample(state, key).experience
        return state, {name: x for name, x in batch.items() if name != "truncated"}

    return lambda: buffer.init(jax.tree.map(lambda x: x[0], REPLAY.empty(SPEC))), step


def timer(start, step, seeds):
    def advance(state, clock, batch, key):
        def once(_, loop):
            state, clock, batch = loop
            rows = jax.tree.map(lambda x: jnp.full_like(x[:NUM_ENVS], clock), REPLAY.empty(SPEC))
            state, batch = step(state, rows, jax.random.fold_in(light_key(key), clock), clock)
            return jax.lax.optimization_barrier((state, clock + 1, batch))

        return *jax.lax.fori_loop(0, STEPS, once, (state, same_in_every_lane(clock), batch)), key

    def init(key):
        rows = jax.tree.map(lambda x: x[:NUM_ENVS], REPLAY.empty(SPEC))
        state, batch = step(start(), rows, key, jnp.int32(0))
        return state, jnp.int32(1), batch, key

    over_seeds = jax.vmap if seeds > 1 else lambda function: function
    key = jax.random.key(0)
    loop = jax.jit(over_seeds(init))(jax.random.split(key, seeds) if seeds > 1 else key)
    advance = jax.jit(over_seeds(advance), donate_argnums=0)

    def seconds():
        nonlocal loop
        began = time.perf_counter()
        loop = jax.block_until_ready(advance(*loop))
        return time.perf_counter() - began

    return seconds


def race(name, seeds):
    timers = [timer(*contestant(), seeds) for contestant in (ours, theirs)]
    filling = CAPACITY // (NUM_ENVS * STEPS) + 1
    seconds = np.array([[run() for run in timers] for _ in range(filling + ROUNDS)])[filling:]
    return {
        "under": name,
        "times as fast": with_quartiles(seconds[:, 1] / seconds[:, 0]),
        "µs a step": " / ".join(f"{x:.1f}" for x in np.median(seconds, 0) / STEPS * 1e6),
    }


if __name__ == "__main__":
    if not importlib.util.find_spec("flashbax"):
        sys.exit(subprocess.call([peer_python("flashbax"), "-m", __spec__.name]))
    print_table([race("jit", 1), race("vmap, 8 seeds", 8)])
