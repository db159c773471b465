"""What a curriculum, RND and symmetry each add to PPO, on small tasks."""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import purerl
from benchmarks.table import print_table

KEY = jax.random.key(0)
PENDULUM = {"obs": {"signs": [1, -1, -1]}, "action": {"signs": -1}}


def described(values):
    return f"{np.median(values):.3g} ({', '.join(f'{x:.3g}' for x in values)})"


def trained(cfg, seeds):
    states = purerl.train_seeds(cfg, seeds, progress=False).state
    return [jax.tree.map(lambda x, lane=lane: x[lane], states) for lane in range(len(seeds))]


def with_and_without(preset, seeds, **off):
    cfg = purerl.preset(preset)
    for name, own in (("with", cfg), ("without", cfg.replace(**off))):
        returns = [purerl.evaluate(own, x, KEY).returns.mean() for x in trained(own, seeds)]
        yield {preset: name, "return": described(returns)}


def curriculum(seeds):
    return with_and_without("ppo-mountaincar-curriculum", seeds, schedules={})


def rnd(seeds):
    return with_and_without("ppo-deepsea-rnd", seeds, rnd_coef=None)


def symmetry(seeds):
    plain = purerl.PPOConfig(env="purerl/Pendulum", total_timesteps=400_000, gamma=0.95)
    methods = {
        "PPO": plain,
        "augmented": plain.replace(mirror=PENDULUM),
        "mirror loss": plain.replace(mirror=PENDULUM, mirror_augment=False, mirror_loss_coef=1.0),
    }
    for name, cfg in methods.items():
        returns, differences = [], []
        for state in trained(cfg, seeds):
            policy = purerl.make_policy(cfg, state)
            obs = purerl.rollout(cfg.env, lambda x, _, act=policy: act(x), KEY, 200, 64).obs
            differences.append(abs(policy(obs * np.float32([1, -1, -1])) + policy(obs)).mean())
            returns.append(purerl.evaluate(cfg, state, KEY, 512).returns.mean())
        yield {"method": name, "return": described(returns), "difference": described(differences)}


def kill(seeds):
    """A run that is killed among its stages, against one that is not."""
    with tempfile.TemporaryDirectory() as folder:
        whole, cut = Path(folder, "whole"), Path(folder, "cut")
        command = [sys.executable, "-m", "purerl", "train", "ppo-mountaincar-curriculum"]
        command += ["--seed", str(seeds[0]), "--resume", "--checkpoint-every", "20480", "--out"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run([*command, whole], check=True, **quiet)
        with subprocess.Popen([*command, cut], **quiet) as process:
            while not (saved := [int(x.name) for x in cut.glob("*/[0-9]*") if x.name.isdecimal()]):
                time.sleep(0.01)
            process.send_signal(signal.SIGKILL)
        subprocess.run([*command, cut], check=True, **quiet)
        params = [jax.tree.leaves(purerl.load(x)[1].params) for x in (whole, cut)]
        logs = [(x / "metrics.csv").read_bytes() for x in (whole, cut)]
        table = purerl.metrics_table(cut)
    goal = np.interp(max(saved), table["timesteps"], table["env_options.goal_position"])
    yield {
        "killed after": f"{max(saved):,} steps, with the goal at {goal:.2f}",
        "same weights": str(all(map(np.array_equal, *params))),
        "same logs": str(logs[0] == logs[1]),
    }


def main():
    parts = {x.__name__: x for x in (curriculum, kill, rnd, symmetry)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"default: {', '.join(parts)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[300, 301, 302])
    args = parser.parse_args()
    for name in args.parts or parts:
        print_table(list(parts[name](args.seeds)))


if __name__ == "__main__":
    main()
