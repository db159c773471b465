"""Presets at their full size: each compiles, and takes its first gradient steps."""

import argparse
import time

import jax

import purerl
from benchmarks.table import print_table

PRESETS = [f"{x}-mujoco" for x in ("ppo", "sac", "td3", "tqc", "crossq", "flashsac")]


def first_steps(name):
    cfg, start = purerl.preset(name), time.perf_counter()
    steps = getattr(cfg, "learning_starts", 0) + 3 * cfg.num_envs * cfg.num_steps
    cfg = cfg.replace(total_timesteps=steps, num_logs=1)
    metrics = jax.device_get(purerl.make_train(cfg)(jax.random.key(0)).metrics)
    row = {name: f"{metrics[name][-1]:.5g}" for name in ("timesteps", "value_loss", "policy_loss")}
    return {"preset": name, **row, "seconds": f"{time.perf_counter() - start:.0f}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    print_table(list(map(first_steps, parser.parse_args().presets)))
