"""What the presets for the standard benchmarks return, beside the published figures."""

import argparse
import math
import time

import jax
import numpy as np

import purerl
from benchmarks.table import print_table
from purerl.envs.ids import is_host

MUJOCO = [f"gymnasium/{task}-v4" for task in ("HalfCheetah", "Hopper", "Walker2d")]
MINATAR = [f"gymnax/{game}-MinAtar" for game in ("Breakout", "Asterix", "SpaceInvaders")]

# For each preset, who published returns, and those of each task at the preset's length.
PUBLISHED = {
    "ppo-minatar": ("PureJaxRL or pgx", dict(zip(MINATAR, (40, 22, 168), strict=True))),
    "pqn-minatar": ("pgx's PPO", dict(zip(MINATAR, (50, 22, 144), strict=True))),
    "ppo-mujoco": ("CleanRL", dict(zip(MUJOCO, (1443, 2383, 2288), strict=True))),
    "sac-mujoco": ("CleanRL", dict(zip(MUJOCO, (9635, 2310, 3591), strict=True))),
    "td3-mujoco": ("CleanRL", dict(zip(MUJOCO, (9583, 3135, 4058), strict=True))),
    "tqc-mujoco": ("SB3 Zoo", dict(zip(MUJOCO, (12090, 3754, 4381), strict=True))),
    "crossq-mujoco": ("SimbaV2", dict(zip(MUJOCO, (12893, 2467, 6257), strict=True))),
    "flashsac-mujoco": ("FlashSAC", dict(zip(MUJOCO, (14465, 4064, 7346), strict=True))),
    "ppo-brax": ("PureJaxRL", {"brax/hopper": 1450}),
    "ppo-playground": ("Brax's PPO", {"playground/CheetahRun": 747}),
    "sac-playground": ("Brax's SAC", {"playground/CartpoleSwingup": 862}),
    "fasttd3-playground": ("Brax's SAC", {"playground/CheetahRun": 905}),
    "ppo-xminigrid": ("SB3 Zoo, on MiniGrid", {"xminigrid/MiniGrid-DoorKey-5x5": 0.964}),
    "ppo-craftax": ("Craftax's PPO", {"craftax/Craftax-Symbolic-v1": 4.97}),
    "ippo-mpe": ("JaxMARL's IPPO", {"jaxmarl/MPE_simple_spread_v3": -60}),
}
_LAST_SHARE = 0.05


def training_return(metrics, name="episode_return"):
    """Of each seed, the mean of the episodes at the run's end, or else of the latest that ended."""
    returns = []
    for means, counts in zip(metrics[name], metrics["episode_count"], strict=True):
        ended = np.flatnonzero(counts)
        late = ended[ended >= len(counts) - math.ceil(_LAST_SHARE * len(counts))]
        last = late if len(late) else ended[-1:]
        returns.append(np.average(means[last], weights=counts[last]) if len(last) else math.nan)
    return returns


def learn(cfg, seeds, minutes, episodes):
    """A row for each seed. With `minutes`, it stops that long after its first log point."""
    start, logged = time.perf_counter(), []

    def is_late(_, metrics):
        logged.append((time.perf_counter(), metrics["timesteps"][0]))
        return logged[-1][0] - logged[0][0] > 60 * minutes

    result = purerl.train_seeds(cfg, seeds, callback=is_late)
    seconds, metrics = time.perf_counter() - start, jax.device_get(result.metrics)
    span, steps = np.subtract(logged[-1], logged[0])
    for index, training in enumerate(training_return(metrics)):
        row = {"seed": seeds[index], "steps": int(logged[-1][1]), "training": training}
        if episodes:
            state = jax.tree.map(lambda x, index=index: x[index], result.state)
            played = purerl.evaluate(cfg, state, jax.random.key(0), episodes)
            row["greedy"] = played.returns.mean()
            if "won" in played.extras:
                row["won in training"] = training_return(metrics, "env/final/won")[index]
                row["won greedily"] = played.extras["won"].mean()
        row |= {"seconds": seconds, "steps/s": len(seeds) * steps / (span or math.nan)}
        print(cfg.env, *(f"{name} {float(x):.6g}" for name, x in row.items()), sep=", ", flush=True)
        yield row


def table_row(name, env, args):
    cfg = purerl.preset(name).replace(env=env)
    cfg = cfg.replace(total_timesteps=args.steps or cfg.total_timesteps)
    # A simulator outside JAX holds one run at a time.
    groups = [[seed] for seed in args.seeds] if is_host(env) else [args.seeds]
    rows = [row for seeds in groups for row in learn(cfg, seeds, args.minutes, args.episodes)]

    def described(column):
        values = [float(row.get(column, math.nan)) for row in rows]
        form = ".0f" if abs(np.median(values)) >= 100 else ".3g"
        return f"{np.median(values):{form}} ({', '.join(f'{x:{form}}' for x in values)})"

    source, returns = PUBLISHED.get(name, ("", {}))
    is_whole = abs(rows[0]["steps"] / purerl.preset(name).total_timesteps - 1) < 0.01
    return {
        "preset": name,
        "task": env,
        "steps": f"{rows[0]['steps']:,}",
        "training": described("training"),
        "greedy": described("greedy") if args.episodes else "",
        "published": f"{returns[env]}, {source}" if is_whole and returns.get(env) else "",
        "k steps/s": f"{rows[0]['steps/s'] / 1000:.3g}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", help=f"any, such as {', '.join(PUBLISHED)}")
    parser.add_argument("envs", nargs="*", help="default: those with a published return")
    parser.add_argument("--seeds", type=int, nargs="+", default=[300, 301, 302])
    parser.add_argument("--steps", type=int, help="another length, which schedules then span")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop each run early")
    parser.add_argument("--episodes", type=int, default=32, help="greedy ones; 0 plays none")
    args = parser.parse_args()
    own = (
        PUBLISHED[args.preset][1] if args.preset in PUBLISHED else [purerl.preset(args.preset).env]
    )
    print_table([table_row(args.preset, env, args) for env in args.envs or own])


if __name__ == "__main__":
    main()
