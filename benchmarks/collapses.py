"""How many of a preset's seeds end at its target, in training and in greedy play."""

import argparse
import sys

import jax
import numpy as np

import purerl
from benchmarks.learning import PRESET_TARGETS
from benchmarks.table import print_table


def count(name, seeds):
    cfg, target = purerl.preset(name), PRESET_TARGETS[name]
    state, metrics = purerl.train_seeds(cfg, seeds, progress=sys.stderr.isatty())
    played = jax.vmap(lambda own: purerl.evaluate(cfg, own, jax.random.key(0)))(state)
    last, greedy = np.asarray(metrics["episode_return"][:, -1]), np.mean(played.returns, 1)
    return {
        "preset": name,
        "target": target,
        "seeds that meet it": f"{np.sum(np.minimum(last, greedy) >= target)} of {len(seeds)}",
        "lowest last return": f"{last.min():.0f}",
        "lowest greedy return": f"{greedy.min():.0f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["ppo-cartpole"])
    parser.add_argument("--first-seed", type=int, default=1_000)
    parser.add_argument("--seeds", type=int, default=64)
    args = parser.parse_args()
    if unknown := [name for name in args.presets if name not in PRESET_TARGETS]:
        parser.error(f"no preset {unknown[0]!r}; choose from {', '.join(PRESET_TARGETS)}")
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    print_table([count(name, seeds) for name in args.presets])


if __name__ == "__main__":
    main()
