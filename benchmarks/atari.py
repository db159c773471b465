"""How much of the emulator's rate collecting keeps, and the memory of a million-frame replay."""

import argparse
import dataclasses
import resource

import jax
import numpy as np
from ale_py.vector_env import AtariVectorEnv

import purerl
from benchmarks.table import print_table, with_quartiles
from benchmarks.timing import alternate

STEPS = 512


class Collecting(purerl.PPOConfig):
    def build(self, spec):
        return dataclasses.replace(super().build(spec), update=lambda state, *_: (state, {}))


def collecting(num_envs, rounds):
    """Through the training loop: with no learning, and with one gradient step on each rollout."""
    settings = {
        "env": "atari/Pong",
        "num_envs": num_envs,
        "num_steps": 128,
        "num_epochs": 1,
        "num_minibatches": 1,
        "conv_layers": [[4, 4, 8]],
        "hidden_sizes": [],
        "normalize_obs": False,
        "scale_pixels": True,
        "total_timesteps": (rounds + 1) * STEPS * num_envs,
        "num_logs": rounds + 1,
    }

    def advancing(cfg):
        train = purerl.make_train(cfg)
        run = train.init(jax.random.key(0))
        while True:
            run, metrics = train.advance(run)
            yield metrics

    def alone():
        for action in random.integers(6, size=(STEPS, num_envs)):
            emulator.step(action)

    emulator, random = AtariVectorEnv("pong", num_envs), np.random.default_rng(0)
    emulator.reset(seed=0)
    runs = [advancing(kind(**settings)).__next__ for kind in (Collecting, purerl.PPOConfig)]
    own, *ours = alternate(rounds, alone, *runs)
    return {
        "environments": num_envs,
        "emulator, steps/s": f"{STEPS * num_envs / np.median(own):.0f}",
        "share kept in collecting": with_quartiles(own / ours[0]),
        "with learning": with_quartiles(own / ours[1]),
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
