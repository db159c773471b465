"""rejax: `jax.jit(train)` for one seed, and `jax.jit(jax.vmap(train))` for several."""

import functools

import jax
import rejax
from rejax.evaluate import evaluate

from benchmarks.workloads import EVALUATION_EPISODES


def prepare(workload):
    def over_seeds(function):
        return function if workload.seeds == 1 else jax.vmap(function)

    @functools.cache
    def make():
        algorithm = rejax.PPO.create(
            env=workload.env,
            total_timesteps=workload.total_timesteps,
            eval_freq=workload.total_timesteps,
            skip_initial_evaluation=True,
            num_envs=workload.num_envs,
            num_steps=workload.num_steps,
            num_epochs=workload.num_epochs,
            num_minibatches=workload.num_minibatches,
            agent_kwargs={"activation": "tanh", "hidden_layer_sizes": workload.hidden_sizes},
            learning_rate=workload.learning_rate,
            gamma=workload.gamma,
            gae_lambda=workload.gae_lambda,
            clip_eps=workload.clip,
            ent_coef=workload.entropy_coef,
            vf_coef=0.5,
            max_grad_norm=workload.max_grad_norm,
        ).replace(eval_callback=lambda *_: ())
        return algorithm, jax.jit(over_seeds(lambda key: algorithm.train(key)[0]))

    key = jax.random.PRNGKey(0)
    keys = key if workload.seeds == 1 else jax.random.split(key, workload.seeds)

    def score(state):
        algorithm = make()[0]
        env, params = algorithm.env, algorithm.env_params
        act, limit = algorithm.make_act(state), params.max_steps_in_episode
        return evaluate(act, jax.random.PRNGKey(1), env, params, EVALUATION_EPISODES, limit)[1]

    return lambda: make()[1](keys), lambda state: over_seeds(score)(state).mean()
