"""What the devices of a sharded run exchange, and the efficiency that this implies.

Each device keeps a preset's own size, so the run grows with the devices.
"""

import argparse
import math
from functools import partial

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

import purerl
from benchmarks.table import print_table
from benchmarks.timing import alternate
from purerl.envs.registry import env_of
from purerl.fast.packing import size_in_bytes
from purerl.ops.shards import SHARDS
from purerl.training.loop import empty_tally, init_run, iterate_until

PRESETS = "ppo-cartpole", "sac-pendulum", "ppo-breakout", "amp-humanoid-run"

# Assumed for H100s: eight to a host on NVLink, and each with 400 Gb/s to other hosts.
FLOPS, SECONDS_A_KERNEL = 200e12, 3e-6
LATENCY_AND_BANDWIDTH = {8: (15e-6, 350e9), 64: (60e-6, 250e9)}


def count(jaxpr):
    """Messages, their bytes, matrix products, and their operations. A `while` counts one turn."""
    total = np.zeros(4)
    for equation in jaxpr.eqns:
        inputs = [x.aval for x in equation.invars]
        if equation.primitive.name == "psum":
            total += 1, size_in_bytes(inputs), 0, 0
        elif equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            terms = math.prod(inputs[0].shape[axis] for axis in summed)
            total += 0, 0, 1, 2 * terms * equation.outvars[0].aval.size
        for inner in jaxprs_in_params(equation.params):
            total += equation.params.get("length", 1) * count(inner)
    return total


def calculated(name):
    cfg = purerl.preset(name)
    env = env_of(cfg)

    def iterate(run):
        return iterate_until(env, cfg, run, empty_tally(env, cfg, run), 1)

    run = init_run.eval_shape(env, cfg, jax.random.key(0), None)
    messages, size, products, flops = count(jax.make_jaxpr(iterate, axis_env=[(SHARDS, 2)])(run))
    busy = max(flops / FLOPS, products * SECONDS_A_KERNEL)
    row = {"preset": name, "messages": f"{messages:.0f}", "MB": f"{size / 1e6:.3g}"}
    row["least ms of work"] = f"{1e3 * busy:.2g}"
    for gpus, (latency, bandwidth) in LATENCY_AND_BANDWIDTH.items():
        waiting = messages * latency + 2 * (gpus - 1) / gpus * size / bandwidth
        row[f"{gpus} GPUs"] = f"{busy / (busy + waiting):.0%}"
    return row


def measured(name, iterations):
    def program(devices):
        cfg = purerl.preset(name)
        envs = devices * cfg.num_envs
        steps = iterations * envs * cfg.num_steps
        train = purerl.make_train(
            cfg.replace(num_devices=devices, num_envs=envs, total_timesteps=steps)
        )
        return partial(jax.jit(train), jax.random.key(0))

    one, two = alternate(9, program(1), program(2))
    low, middle, high = np.percentile(np.divide(one, two), [25, 50, 75])
    return {"preset": name, "efficiency on two devices": f"{middle:.0%} ({low:.0%}-{high:.0%})"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", action="store_true", help="time two devices against one")
    if parser.parse_args().measure:
        jax.config.update("jax_num_cpu_devices", 2)
        print_table([measured("ppo-cartpole", 50), measured("ppo-breakout", 10)])
    else:
        print_table([calculated(name) for name in PRESETS])


if __name__ == "__main__":
    main()
