"""SBX: Stable-Baselines3's Python loop and Gymnasium environments, with JAX updates."""

import functools

import gymnasium
import numpy as np
import sbx
from flax import linen as nn
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise

from benchmarks.workloads import EVALUATION_EPISODES


def prepare(workload):
    networks = {"net_arch": list(workload.hidden_sizes), "activation_fn": nn.relu}
    own_fields = {
        "DQN": {
            "target_update_interval": workload.num_envs,
            "exploration_final_eps": workload.epsilon_end,
            "exploration_fraction": workload.exploration_fraction,
        },
        "SAC": {},
        "TD3": {"action_noise": NormalActionNoise(np.zeros(1), workload.exploration_noise)},
    }

    # Every new model compiles again, so one model trains on from run to run.
    @functools.cache
    def make():
        return getattr(sbx, workload.algorithm)(
            "MlpPolicy",
            make_vec_env(workload.env, workload.num_envs, seed=0),
            learning_rate=workload.learning_rate,
            buffer_size=workload.buffer_size,
            batch_size=workload.batch_size,
            learning_starts=workload.learning_starts,
            gamma=workload.gamma,
            tau=workload.tau,
            train_freq=1,
            gradient_steps=1,
            policy_kwargs=networks,
            seed=0,
            **own_fields[workload.algorithm],
        )

    def run():
        model = make().learn(workload.total_timesteps)
        return model.policy.qf_state.params

    def final_return(_):
        make.cache_clear()
        run()  # From scratch, as the others' runs are.
        env = Monitor(gymnasium.make(workload.env))
        greedy = workload.algorithm != "SAC"
        return evaluate_policy(make(), env, EVALUATION_EPISODES, deterministic=greedy)[0]

    return run, final_return
