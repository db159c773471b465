"""rejax: its own iterations in a compiled loop, which pauses for the judge."""

import jax
import numpy as np
import rejax
from flax import linen as nn
from rejax.evaluate import evaluate

from benchmarks.solving.attempt import EPISODES
from benchmarks.solving.published import REJAX

_STEPS_A_CALL = 200


def train(task, name, seed, judge):
    algorithm = rejax.get_algo(name.removesuffix("-hard")).create(env=task, **REJAX[task][name])

    def advance(state):
        stop = state.global_step + _STEPS_A_CALL
        return jax.lax.while_loop(lambda s: s.global_step < stop, algorithm.train_iteration, state)

    @jax.jit
    def returns(state, key):
        with nn.intercept_methods(_greedily):
            act = algorithm.make_act(state)
            return evaluate(act, key, algorithm.env, algorithm.env_params, EPISODES)[1]

    key = jax.random.PRNGKey(seed)
    state = jax.jit(algorithm.init_state)(key)
    advance = jax.jit(advance, donate_argnums=0).lower(state).compile()
    last = over = False
    while not (last or over):
        state = advance(state)
        steps = int(state.global_step)
        last = steps >= algorithm.total_timesteps
        over = judge.is_over(steps, lambda s=state: np.asarray(returns(s, key)).mean(), last=last)


def _greedily(method, args, kwargs, context):
    """Its own evaluation samples, which would count against it."""
    result = method(*args, **kwargs)
    if context.method_name == "_action_dist":
        result.sample = lambda **_: result.mode()
    return result
