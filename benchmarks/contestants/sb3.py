"""Stable-Baselines3's PPO, on Gymnasium."""

import functools

import gymnasium
import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from benchmarks.workloads import EVALUATION_EPISODES


def prepare(workload):
    return prepare_model(workload, make_ppo(stable_baselines3.PPO, torch.nn.Tanh))


def make_ppo(algorithm, tanh):
    return lambda workload, env: algorithm(
        "MlpPolicy",
        env,
        learning_rate=workload.learning_rate,
        n_steps=workload.num_steps,
        batch_size=workload.num_envs * workload.num_steps // workload.num_minibatches,
        n_epochs=workload.num_epochs,
        gamma=workload.gamma,
        gae_lambda=workload.gae_lambda,
        clip_range=workload.clip,
        ent_coef=workload.entropy_coef,
        vf_coef=0.25,
        max_grad_norm=workload.max_grad_norm,
        policy_kwargs={"net_arch": list(workload.hidden_sizes), "activation_fn": tanh},
        seed=0,
    )


def prepare_model(workload, make_model, *, greedy=False, result=lambda model: None):
    """For SBX too. `result` picks what to wait for."""

    # Every new model of SBX compiles again, so one model trains on from run to run.
    @functools.cache
    def make():
        return make_model(workload, make_vec_env(workload.env, workload.num_envs, seed=0))

    def run():
        return result(make().learn(workload.total_timesteps))

    def final_return(_):
        make.cache_clear()
        run()  # From scratch, as the others' runs are.
        env = Monitor(gymnasium.make(workload.env))
        return evaluate_policy(make(), env, EVALUATION_EPISODES, deterministic=greedy)[0]

    return run, final_return
