"""Stable-Baselines3, set up as RL Baselines3 Zoo does it."""

import numpy as np
import stable_baselines3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

from benchmarks.solving.attempt import EPISODES, TARGETS
from benchmarks.solving.published import ZOO

# The most that a step pays, and the most steps in an episode.
_LIMITS = {"CartPole-v1": (1, 500), "Acrobot-v1": (0, 500), "Pendulum-v1": (0, 200)}


def train(task, name, seed, judge):
    train_model(getattr(stable_baselines3, name.upper()), task, ZOO[task][name], seed, judge)


def train_model(algorithm, task, settings, seed, judge):
    """For SBX too."""
    settings = dict(settings)
    steps, normalize = settings.pop("n_timesteps"), settings.pop("normalize", False)
    if "noise_std" in settings:
        settings["action_noise"] = NormalActionNoise(np.zeros(1), settings.pop("noise_std"))

    def make_env(count):
        env = make_vec_env(task, count, seed=seed)
        return VecNormalize(env, gamma=settings.get("gamma", 0.99)) if normalize else env

    env = make_env(settings.pop("n_envs", 1))
    model = algorithm("MlpPolicy", env, seed=seed, **settings)

    def mean_return():
        fresh = make_env(EPISODES)
        if normalize:
            sync_envs_normalization(env, fresh)
            fresh.training = fresh.norm_reward = False
        return greedy_return(model, fresh, task)

    class AfterUpdates(BaseCallback):
        over = False

        def _on_rollout_start(self):
            if model.num_timesteps > getattr(model, "learning_starts", 0):
                self.over = judge.is_over(model.num_timesteps, mean_return)

        def _on_step(self):
            return not self.over

    checks = AfterUpdates()
    model.learn(steps, checks)
    if not checks.over:
        judge.is_over(model.num_timesteps, mean_return, last=True)


def greedy_return(model, envs, task):
    """The mean of one episode in each. It gives up, with a bound, once the target is out of reach.

    Playing hopeless episodes to their end would take most of the benchmark's time.
    """
    best_reward, horizon = _LIMITS[task]
    obs, returns, playing = envs.reset(), np.zeros(EPISODES), np.ones(EPISODES, bool)
    for left in reversed(range(horizon)):
        obs, reward, done, _ = envs.step(model.predict(obs, deterministic=True)[0])
        returns += playing * reward
        playing &= ~done
        at_best = np.mean(returns + playing * left * best_reward)
        if at_best < TARGETS[task] or not playing.any():
            break
    return at_best
