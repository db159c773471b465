"""SBX: Stable-Baselines3's Python loop and Gymnasium environments, with JAX updates."""

import numpy as np
import sbx
from flax import linen as nn
from stable_baselines3.common.noise import NormalActionNoise

from benchmarks.contestants.sb3 import make_ppo, prepare_model
from benchmarks.workloads import PPOWorkload


def prepare(workload):
    if isinstance(workload, PPOWorkload):
        make = make_ppo(sbx.PPO, nn.tanh)
        return prepare_model(workload, make, result=lambda model: model.policy.vf_state.params)
    return prepare_model(
        workload,
        _make_off_policy,
        greedy=workload.algorithm != "SAC",
        result=lambda model: model.policy.qf_state.params,
    )


def _make_off_policy(workload, env):
    own_fields = {
        "DQN": {
            "target_update_interval": workload.num_envs,
            "exploration_final_eps": workload.epsilon_end,
            "exploration_fraction": workload.exploration_fraction,
        },
        "SAC": {},
        "TD3": {"action_noise": NormalActionNoise(np.zeros(1), workload.exploration_noise)},
    }
    return getattr(sbx, workload.algorithm)(
        "MlpPolicy",
        env,
        learning_rate=workload.learning_rate,
        buffer_size=workload.buffer_size,
        batch_size=workload.batch_size,
        learning_starts=workload.learning_starts,
        gamma=workload.gamma,
        tau=workload.tau,
        train_freq=1,
        gradient_steps=1,
        policy_kwargs={"net_arch": list(workload.hidden_sizes), "activation_fn": nn.relu},
        seed=0,
        **own_fields[workload.algorithm],
    )
