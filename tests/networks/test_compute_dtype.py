from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import purerl
from purerl.networks.mlp import product_in
from tests.probes import Aim, Constant, all_finite, slow, tiny

KEY = jax.random.key(0)


class Noise(Constant):
    """Observes a new image at each step."""

    observation_space = purerl.Box(-5.0, 5.0, (4, 3))

    def reset(self, key):
        return 0, jax.random.normal(key, (4, 3))

    def step(self, key, time, action):
        return time, purerl.TimeStep(jax.random.normal(key, (4, 3)), 1.0, False)


class SteeredNoise(Noise):
    action_space = Aim.action_space


SHOWN = {"demonstrations": {"obs": np.ones((4, 4, 3)), "action": np.ones(4, int)}}
STEERED = {"demonstrations": {"obs": np.ones((4, 4, 3)), "action": np.zeros((4, 2))}}
KINDS = {
    "cnn-gru-sets": {
        "algorithm": purerl.GAILConfig,
        "conv_layers": [(2, 2, 1)],
        "recurrent": "gru",
        "memory_size": 8,
        "discriminator_row_sizes": (3,),
        "discriminator_hidden_sizes": (4,),
        **SHOWN,
    },
    "dueling": {"algorithm": purerl.DQNConfig, "dueling": True},
    "lstm": {"env": SteeredNoise(), "recurrent": "lstm", "memory_size": 8},
    "a2c": {"algorithm": purerl.A2CConfig, "spectral_norm": True},
    "pqn": {"algorithm": purerl.PQNConfig},
    "td3": {"env": SteeredNoise(), "algorithm": purerl.TD3Config},
    "sac": {"env": SteeredNoise(), "algorithm": purerl.SACConfig},
    "amp": {"algorithm": purerl.AMPConfig, **SHOWN},
    "bc": {"env": SteeredNoise(), "algorithm": purerl.BCConfig, **STEERED},
}


def in_bfloat16(**fields):
    fields = {"env": Noise(), "compute_dtype": "bfloat16"} | fields
    if fields.get("algorithm") is purerl.BCConfig:
        return fields.pop("algorithm")(**fields, total_timesteps=8, num_steps=1, batch_size=4)
    return tiny(**fields)


def product_types(jaxpr):
    """Of the operands of each product with a matrix in it, which leaves out norms."""
    found = set()
    for equation in jaxpr.eqns:
        is_product = equation.primitive.name in ("dot_general", "conv_general_dilated")
        if is_product and any(operand.aval.ndim > 1 for operand in equation.invars):
            found |= {operand.aval.dtype.name for operand in equation.invars}
        for inner in jaxprs_in_params(equation.params):
            found |= product_types(inner)
    return found


@pytest.mark.parametrize("kind", [x if x == "cnn-gru-sets" else slow(x) for x in KINDS])
def test_acting_and_learning_multiply_in_bfloat16_and_keep_the_float32_state(kind):
    cfg = in_bfloat16(**KINDS[kind])
    first = jax.eval_shape(purerl.make_train(cfg.replace(compute_dtype="float32")).init, KEY)
    traced, after = jax.make_jaxpr(purerl.make_train(cfg).advance, return_shape=True)(first)
    assert product_types(traced.jaxpr) == {"bfloat16"}
    chex.assert_trees_all_equal_shapes_and_dtypes(after[0], first)
    assert "bfloat16" not in {x.dtype.name for x in jax.tree.leaves(after)}


def test_a_users_module_keeps_its_own_type():
    cfg = in_bfloat16(env=Constant(), networks={"critic": nn.Dense(1)})
    agent = purerl.make_agent(cfg)
    traced = jax.make_jaxpr(agent.value)(jax.eval_shape(agent.init, KEY), jnp.zeros(1))
    assert product_types(traced.jaxpr) == {"float32"}


def test_operands_are_rounded_and_sums_are_not():
    multiply = jax.jit(jax.value_and_grad(product_in("bfloat16"), (0, 1)))
    a, b = np.float32([256, 1.001]), np.float32([1, 1])  # bfloat16 has neither 1.001 nor 257.
    chex.assert_trees_all_equal(multiply(a, b), (np.float32(257), (b, np.float32([256, 1]))))


def test_deep_sets_refuses_other_types_and_keeps_the_repr_that_run_folders_hold():
    module = purerl.DeepSets((2,), (2,), 1, compute_dtype="float16")
    assert "compute_dtype" not in repr(module)
    with pytest.raises(ValueError, match="compute_dtype is 'float16'; use 'float32' or"):
        jax.eval_shape(module.init, KEY, np.ones((2, 2)))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_state_trained_in_bfloat16_gives_close_outputs_in_float32(kind):
    cfg = in_bfloat16(**KINDS[kind])
    state, metrics = jax.jit(purerl.make_train(cfg))(KEY)
    assert all_finite(state.params)
    assert not metrics["skipped_update_count"].any()

    def outputs(cfg):
        agent, obs = purerl.make_agent(cfg), jax.random.normal(KEY, (32, 4, 3))
        if kind != "bc":
            return jax.jit(agent.value)(state, obs)
        return purerl.make_policy(cfg, state)(obs)

    rounded, exact = outputs(cfg), outputs(cfg.replace(compute_dtype="float32"))
    assert rounded.dtype == jnp.float32
    assert 0 < abs(rounded - exact).max() < 0.02 * abs(exact).max()


@pytest.mark.slow
@pytest.mark.parametrize("recurrent", [None, "gru", "lstm"])
def test_the_first_minibatch_has_a_ratio_of_one(recurrent):
    fields = {"num_epochs": 1, "num_minibatches": 1, "clip_ratio": 1e-3, "hidden_sizes": (64, 64)}
    agent = purerl.make_agent(in_bfloat16(env=SteeredNoise(), recurrent=recurrent, **fields))
    state = jax.jit(agent.init)(KEY)
    # As after training: means near 1, and a deviation of 0.1, which magnifies any mismatch.
    actor = state.params["actor"]
    actor["Dense_2"]["kernel"] *= 100
    actor["log_deviation"] += np.log(0.1)
    envs = purerl.EnvBatch(SteeredNoise(), 4)
    step = purerl.chain(partial(agent.act, state), envs)
    rollout = purerl.unroll(step, (agent.init_memory(4), envs.reset(KEY)), KEY, 16)[1]
    metrics = jax.jit(agent.update)(state, rollout, KEY)[1]
    assert metrics["clip_fraction"] <= 2 / 64  # Sums in another order may round a few apart.
    assert metrics["approx_kl"] < 1e-5
