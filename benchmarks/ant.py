"""DDPG with Ornstein-Uhlenbeck noise teaches Brax's ant to walk, at a size that suits two cores."""

import argparse
import math
import time

import jax
import jax.numpy as jnp
import numpy as np

import purerl
from benchmarks.table import print_table

EPISODES = 16

# skrl's configuration for Isaac Lab's Ant. Its noise has theta 0.15, and steps of deviation 0.1.
REFERENCE = purerl.DDPGConfig(
    env="brax/ant",
    total_timesteps=10_240_000,
    num_envs=64,
    hidden_sizes=(512, 256),
    learning_rate=5e-4,
    buffer_size=1_024_000,
    batch_size=4_096,
    learning_starts=3_200,
    gradient_steps=1,
    n_step=1,
    tau=0.005,
    noise_correlation=0.85,
    exploration_noise=0.1 / math.sqrt(1 - 0.85**2),
    schedules={"exploration_noise": purerl.LinearSchedule(end=0.01, until=0.99)},
)

SMALL = REFERENCE.replace(
    total_timesteps=1_280_000,
    hidden_sizes=(256, 256),
    batch_size=256,
    gradient_steps=4,
    n_step=3,
    num_logs=10,
)


def step_the_reference():
    """Compile the whole reference configuration, and run it through the warm-up and beyond."""
    train = purerl.make_train(REFERENCE.replace(num_logs=REFERENCE.num_iterations // 80))
    _, metrics = train.advance(train.init(jax.random.key(0)))
    names = "timesteps", "update_count", "value_loss", "policy_loss", "exploration_noise"
    print_table([{name: f"{metrics[name]:.5g}" for name in names}])


def standing_still():
    env = purerl.make_env(SMALL.env)
    limit, key = env.max_episode_steps, jax.random.key(0)
    rows = purerl.rollout(env, lambda obs, key: jnp.zeros(8), key, limit, EPISODES)
    ended = rows.terminated | rows.truncated
    in_first_episode = ended.cumsum(0) - ended == 0
    return float((rows.reward * in_first_episode).sum(0).mean())


def learn(seeds):
    start, rows, lanes = time.perf_counter(), [], range(len(seeds))

    def report(run_state, metrics):
        plays = [
            purerl.evaluate(SMALL, state, jax.random.key(0), EPISODES)
            for state in (jax.tree.map(lambda x, i=i: x[i], run_state.state) for i in lanes)
        ]
        speeds = [play.extras["x_velocity"].sum() / play.lengths.sum() for play in plays]
        row = {
            "steps": f"{metrics['timesteps'][0]:,.0f}",
            "minutes": f"{(time.perf_counter() - start) / 60:.1f}",
            "greedy return, by seed": ", ".join(f"{play.returns.mean():.0f}" for play in plays),
            "forward speed, m/s": ", ".join(f"{speed:.2f}" for speed in np.array(speeds)),
        }
        rows.append(row)
        print(*row.values(), sep="  ", flush=True)

    purerl.train_seeds(SMALL, seeds, callback=report)
    print_table(rows)
    print(f"Standing still returns {standing_still():.0f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2, help="how many")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--reference", action="store_true", help="only step the full size")
    args = parser.parse_args()
    seeds = list(range(args.first_seed, args.first_seed + args.seeds))
    step_the_reference() if args.reference else learn(seeds)


if __name__ == "__main__":
    main()
