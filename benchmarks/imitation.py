"""GAIL and behaviour cloning from 20 of an expert's episodes, with the task's reward unseen."""

import argparse

import jax
import numpy as np

import purerl
from benchmarks.table import print_table

EPISODES = 20
EXPERTS = {"CartPole": "ppo-cartpole", "Pendulum": "sac-pendulum"}
LEARNERS = {"GAIL": purerl.GAILConfig, "behaviour cloning": purerl.BCConfig}
KEY = jax.random.key(0)


def first_episodes(env, policy, count):
    """The rows of one episode in each of `count` environments, and their mean return."""
    rows = jax.device_get(purerl.rollout(env, policy, KEY, env.max_episode_steps, count))
    ended = rows.terminated | rows.truncated
    first = ended.cumsum(0) == ended
    return {"obs": rows.obs[first], "action": rows.action[first]}, rows.reward[first].sum() / count


def imitate(task, learners, seeds):
    cfg = purerl.preset(EXPERTS[task])
    env, state = purerl.make_env(cfg.env), jax.jit(purerl.make_train(cfg))(KEY).state
    expert = purerl.make_policy(cfg, state)
    demonstrations, _ = first_episodes(env, lambda obs, key: expert(obs), EPISODES)
    _, lowest = first_episodes(env, lambda obs, key: env.action_space.sample(key), 128)
    highest = purerl.evaluate(cfg, state, jax.random.key(1)).returns.mean()

    for name in learners:
        cfg = LEARNERS[name](env=cfg.env, demonstrations=demonstrations)
        states = purerl.train_seeds(cfg, seeds).state
        played = jax.vmap(lambda x, cfg=cfg: purerl.evaluate(cfg, x, jax.random.key(1)))(states)
        shares = (played.returns.mean(1) - lowest) / (highest - lowest)
        yield {
            "task": task,
            "algorithm": name,
            "random": f"{lowest:.0f}",
            "expert": f"{highest:.0f}",
            "median share": f"{np.median(shares):.0%}",
            "by seed": ", ".join(f"{share:.0%}" for share in shares),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--tasks", nargs="+", choices=EXPERTS, default=list(EXPERTS))
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    args = parser.parse_args()
    print_table([row for task in args.tasks for row in imitate(task, args.learners, args.seeds)])
