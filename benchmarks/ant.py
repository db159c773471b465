"""How fast Brax's ant runs after DDPG with Ornstein-Uhlenbeck noise has trained it."""

import argparse

import jax
import jax.numpy as jnp

import purerl
from benchmarks.table import print_table

EPISODES = 32

REFERENCE = purerl.preset("ddpg-isaaclab-ant").replace(env="brax/ant", env_options={})
SMALL = purerl.preset("ddpg-brax-ant")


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


def judge(cfg, state):
    played = purerl.evaluate(cfg, state, jax.random.key(0), EPISODES)
    return {
        "greedy return": f"{played.returns.mean():.0f}",
        "length": f"{played.lengths.mean():.0f}",
        "forward speed, m/s": f"{played.extras['x_velocity'].sum() / played.lengths.sum():.2f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="pretrained/ddpg-brax-ant", help="to evaluate")
    parser.add_argument("--reference", action="store_true", help="only step the full size")
    args = parser.parse_args()
    if args.reference:
        return step_the_reference()
    print_table([judge(*purerl.load(args.folder))])
    print(f"Standing still returns {standing_still():.0f}.")


if __name__ == "__main__":
    main()
