"""For each system, an iteration's time, its rollout's share, and the floor of its arithmetic."""

import argparse
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

import purerl
from benchmarks.contestants.purerl import config
from benchmarks.table import print_table
from benchmarks.timing import alternate
from benchmarks.workloads import WORKLOADS
from purerl.envs.registry import checked_env
from purerl.fast.keys import light_key
from purerl.training import loop
from purerl.training.collection import collect
from purerl.training.scheduled_agent import scheduled_agent

ROUNDS, SIDE = 5, 512
KEY = jax.random.key(0)
# Iterations in a timed run. The first three are rows of the race, and the rest presets.
SYSTEMS = {
    "ppo-cartpole": 100,
    "dqn-cartpole": 2_000,
    "sac-pendulum": 1_000,
    "a2c-factory": 2_000,
    "ppo-factory": 10,
    "shail-roundabout": 3,
    "amp-humanoid-walk-small": 1,
}


def product_flops(jaxpr):
    """A lower bound, since a loop of unknown length counts once."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * depth * equation.outvars[0].aval.size
        turns = equation.params["length"] if equation.primitive.name == "scan" else 1
        total += turns * sum(map(product_flops, jaxprs_in_params(equation.params)))
    return total


def measure(name):
    cfg = config(WORKLOADS[name]) if name in WORKLOADS else purerl.preset(name)
    env, count = checked_env(cfg.env, cfg.env_options), SYSTEMS[name]

    @jax.jit
    def train(run):
        tally = loop.empty_tally(env, cfg, run)
        return loop.iterate_until(env, cfg, run, tally, run.state.iteration + count)

    @jax.jit
    def only_collect(run):
        act = partial(scheduled_agent(cfg, env.spec).act, run.state)
        once = partial(collect, act, purerl.EnvBatch(env, cfg.num_envs), num_steps=cfg.num_steps)
        keys = jax.random.split(light_key(KEY), count)
        start = run.memory, run.env_state
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(once, *start, keys[0])[1])
        # Each rollout is written over the last, as in training.
        return jax.lax.scan(lambda x, key: (once(*x[0], key), None), (start, blank), keys)[0]

    run, _ = train(loop.init_run(env, cfg, KEY, None))  # Past any warm-up.
    traced = jax.make_jaxpr(partial(loop._iterate, env, cfg))(run).jaxpr
    flops = product_flops(dce_jaxpr(traced, [True] * len(traced.outvars))[0])

    matrix = jnp.eye(SIDE)
    products = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, y: y @ x, x))
    whole, rollouts, large = alternate(
        ROUNDS, partial(train, run), partial(only_collect, run), partial(products, matrix)
    )
    rate = 20 * 2 * SIDE**3 / large
    return {
        "system": name,
        "iteration, ms": f"{1000 * np.median(whole) / count:.3g}",
        "products, MFLOP": f"{flops / 1e6:.3g}",
        "GFLOP/s": f"{np.median(rate) / 1e9:.0f}",
        "floor": f"{np.median(count * flops / rate / whole):.0%}",
        "rollout": f"{np.median(rollouts / whole):.0%}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    print_table([measure(name) for name in parser.parse_args().systems])
