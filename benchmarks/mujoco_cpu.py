"""Seconds from a new process to a return on MuJoCo: `mujoco-cpu`, against SBX's SAC."""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from statistics import median, median_low

from benchmarks.peers import peer_python
from benchmarks.solving.attempt import Judge
from benchmarks.table import print_table
from benchmarks.worker import ROOT

TARGETS = {"HalfCheetah-v4": 6000, "Hopper-v4": 2000, "Walker2d-v4": 2500}
RACED = "HalfCheetah-v4"
EPISODES, QUARTER_HOUR = 10, 900


def train_ours(task, seed, judge):
    import jax

    import purerl

    cfg = purerl.preset("mujoco-cpu").replace(env=f"gymnasium/{task}")

    def is_over(run, metrics):
        def mean_return():
            state = jax.tree.map(lambda x: x[0], run.state)
            return purerl.evaluate(cfg, state, jax.random.key(seed), EPISODES).returns.mean()

        return judge.is_over(metrics["timesteps"][0], mean_return)

    purerl.train_seeds(cfg, [seed], callback=is_over)


def train_sbx(task, seed, judge):
    """RL Baselines3 Zoo's settings for these tasks: the defaults, with a longer warm-up."""
    import sbx
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model = sbx.SAC("MlpPolicy", make_vec_env(task, seed=seed), learning_starts=10_000, seed=seed)

    def mean_return():
        found = evaluate_policy(model, make_vec_env(task, EPISODES, seed=seed), EPISODES)[0]
        print(f"  {model.num_timesteps} steps: {found:.0f}", file=sys.stderr)
        return found

    def goes_on(*_):
        # Checked more often than ours, which can only favour it.
        return model.num_timesteps % 5_000 or not judge.is_over(model.num_timesteps, mean_return)

    model.learn(1_000_000, goes_on)


def attempt(library, task, seed, deadline):
    """Infinite if the target is not reached by the deadline."""
    python = sys.executable if library == "purerl" else str(peer_python(library))
    request = json.dumps([library, task, seed, time.time(), deadline])
    command = [python, "-m", "benchmarks.mujoco_cpu", "--attempt", request]
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "False"}
    answer = subprocess.check_output(command, cwd=ROOT, env=env, text=True)
    seconds, steps = json.loads(answer.splitlines()[-1])
    print(f"{task}, {library}, seed {seed}: {seconds:.0f} s, {steps} steps", flush=True)
    return seconds


def described(times, deadline):
    first, *each = (f"{x:.0f}" if x < math.inf else f">{deadline:.0f}" for x in times)
    return f"{first} ({', '.join(each)})"


def compare(task, seeds, patience):
    ours = [attempt("purerl", task, seed, QUARTER_HOUR) for seed in seeds]
    row = {"task": task, "purerl, s": described([median(ours), *ours], QUARTER_HOUR)}
    if task != RACED or median(ours) == math.inf:
        return row | {"SBX, s": "", "times sooner": ""}
    deadline, theirs = patience * median(ours), []
    for seed in seeds:
        if 2 * theirs.count(math.inf) <= len(seeds):  # Otherwise the median is known.
            theirs.append(attempt("sbx", task, seed, deadline))
    ratio = median_low(theirs) / median(ours)
    return row | {
        "SBX, s": described([median_low(theirs), *theirs], deadline),
        "times sooner": f"{ratio:.2f}" if ratio < math.inf else f">{patience:g}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"default: all of {', '.join(TARGETS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[300, 301, 302])
    parser.add_argument("--patience", type=float, default=10, help="SBX's time, over ours")
    parser.add_argument("--attempt", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.attempt:
        library, task, seed, started, deadline = json.loads(args.attempt)
        judge = Judge(started, TARGETS[task], deadline)
        (train_ours if library == "purerl" else train_sbx)(task, seed, judge)
        return print(json.dumps([judge.seconds, judge.steps]))
    if unknown := [task for task in args.tasks if task not in TARGETS]:
        parser.error(f"no task {unknown[0]!r}; choose from {', '.join(TARGETS)}")
    print_table([compare(task, args.seeds, args.patience) for task in args.tasks or TARGETS])


if __name__ == "__main__":
    main()
