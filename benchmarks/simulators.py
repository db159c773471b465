"""Real Isaac Lab and mjlab on a CPU. Run it with the Python in .venv-simulators/NAME."""

import argparse
import importlib.util
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
import numpy as np

import purerl
from benchmarks.table import print_table, with_quartiles
from benchmarks.worker import ROOT
from purerl.envs.registry import env_of
from purerl.training import collection

NUM_ENVS = 64
_ON_A_CPU = {"device": "cpu", "action_bounds": (-1, 1)}
_ISAAC_LAB = _ON_A_CPU | {"task_config": {"scene.ground": None}}
_PPO = purerl.preset("ppo-isaaclab-cartpole").replace(env_options=_ISAAC_LAB)

# Name: the config, and the highest return, which is a reward of 1 for each second of an episode.
TASKS = {
    "ppo-isaaclab": (_PPO, 5),
    "ddpg-isaaclab": (
        purerl.DDPGConfig(
            env=_PPO.env,
            env_options=_ISAAC_LAB,
            total_timesteps=_PPO.total_timesteps,
            num_envs=NUM_ENVS,
            gradient_steps=8,
            n_step=3,
            num_logs=_PPO.num_logs,
            schedules={"learning_rate": purerl.LinearSchedule()},
        ),
        5,
    ),
    # Nothing ends an episode when its pole falls, so it trains on short ones.
    "ppo-mjlab": (
        _PPO.replace(
            env="mjlab/Mjlab-Cartpole-Balance",
            env_options=_ON_A_CPU | {"task_config": {"episode_length_s": 2}},
            gamma=0.97,
        ),
        50,
    ),
}


def greedy_return(cfg, state):
    """On the task's own episodes."""
    cfg = cfg.replace(env_options=_ISAAC_LAB if cfg.env.startswith("isaaclab") else _ON_A_CPU)
    return float(purerl.evaluate(cfg, state, jax.random.key(0), NUM_ENVS).returns.mean())


def saved_return(folder):
    return greedy_return(*purerl.load(folder))


def learn(name, seed):
    cfg, highest = TASKS[name]
    untrained = greedy_return(cfg, purerl.make_train(cfg).init(jax.random.key(seed)).state)
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as process:
        purerl.run(cfg, folder, [seed])
        trained = process.submit(saved_return, folder).result()
    return {
        "task": name,
        "seed": seed,
        "steps": f"{cfg.total_timesteps:,}",
        "untrained": f"{untrained:.2f}",
        "from the checkpoint": f"{trained:.2f}",
        "highest": highest,
        "gap closed": f"{(trained - untrained) / (highest - untrained):.0%}",
    }


def collection_rate(name, rounds=15, steps=16):
    """Collecting a rollout, against stepping the task with actions that are ready as tensors."""
    import torch

    cfg = TASKS[name][0]
    host, run = env_of(cfg), purerl.make_train(cfg).init(jax.random.key(0))
    act = partial(collection.compiled_act(cfg, False, host.place), run.state, run.key)
    actions = torch.randn(steps, NUM_ENVS, 1).clamp(-1, 1)

    def ours():
        collection.stack_rows(collection.collect_rows(host, act, run.memory, steps)[1])

    @torch.no_grad()
    def bare():
        for action in actions:
            host.env.task.step(action)

    def seconds(function):
        host.reset(0)
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    times = np.array([[seconds(ours), seconds(bare)] for _ in range(1 + rounds)])[1:]
    return {
        "task": cfg.env,
        "share of the bare rate": with_quartiles(times[:, 1] / times[:, 0]),
        "steps/s": " / ".join(f"{steps * NUM_ENVS / x:.0f}" for x in np.median(times, 0)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"default: those of {', '.join(TASKS)} that run")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--rate", action="store_true", help="time collecting, and do not learn")
    args = parser.parse_args()
    names = [name for name in TASKS if importlib.util.find_spec(name.partition("-")[2])]
    if not names or set(args.tasks) - set(names):
        parser.error(f"this Python runs {names or 'none'}; see scripts/set_up_simulator")

    os.environ.setdefault("ISAACSIM_ASSET_ROOT", str(ROOT / "tests/envs/hosts/isaac_assets"))
    os.environ.setdefault("MUJOCO_GL", "disable")
    if args.rate:
        print_table([collection_rate(names[0])])
    else:
        print_table([learn(name, seed) for name in args.tasks or names for seed in args.seeds])


if __name__ == "__main__":
    main()
