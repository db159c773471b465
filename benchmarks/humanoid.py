"""AMP teaches the humanoid to walk, run, dance and follow commands, on two cores."""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

import purerl
from benchmarks.scaling import peak_memory
from benchmarks.table import print_table
from purerl.envs.tasks.humanoid.kinematics import heading, posture, sole_height

SKILLS, EPISODES, KEY = ("walk", "run", "dance", "steer"), 128, jax.random.key(0)
CLEAR = 0.02  # Both soles are this far above the floor in a flight phase, in metres.
SPEEDS, TURNS = (1.0, 1.5, 2.0, 2.5, 3.0), (-135, -90, 90, 135)


def play(cfg, state, command=None, episodes=EPISODES):
    """The environment, its states as `[episode, step]`, and which come before a fall.

    `command(step, first_heading)` gives a speed and a heading.
    """
    env, policy = purerl.make_env(cfg.env, **cfg.env_options), purerl.make_policy(cfg, state)

    def episode(key):
        first, obs = env.reset(key)

        def step(loop, index):
            state, obs, is_up = loop
            if command is not None:
                state, obs = env.steer(state, *command(index, heading(first.qpos)))
            state, outcome = env.step(jax.random.fold_in(key, index), state, policy(obs))
            return (state, outcome.obs, is_up & ~outcome.terminated), (state, is_up)

        return jax.lax.scan(step, (first, obs, True), jnp.arange(env.max_episode_steps))[1]

    return env, *jax.jit(jax.vmap(episode))(jax.random.split(KEY, episodes))


def judge(cfg, state):
    played = purerl.evaluate(cfg, state, KEY, EPISODES)
    row = {
        name: f"{x.mean():.3f}" for name, x in {"length": played.lengths, **played.extras}.items()
    }
    env, states, is_up = play(cfg, state, episodes=32)
    ours = states.qpos[:, 30:][is_up[:, 30:]]  # After the clip's own momentum is spent.
    times = np.arange(0, env.motions.durations[0], 1 / 30, np.float32)
    clip = jax.jit(jax.vmap(lambda time: env.motions.at(0, time)[0]))(times)
    row["in flight"] = f"{(jax.jit(jax.vmap(sole_height))(ours) > CLEAR).mean():.0%}"
    # The reverse of pose_distance, which a policy that keeps to one part of the clip would fail.
    ours, clip = (np.asarray(jax.jit(jax.vmap(posture))(x))[:, 1:] for x in (ours, clip))
    nearest = [np.sqrt(np.square(ours - pose).sum(-1).mean(-1).min()) for pose in clip]
    return row | {"from the clip to the policy": f"{np.mean(nearest):.3f}"}


def steer(cfg, state):
    """Each speed is held for ten seconds. A turn comes after five, and is judged after eight."""
    turns = np.radians(np.float32(TURNS))

    def row(speed):
        def held(turn):
            def command(step, first):
                return speed, first + turn * (step >= 150)

            _, states, is_up = play(cfg, state, command, 16)
            headings = jax.vmap(jax.vmap(heading))(states.qpos)
            miss = jnp.arccos(jnp.cos(headings - states.command.heading))[:, 240:]
            return states.means[:, -1, 2], is_up[:, -1], miss

        return jax.vmap(held)(jnp.append(0.0, turns))

    errors, is_up, misses = jax.device_get(jax.jit(jax.vmap(row))(np.float32(SPEEDS)))
    print_table(
        [
            {
                "speed": str(speed),
                "its error, going straight": f"{error[0][up[0]].mean():.2f}",
                "still up": f"{up[0].mean():.0%}",
                "degrees off, after a turn": f"{np.degrees(miss[1:][up[1:]].mean()):.0f}",
                "still up after it": f"{up[1:].mean():.0%}",
            }
            for speed, error, up, miss in zip(SPEEDS, errors, is_up, misses, strict=True)
        ]
    )


def draw_frames(cfg, state, path, start, stride):
    """Eight frames of the policy, above the clip's at the same times."""
    env, states, _ = play(cfg, state, episodes=1)
    steps = start + stride * np.arange(8)
    frames = [env.render(jax.tree.map(lambda x, i=i: x[0, i], states)) for i in steps]
    Image.fromarray(np.hstack([np.vstack(np.hsplit(x, 2))[:, 50:-50] for x in frames])).save(path)


def train(skill, seeds, out):
    """It resumes runs that were stopped."""
    rows = []
    for seed in seeds:
        folder, start = f"{out}/amp-humanoid-{skill}-small-{seed}", time.perf_counter()
        purerl.run(purerl.preset(f"amp-humanoid-{skill}-small"), folder, [seed], resume=True)
        row = {"seed": str(seed), "minutes": f"{(time.perf_counter() - start) / 60:.1f}"}
        rows.append(row | judge(*purerl.load(folder)))
    print_table(rows)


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
    parser.add_argument("skill", nargs="?", choices=SKILLS, default="walk")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", default="runs", help="where the run folders go")
    parser.add_argument("--judge", metavar="DIR", help="only evaluate this policy")
    parser.add_argument("--frames", metavar="FILE", help="with --judge, draw it above its clip")
    parser.add_argument("--stride", type=int, default=3, help="the steps between those frames")
    parser.add_argument("--full-size", action="store_true", help="one iteration of the reference")
    args = parser.parse_args()
    if args.full_size:
        return step_the_full_size()
    if not args.judge:
        return train(args.skill, args.seeds, args.out)
    cfg, state = purerl.load(args.judge)
    print_table([judge(cfg, state)])
    if "commanded_speed" in cfg.env_options and np.ndim(cfg.env_options["commanded_speed"]):
        steer(cfg, state)
    if args.frames:
        draw_frames(cfg, state, args.frames, 60, args.stride)


if __name__ == "__main__":
    main()
