"""Tasks that show only a part of the state: gymnax's MemoryChain, and the factory."""

import argparse

import jax
import numpy as np

import purerl
from benchmarks.table import print_table


def by_seed(values):
    return ", ".join(f"{value:.2f}" for value in values)


def memory_chain(seeds):
    """The last step pays 1 for naming the first observation's sign, and -1 otherwise."""
    for recurrent in (None, "gru", "lstm"):
        cfg = purerl.PPOConfig(
            env="gymnax/MemoryChain-bsuite",
            env_options={"memory_length": 10},
            total_timesteps=100_000,
            num_envs=64,
            num_steps=32,
            recurrent=recurrent,
        )
        states = purerl.train_seeds(cfg, seeds).state
        played = jax.vmap(lambda x, cfg=cfg: purerl.evaluate(cfg, x, jax.random.key(0), 1_000))
        measure = f"MemoryChain of length 10, PPO, recurrent={recurrent}: greedy return"
        yield {"measure": measure, "by seed": by_seed(played(states).returns.mean(1))}


def factory(seeds):
    """The preset, and a change that keeps its policy from becoming deterministic."""
    for change in ({}, {"entropy_coef": 0.01}):
        cfg = purerl.preset("a2c-factory").replace(**change)
        metrics = purerl.train_seeds(cfg, seeds).metrics
        returns, entropy = metrics["episode_return"], metrics["entropy"]
        measures = {
            "best return": np.nanmax(returns, 1),
            "worst return in the second half": np.nanmin(returns[:, 50:], 1),
            "last return": returns[:, -1],
            "last entropy": entropy[:, -1],
        }
        for name, values in measures.items():
            yield {
                "measure": f"entropy_coef {cfg.entropy_coef}: {name}",
                "by seed": by_seed(values),
            }


if __name__ == "__main__":
    tasks = {"memory": memory_chain, "factory": factory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", choices=tasks, help="default: both")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    args = parser.parse_args()
    chosen = [args.task] if args.task else tasks
    print_table([row for name in chosen for row in tasks[name](args.seeds)])
