"""What the default settings learn: the greedy return of several seeds, against a target."""

import argparse
import sys
import time

import jax
import numpy as np

import purerl
from benchmarks.table import print_table
from purerl.envs.ids import missing_suites
from purerl.experiment.configs.files import preset_names

# Name: config class, environment, step budget, and the target for the median return.
TASKS = {
    "ppo-cartpole": (purerl.PPOConfig, "gymnax/CartPole-v1", 500_000, 475),
    "ppo-acrobot": (purerl.PPOConfig, "gymnax/Acrobot-v1", 500_000, -100),
    "ppo-pendulum": (purerl.PPOConfig, "gymnax/Pendulum-v1", 1_000_000, -250),
    "ppo-inverted-pendulum": (purerl.PPOConfig, "brax/inverted_pendulum", 2_000_000, 950),
    "a2c-cartpole": (purerl.A2CConfig, "gymnax/CartPole-v1", 500_000, 475),
    "ddpg-pendulum": (purerl.DDPGConfig, "gymnax/Pendulum-v1", 30_000, -200),
    "td3-pendulum": (purerl.TD3Config, "gymnax/Pendulum-v1", 30_000, -200),
    "sac-pendulum": (purerl.SACConfig, "gymnax/Pendulum-v1", 30_000, -200),
    "tqc-pendulum": (purerl.TQCConfig, "gymnax/Pendulum-v1", 15_000, -200),
    "crossq-pendulum": (purerl.CrossQConfig, "gymnax/Pendulum-v1", 15_000, -200),
    "fasttd3-pendulum": (purerl.FastTD3Config, "gymnax/Pendulum-v1", 60_000, -200),
    "flashsac-pendulum": (purerl.FlashSACConfig, "gymnax/Pendulum-v1", 15_000, -200),
    "dqn-cartpole": (purerl.DQNConfig, "gymnax/CartPole-v1", 200_000, 475),
    "dqn-acrobot": (purerl.DQNConfig, "gymnax/Acrobot-v1", 200_000, -110),
    "pqn-cartpole": (purerl.PQNConfig, "gymnax/CartPole-v1", 500_000, 475),
    "pqn-acrobot": (purerl.PQNConfig, "gymnax/Acrobot-v1", 500_000, -110),
    "ppo-gymnasium-cartpole": (purerl.PPOConfig, "gymnasium/CartPole-v1", 200_000, 475),
    "sac-gymnasium-inverted-pendulum": (
        purerl.SACConfig,
        "gymnasium/InvertedPendulum-v5",
        30_000,
        900,
    ),
}
PRESET_TARGETS = {name: TASKS[name][-1] for name in preset_names() if name in TASKS} | {
    "ppo-cartpole-quick": 475,
    "ppo-acrobot-quick": -100,
    "ddpg-pendulum-quick": -200,
    "ppo-factory": 18,
    "ppo-breakout": 28,
    "pqn-breakout": 28,
    "ppo-playground-cartpole": 900,
}


def with_defaults(name):
    algorithm, env, budget, target = TASKS[name]
    cfg = algorithm(env=env)
    # Runs are rounded up to whole iterations; this one must stay within its budget.
    return cfg.replace(total_timesteps=budget - budget % (cfg.num_envs * cfg.num_steps)), target


def learn(name, seeds, as_preset):
    cfg, target = (purerl.preset(name), PRESET_TARGETS[name]) if as_preset else with_defaults(name)
    start = time.perf_counter()
    result = purerl.train_seeds(cfg, seeds, progress=sys.stderr.isatty())
    seconds = time.perf_counter() - start
    states = (jax.tree.map(lambda x, i=i: x[i], result.state) for i in range(len(seeds)))
    returns = [purerl.evaluate(cfg, state, jax.random.key(0)).returns.mean() for state in states]
    return {
        "task": name,
        "steps": f"{cfg.total_timesteps:,}",
        "target": target,
        "median": f"{np.median(returns):.1f}",
        "met": bool(np.median(returns) >= target),
        "by seed": ", ".join(f"{value:.{1 if abs(value) < 50 else 0}f}" for value in returns),
        "seconds": f"{seconds:.0f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"default: all of {', '.join(TASKS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--presets", action="store_true", help="the presets, not the defaults")
    args = parser.parse_args()
    names = list(PRESET_TARGETS if args.presets else TASKS)
    if unknown := [name for name in args.tasks if name not in names]:
        parser.error(f"no task {unknown[0]!r}; choose from {', '.join(names)}")
    runnable = [name for name in names if name.split("-")[1] not in missing_suites()]
    rows = [learn(name, args.seeds, args.presets) for name in args.tasks or runnable]
    print_table(rows)
    sys.exit(not all(row["met"] for row in rows))


if __name__ == "__main__":
    main()
