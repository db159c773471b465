"""rejax: `jax.jit(train)` for one seed, and `jax.jit(jax.vmap(train))` for several."""

import functools

import jax
import rejax
from rejax.evaluate import evaluate

from benchmarks.workloads import EVALUATION_EPISODES, PPOWorkload


def program(workload):
    """The whole run as one function, and its key."""
    algorithm, key = _algorithm(workload), jax.random.PRNGKey(0)
    keys = key if workload.seeds == 1 else jax.random.split(key, workload.seeds)
    return _over_seeds(workload, lambda key: algorithm.train(key)[0]), keys


def prepare(workload):
    @functools.cache
    def make():
        train, keys = program(workload)
        return functools.partial(jax.jit(train), keys)

    jax.random.split(jax.random.PRNGKey(0), workload.seeds)  # Compiled before the clock starts.

    def score(state):
        algorithm = _algorithm(workload)
        env, params = algorithm.env, algorithm.env_params
        act, limit = algorithm.make_act(state), params.max_steps_in_episode
        return evaluate(act, jax.random.PRNGKey(1), env, params, EVALUATION_EPISODES, limit)[1]

    return lambda: make()(), lambda state: _over_seeds(workload, score)(state).mean()


def _over_seeds(workload, function):
    return function if workload.seeds == 1 else jax.vmap(function)


def _algorithm(workload):
    return (_ppo if isinstance(workload, PPOWorkload) else _from_replay)(
        workload,
        env=workload.env,
        total_timesteps=workload.total_timesteps,
        eval_freq=workload.total_timesteps,
        skip_initial_evaluation=True,
        num_envs=workload.num_envs,
        learning_rate=workload.learning_rate,
        gamma=workload.gamma,
    ).replace(eval_callback=lambda *_: ())


def _ppo(workload, **common):
    return rejax.PPO.create(
        **common,
        num_steps=workload.num_steps,
        num_epochs=workload.num_epochs,
        num_minibatches=workload.num_minibatches,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": workload.hidden_sizes},
        gae_lambda=workload.gae_lambda,
        clip_eps=workload.clip,
        ent_coef=workload.entropy_coef,
        vf_coef=0.5,
        max_grad_norm=workload.max_grad_norm,
    )


def _from_replay(workload, **common):
    own_fields = {
        "DQN": {
            "agent_kwargs": {"activation": "relu"},
            "eps_end": workload.epsilon_end,
            "exploration_fraction": workload.exploration_fraction,
        },
        "SAC": {"agent_kwargs": {"activation": "relu"}},
        # Its noise is in the environment's units, and Pendulum's actions reach 2.
        "TD3": {
            "actor_kwargs": {"activation": "relu"},
            "critic_kwargs": {"activation": "relu"},
            "exploration_noise": 2 * workload.exploration_noise,
            "target_noise": 0.4,
            "target_noise_clip": 1.0,
        },
    }
    algorithm = getattr(rejax, workload.algorithm).create(
        **common,
        **own_fields[workload.algorithm],
        buffer_size=workload.buffer_size,
        batch_size=workload.batch_size,
        fill_buffer=workload.learning_starts,
        polyak=1 - workload.tau,
    )
    # Its DQN and TD3 take no widths as settings.
    roles = ["agent"] if workload.algorithm == "DQN" else ["actor", "critic"]
    sizes = {"hidden_layer_sizes": workload.hidden_sizes}
    return algorithm.replace(**{role: getattr(algorithm, role).clone(**sizes) for role in roles})
