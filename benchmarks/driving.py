"""Learned and scripted drivers, on traffic that none of them was trained or tuned on."""

import argparse
import itertools
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

import purerl
from benchmarks.table import print_table

TEST_SCENES, DRIVES = (1000, 1001, 1002), 2_000
PRESETS = {
    "behaviour cloning": "bc-roundabout",
    "GAIL": "gail-roundabout",
    "HAIL": "hail-roundabout",
    "SHAIL": "shail-roundabout",
}


def drive_every_vehicle(env, choose):
    """The summed extras of each vehicle's drive, under `choose(state, obs) -> action`."""

    def drive(vehicle):
        state, obs = env.start(vehicle)

        def step(loop):
            state, obs, totals, _ = loop
            state, outcome = env.step(jax.random.key(0), state, choose(state, obs))
            totals = {name: total + outcome.extras[name] for name, total in totals.items()}
            is_over = totals["completed"] + totals["collided"] + totals["timed_out"] > 0
            return state, outcome.obs, totals, is_over

        names = "completed", "collided", "timed_out", "distance", "position_error"
        start = state, obs, dict.fromkeys(names, jnp.float32(0)), False
        return jax.lax.while_loop(lambda loop: ~loop[3], step, start)[2]

    return jax.jit(jax.vmap(drive))(env.scene.egos)


def nearest_safe_speed(state, obs):
    """The scripted safe rule: of the allowed target speeds, the nearest to 8 m/s."""
    return jnp.where(obs["action_mask"], abs(np.array([0, 1, 2, 4, 6, 8, 10]) - 8), 99).argmin()


def scripted(scene):
    plain = purerl.make_env(scene, scene_seed=TEST_SCENES, target_speeds=None)
    yield "expert", [drive_every_vehicle(plain, lambda state, obs: plain.expert_action(state))], 0
    masked = purerl.make_env(scene, scene_seed=TEST_SCENES)
    yield "scripted safe rule", [drive_every_vehicle(masked, nearest_safe_speed)], 0


def learned(scene, name, seeds):
    # shail-crossroads is shail-roundabout in that scene.
    cfg, start = purerl.preset(PRESETS[name]).replace(env=scene), time.perf_counter()
    trained = jax.block_until_ready(purerl.train_seeds(cfg, seeds).state)
    seconds = (time.perf_counter() - start) / len(seeds)
    env = purerl.make_env(scene, **{**cfg.env_options, "scene_seed": TEST_SCENES})
    states = (jax.tree.map(lambda x, i=i: x[i], trained) for i in range(len(seeds)))
    played = [purerl.evaluate(cfg, x, jax.random.key(0), DRIVES, env=env).extras for x in states]
    return name, played, seconds


def row(scene, name, by_seed, seconds):
    def cell(extra, scale=1):
        means = [scale * float(extras[extra].mean()) for extras in by_seed]
        return f"{np.median(means):.1f}" + f" ({min(means):.1f}-{max(means):.1f})" * (
            len(means) > 1
        )

    return {
        "scene": scene.partition("/")[2],
        "driver": name,
        **{f"{x}, %": cell(x, 100) for x in ("completed", "collided", "timed_out")},
        **{f"{x}, m": cell(x) for x in ("distance", "position_error")},
        "s a seed": f"{seconds:.0f}" if seconds else "",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", nargs="+", default=["Roundabout", "Crossroads"])
    parser.add_argument("--drivers", nargs="*", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--scripted", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    rows = []
    for scene in (f"purerl/{name}" for name in args.scenes):
        learners = (learned(scene, name, args.seeds) for name in args.drivers)
        for result in itertools.chain(scripted(scene) if args.scripted else (), learners):
            rows.append(row(scene, *result))
            print(rows[-1], file=sys.stderr, flush=True)
    print_table(rows)


if __name__ == "__main__":
    main()
