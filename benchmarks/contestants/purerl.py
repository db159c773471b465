"""purerl: `jax.jit(train)` for one seed, and `train_seeds` for several."""

import functools

import gymnax  # noqa: F401  Imported before the clock starts, as it is for the peers.
import jax

import purerl
from benchmarks.workloads import EVALUATION_EPISODES, PPOWorkload

# purerl imports its modules at their first use, which must also come before the clock.
from purerl import make_train, train_seeds  # isort: skip


def config(workload):
    return (_ppo_config if isinstance(workload, PPOWorkload) else _replay_config)(workload)


@functools.cache
def _env(workload):
    if workload.suite != "free":
        return f"{workload.suite}/{workload.env}"
    from benchmarks.free_simulator import FreeSimulator  # It imports torch.

    return purerl.make_env(FreeSimulator(workload.num_envs))


def _replay_config(workload):
    own_fields = {
        "DQN": {
            "dueling": False,
            "epsilon_end": workload.epsilon_end,
            "exploration_fraction": workload.exploration_fraction,
        },
        "DDPG": {"exploration_noise": workload.exploration_noise, "noise_correlation": 0},
        "SAC": {},
        "TD3": {"exploration_noise": workload.exploration_noise},
    }
    return getattr(purerl, f"{workload.algorithm}Config")(
        env=_env(workload),
        total_timesteps=workload.total_timesteps,
        num_envs=workload.num_envs,
        num_steps=1,
        gradient_steps=1,
        n_step=1,
        buffer_size=workload.buffer_size,
        batch_size=workload.batch_size,
        learning_starts=workload.learning_starts,
        hidden_sizes=workload.hidden_sizes,
        activation="relu",
        learning_rate=workload.learning_rate,
        gamma=workload.gamma,
        tau=workload.tau,
        max_grad_norm=None,
        normalize_obs=False,
        **own_fields[workload.algorithm],
    )


def _ppo_config(workload):
    return purerl.PPOConfig(
        env=_env(workload),
        total_timesteps=workload.total_timesteps,
        num_envs=workload.num_envs,
        num_steps=workload.num_steps,
        num_epochs=workload.num_epochs,
        num_minibatches=workload.num_minibatches,
        hidden_sizes=workload.hidden_sizes,
        activation="tanh",
        learning_rate=workload.learning_rate,
        gamma=workload.gamma,
        gae_lambda=workload.gae_lambda,
        clip_ratio=workload.clip,
        clip_value=workload.clip_value,
        entropy_coef=workload.entropy_coef,
        value_coef=0.25,  # rejax has 0.5, on half the squared error.
        max_grad_norm=workload.max_grad_norm,
        normalize_obs=False,
        normalize_value=False,
    )


def program(workload):
    """The whole run as one function, and its key."""
    train, key = make_train(config(workload)), jax.random.key(0)
    if workload.seeds == 1:
        return train, key
    return jax.vmap(train), jax.random.split(key, workload.seeds)


def prepare(workload):
    config(workload)  # Imports the algorithm.

    def run():
        # Made anew each time: the worker checks that only the first call compiles.
        cfg = config(workload)
        if workload.suite != "gymnax":
            return make_train(cfg)(jax.random.key(0))
        if workload.seeds == 1:
            return jax.jit(make_train(cfg))(jax.random.key(0))
        return train_seeds(cfg, workload.seeds)

    def score(state):
        # As the peers evaluate: the stochastic policies sample, and the others do not explore.
        cfg, key = config(workload), jax.random.key(1)
        greedy = isinstance(cfg, purerl.DQNConfig | purerl.DDPGConfig)
        return purerl.evaluate(cfg, state, key, EVALUATION_EPISODES, greedy=greedy)

    def final_return(result):
        return (score if workload.seeds == 1 else jax.vmap(score))(result.state).returns.mean()

    return run, final_return
