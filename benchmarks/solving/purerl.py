"""purerl: a preset through `train_seeds`, judged at its log points."""

import jax
import numpy as np

import purerl
from benchmarks.solving.attempt import EPISODES


def train(task, name, seed, judge):
    cfg = purerl.preset(name)

    def callback(run, metrics):
        def mean_return():
            state = jax.tree.map(lambda x: np.asarray(x)[0], run.state)
            return np.mean(np.asarray(evaluate(state, jax.random.key(seed))))

        steps = metrics["timesteps"][0]
        return judge.is_over(steps, mean_return, last=steps >= cfg.total_timesteps)

    def evaluate(state, key):
        return purerl.evaluate(cfg, state, key, EPISODES).returns

    purerl.train_seeds(cfg, [seed], callback=callback)
