"""What the replay's size costs, in time and in memory, under each way of running."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import jax

import purerl
from benchmarks.scaling import peak_memory
from benchmarks.table import print_table, with_quartiles
from benchmarks.timing import alternate

ROUNDS = 11
SEEDS = 2
SMALL, LARGE = 10_000, 1_000_000
NUM_ENVS, STEPS_A_LOG = 64, 100


def seed_keys():
    return jax.random.split(jax.random.key(0), SEEDS)


# Each of these returns a function that trains some more, and the runs that it holds.


def jit_train(cfg):
    train = jax.jit(purerl.make_train(cfg))
    return lambda: train(jax.random.key(0)).metrics, 1


def vmap_train(cfg):
    train = jax.jit(jax.vmap(purerl.make_train(cfg)))
    return lambda: train(seed_keys()).metrics, SEEDS


def vmap_advance(cfg):
    train, runs = purerl.make_train(cfg), []
    advance = jax.jit(jax.vmap(train.advance), donate_argnums=0)

    def go_on(logs=20):
        if not runs:
            runs.append(jax.jit(jax.vmap(train.init))(seed_keys()))
            logs = train.num_logs  # The first call, which is not timed, fills the replay.
        for _ in range(logs):
            runs[0], metrics = advance(runs[0])
        return metrics

    return go_on, SEEDS


def one_seed(cfg):
    return lambda: purerl.train_seeds(cfg, 1).metrics, 1


def two_seeds(cfg):
    return lambda: purerl.train_seeds(cfg, SEEDS).metrics, SEEDS


WAYS = {
    "jit(train)": jit_train,
    "vmap(train)": vmap_train,
    "vmap(train.advance), donated": vmap_advance,
    "train_seeds, one seed": one_seed,
    "train_seeds, two seeds": two_seeds,
}


def time_ratio(way, prioritized):
    """Both sizes take the same steps: a warm-up that fills the larger replay, then learning."""
    total = LARGE + 4_000 * NUM_ENVS
    cfg = purerl.DQNConfig(
        env="gymnax/CartPole-v1",
        num_envs=NUM_ENVS,
        total_timesteps=total,
        learning_starts=LARGE,
        num_logs=total // (NUM_ENVS * STEPS_A_LOG),
        prioritized=prioritized,
    )
    runs = [WAYS[way](cfg.replace(buffer_size=size))[0] for size in (SMALL, LARGE)]

    small, large = alternate(ROUNDS, *runs)
    return with_quartiles(large / small)


def peak_with(way, gigabytes):
    """The process's peak, with that much replay over all its runs."""
    cfg = purerl.DQNConfig(
        env="gymnax/Breakout-MinAtar", total_timesteps=2_000, buffer_size=1_000, num_logs=4
    )
    ring = jax.eval_shape(purerl.make_train(cfg).init, jax.random.key(0)).state.extras["replay"]
    row_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(ring)) / cfg.buffer_size
    rows = int(gigabytes * 1e9 / row_bytes / WAYS[way](cfg)[1])
    jax.block_until_ready(WAYS[way](cfg.replace(buffer_size=cfg.buffer_size + rows))[0]())
    return peak_memory()


def added_memory(way):
    # A process each, since the peak cannot be reset.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, spawn, max_tasks_per_child=1) as pool:
        without, with_one = pool.map(peak_with, [way] * 2, [0, 1])
    return f"{(with_one - without) / 1e9:.2f}"


def main():
    # Memory first: a process inherits the peak of the one that starts it.
    memory = {way: added_memory(way) for way in WAYS}
    rows = [
        {
            "way of running": way,
            "time, 1e6 rows / 1e4": "" if "seeds" in way else time_ratio(way, False),
            "the same, prioritised": time_ratio(way, True) if way == "jit(train)" else "",
            "GB added by a 1 GB replay": memory[way],
        }
        for way in WAYS
    ]
    print_table(rows)


if __name__ == "__main__":
    main()
