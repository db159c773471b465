"""AMP teaches the humanoid to walk, at a size that suits two cores."""

import argparse
import time

import jax
import numpy as np

import purerl
from benchmarks.scaling import peak_memory
from benchmarks.table import print_table

CLIP_SPEED = 1.541


def walk(folder):
    """It resumes a run that was stopped."""
    metrics = purerl.run(purerl.preset("amp-humanoid-walk-small"), folder, resume=True).metrics
    tenths = np.linspace(-1, metrics["timesteps"].size - 1, 11).astype(int)[1:]
    names = "timesteps", "episode_length", "imitation_reward"
    print_table([{name: f"{metrics[name].ravel()[i]:,.2f}" for name in names} for i in tenths])
    judge(folder)


def judge(folder):
    played = purerl.evaluate(*purerl.load(folder), jax.random.key(0))
    means = {"length": played.lengths, **played.extras}
    means["speed / the clip's"] = means["speed"] / CLIP_SPEED
    print_table([{name: f"{x.mean():.3f}" for name, x in means.items()}])


def step_the_full_size():
    cfg = purerl.preset("amp-humanoid-run")
    train, start = purerl.make_train(cfg.replace(num_logs=cfg.num_iterations)), time.perf_counter()
    _, metrics = jax.block_until_ready(train.advance(train.init(jax.random.key(0))))
    row = {
        name: f"{metrics[name]:.5g}" for name in ("timesteps", "discriminator_loss", "approx_kl")
    }
    row["seconds, with compiling"] = f"{time.perf_counter() - start:.0f}"
    print_table([row | {"peak memory, GB": f"{peak_memory() / 1e9:.1f}"}])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="runs/amp-humanoid-walk-small", help="the run folder")
    parser.add_argument("--judge", metavar="DIR", help="only evaluate this policy")
    parser.add_argument("--full-size", action="store_true", help="one iteration of the reference")
    args = parser.parse_args()
    if args.full_size:
        step_the_full_size()
    else:
        judge(args.judge) if args.judge else walk(args.out)


if __name__ == "__main__":
    main()
