"""How much of the emulator's rate collecting keeps, and the memory of a million-frame replay."""

import argparse
import resource

import jax
import numpy as np
from ale_py.vector_env import AtariVectorEnv

import purerl
from benchmarks.table import print_table, with_quartiles
from benchmarks.timing import alternate

STEPS = 256


def collecting(num_envs, rounds):
    """Through the training loop. The tiny network has one step of learning for each rollout."""
    cfg = purerl.preset("ppo-atari").replace(
        num_envs=num_envs,
        num_steps=STEPS // 2,
        num_epochs=1,
        num_minibatches=1,
        conv_layers=[[4, 4, 8]],
        total_timesteps=(rounds + 1) * STEPS * num_envs,
        num_logs=rounds + 1,
    )
    train, emulator = purerl.make_train(cfg), AtariVectorEnv("pong", num_envs)
    run, random = train.init(jax.random.key(0)), np.random.default_rng(0)
    emulator.reset(seed=0)

    def ours():
        nonlocal run
        run, metrics = train.advance(run)
        return metrics

    def alone():
        for action in random.integers(6, size=(STEPS, num_envs)):
            emulator.step(action)

    seconds = alternate(rounds, ours, alone)
    return {
        "environments": num_envs,
        "emulator, steps/s": f"{STEPS * num_envs / np.median(seconds[1]):.0f}",
        "share kept": with_quartiles(seconds[1] / seconds[0]),
    }


def replay_memory():
    """The ring is written as it is made, so a short run holds all of it."""
    cfg = purerl.preset("dqn-atari").replace(total_timesteps=1200, learning_starts=1000, num_logs=2)
    state = purerl.make_train(cfg)(jax.random.key(0)).state
    ring = sum(x.nbytes for x in state.extras["replay"].values())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "frames": cfg.buffer_size,
        "replay, GB": f"{ring / 1e9:.2f}",
        "process, GB": f"{peak / 1e9:.2f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["collecting", "memory"])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    is_memory = args.measure == "memory"
    print_table([replay_memory()] if is_memory else [collecting(n, args.rounds) for n in (8, 32)])


if __name__ == "__main__":
    main()
