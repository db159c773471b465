"""Presets at their full size: each compiles, and takes its first gradient steps."""

import argparse
import importlib.util
import time

import jax

import purerl
from benchmarks.table import print_table

PRESETS = [f"{x}-mujoco" for x in ("ppo", "sac", "td3", "tqc", "crossq", "flashsac")]


def runnable(name):
    """Without Isaac Lab, a simulator with its contract stands in."""
    cfg = purerl.preset(name)
    if not cfg.env.startswith("isaaclab/") or importlib.util.find_spec("isaaclab"):
        return cfg
    from benchmarks.free_simulator import FreeSimulator

    device = "cpu" if jax.default_backend() == "cpu" else "cuda:0"
    return cfg.replace(env=purerl.make_env(FreeSimulator(cfg.num_envs, device)), env_options={})


def first_steps(name, iterations):
    cfg, logged = runnable(name), []
    size, warm_up = cfg.num_envs * cfg.num_steps, getattr(cfg, "learning_starts", 0)
    cfg = cfg.replace(total_timesteps=warm_up + iterations * size)
    # So that the last two log points lie after the warm-up.
    cfg = cfg.replace(num_logs=-(-2 * cfg.num_iterations // iterations))

    train = purerl.make_train(cfg)
    run = train.init(jax.random.key(0))
    for _ in range(train.num_logs):
        run, metrics = jax.block_until_ready(train.advance(run))
        logged.append((time.perf_counter(), float(metrics["timesteps"])))
    names = "timesteps", "value_loss", "policy_loss"
    row = {x: f"{metrics[x]:.5g}" if x in metrics else "" for x in names}
    seconds, steps = (last - before for before, last in zip(*logged[-2:], strict=True))
    print(name, row, f"{steps / seconds:.0f} steps/s", flush=True)
    return {"preset": name, **row, "steps/s, at the end": f"{steps / seconds:.0f}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--iterations", type=int, default=4, help="after the warm-up")
    args = parser.parse_args()
    if args.iterations < 2:
        parser.error(f"--iterations is {args.iterations}; use 2 or more, since the first compiles")
    print_table([first_steps(name, args.iterations) for name in args.presets])
