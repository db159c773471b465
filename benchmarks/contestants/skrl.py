"""skrl's JAX agents, through its own Isaac Lab wrapper and trainer, with its logs and saves off."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from skrl.agents.jax.ddpg import DDPG
from skrl.agents.jax.ppo import PPO
from skrl.envs.wrappers.jax.isaaclab_envs import IsaacLabWrapper
from skrl.memories.jax import RandomMemory
from skrl.models.jax import DeterministicMixin, GaussianMixin, Model
from skrl.resources.noises.jax import GaussianNoise
from skrl.trainers.jax import SequentialTrainer
from skrl.utils import set_seed

from benchmarks.free_simulator import EPISODE_STEPS, FreeSimulator
from benchmarks.workloads import EVALUATION_EPISODES, PPOWorkload

_QUIET = {"experiment": {"write_interval": 0, "checkpoint_interval": 0}}


def _model(env, mixin, compute):
    class Network(mixin, Model):
        def __init__(self, **fields):
            Model.__init__(self, **fields)
            mixin.__init__(self)

        @nn.compact
        def __call__(self, inputs, role):
            return compute(self, inputs)

    model = Network(observation_space=env.observation_space, action_space=env.action_space)
    model.init_state_dict()
    return model


def _layers(x, sizes, activation, outputs):
    for size in sizes:
        x = activation(nn.Dense(size)(x))
    return nn.Dense(outputs)(x)


def _ppo(workload, env):
    def policy(model, inputs):
        mean = _layers(inputs["observations"], workload.hidden_sizes, nn.tanh, model.num_actions)
        return mean, {"log_std": model.param("log_std", nn.initializers.zeros, model.num_actions)}

    def value(model, inputs):
        return _layers(inputs["observations"], workload.hidden_sizes, nn.tanh, 1), {}

    models = {
        "policy": _model(env, GaussianMixin, policy),
        "value": _model(env, DeterministicMixin, value),
    }
    settings = {
        "rollouts": workload.num_steps,
        "learning_epochs": workload.num_epochs,
        "mini_batches": workload.num_minibatches,
        "gae_lambda": workload.gae_lambda,
        "grad_norm_clip": workload.max_grad_norm,
        "ratio_clip": workload.clip,
        "value_clip": workload.clip_value or 0,
        "entropy_loss_scale": workload.entropy_coef,
        "value_loss_scale": 0.25,
        "time_limit_bootstrap": True,
    }
    return PPO, models, workload.num_steps, settings


def _ddpg(workload, env):
    def policy(model, inputs):
        x = _layers(inputs["observations"], workload.hidden_sizes, nn.relu, model.num_actions)
        return nn.tanh(x), {}

    def critic(model, inputs):
        x = jnp.concatenate([inputs["observations"], inputs["taken_actions"]], -1)
        return _layers(x, workload.hidden_sizes, nn.relu, 1), {}

    models = {
        prefix + compute.__name__: _model(env, DeterministicMixin, compute)
        for compute in (policy, critic)
        for prefix in ("", "target_")
    }
    settings = {
        "batch_size": workload.batch_size,
        "polyak": workload.tau,
        "random_timesteps": workload.learning_starts // workload.num_envs,
        "learning_starts": workload.learning_starts // workload.num_envs,
        "exploration_noise": GaussianNoise,
        "exploration_noise_kwargs": {"mean": 0, "std": workload.exploration_noise},
    }
    return DDPG, models, workload.buffer_size // workload.num_envs, settings


def prepare(workload):
    is_ppo = isinstance(workload, PPOWorkload)

    # Every new agent compiles again, so one agent trains on from run to run.
    @functools.cache
    def make():
        set_seed(0)
        env = IsaacLabWrapper(FreeSimulator(workload.num_envs))
        algorithm, models, rows, settings = (_ppo if is_ppo else _ddpg)(workload, env)
        rates = {"discount_factor": workload.gamma, "learning_rate": workload.learning_rate}
        agent = algorithm(
            models=models,
            # With replacement is its quicker way, and is ours.
            memory=RandomMemory(memory_size=rows, num_envs=env.num_envs, replacement=not is_ppo),
            observation_space=env.observation_space,
            action_space=env.action_space,
            cfg=settings | rates | _QUIET,
        )
        quiet = {"headless": True, "disable_progressbar": True, "close_environment_at_exit": False}
        steps = {"timesteps": workload.total_timesteps // workload.num_envs}
        return SequentialTrainer(env=env, agents=agent, cfg=steps | quiet)

    def run():
        make().train()
        return make().agents.policy.state_dict.params

    def final_return(_):
        make.cache_clear()
        run()  # From scratch, as the others' runs are.
        env, total = IsaacLabWrapper(FreeSimulator(EVALUATION_EPISODES)), 0
        obs, _ = env.reset()
        for _ in range(EPISODE_STEPS):
            obs, reward, *_ = env.step(make().agents.policy.act({"observations": obs})[0])
            total += reward.mean()
        return total

    return run, final_return
