"""What an accelerator would run, on the CPU and against the CPU's own forms."""

import types

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.fast.adam import summed_apart
from purerl.fast.compiling import gpu_options
from purerl.fast.layers import dense_product
from purerl.fast.loops import accumulate, in_pieces, only_if, repeat, scan
from purerl.fast.packing import Bundle
from purerl.fast.vmap_rules import for_each_row
from tests.probes import as_on_an_accelerator, tiny

KEY = jax.random.key(0)
rng = np.random.default_rng(0)


def both_ways(function, *arguments):
    on_cpu = jax.jit(lambda *x: function(*x))(*arguments)
    with as_on_an_accelerator():
        return on_cpu, jax.jit(lambda *x: function(*x))(*arguments)


@pytest.mark.parametrize(
    "cfg",
    [
        tiny("gymnax/CartPole-v1", total_timesteps=7 * 64, num_logs=3),
        tiny("gymnax/Pendulum-v1", purerl.TD3Config, gradient_steps=3),
    ],
    ids=["ppo", "td3"],
)
def test_a_run_is_the_same_to_rounding(cfg):
    on_cpu, other = both_ways(lambda key: purerl.make_train(cfg)(key), KEY)
    chex.assert_trees_all_close(on_cpu.state.params, other.state.params, atol=2e-4)
    chex.assert_trees_all_close(on_cpu.metrics, other.metrics, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        *(
            (x, "gymnax/CartPole-v1")
            for x in (purerl.PPOConfig, purerl.PQNConfig, purerl.DQNConfig)
        ),
        *((x, "gymnax/Pendulum-v1") for x in (purerl.TD3Config, purerl.SACConfig)),
    ],
)
def test_an_iteration_has_no_branch_and_only_loops_of_known_length(algorithm, env):
    fields = {"gradient_steps": 1} if hasattr(algorithm, "tau") else {}
    with as_on_an_accelerator():
        train = purerl.make_train(tiny(env, algorithm, **fields))
        program = str(jax.make_jaxpr(train)(KEY))
    # The one loop is that of the iterations. Choices of a platform are made in compiling.
    assert program.count("while[") == 1
    assert program.count("cond[") == program.count("branches_platforms")


def test_a_bundle_keeps_every_bit():
    # As floats, these are NaN, infinite and subnormal.
    words = np.array([0x7F800001, 0xFFC00001, 0x7F800000, 1, 0x80000000], np.uint32)
    tree = {"u": words, "i": words.view(np.int32), "b": words > 1, "large": np.ones((9, 9), "f")}
    with as_on_an_accelerator():
        carried, stored = jax.jit(lambda x: scan(lambda x, _: (x, x), x, None, length=2))(tree)
    chex.assert_trees_all_equal(carried, jax.tree.map(lambda x: x[1], stored), tree)
    assert [len(part) for part in Bundle(tree, 64).pack(tree)] == [1, 1]


def test_a_loop_promotes_a_python_number():
    halves = np.full(3, 0.5, np.float32)
    assert (
        list(both_ways(lambda xs: scan(lambda x, y: (x + y, None), 0, xs)[0], halves)) == [1.5] * 2
    )


@pytest.mark.parametrize("step", [lambda x: x + 0.5, jnp.transpose], ids=["dtype", "shape"])
def test_a_loop_refuses_a_carry_that_changes_its_form(step):
    start = {"memory": np.zeros((2, 3), np.int32)}
    with as_on_an_accelerator():
        with pytest.raises(TypeError, match=r"\['memory'\] begins as int32\[2, 3\]"):
            scan(lambda x, _: (jax.tree.map(step, x), None), start, None, length=2)
        with pytest.raises(TypeError, match="memory"):
            repeat(jnp.int32(2), 2, lambda _, x: jax.tree.map(step, x), start)


def test_accumulating_has_a_gradient_at_a_decay_of_0():
    def first(decay):
        return accumulate(jnp.array([1.0, 2, 3]), decay, jnp.float32(4), True)[0]

    # 1 + 2 d + 3 d^2 + 4 d^3
    np.testing.assert_allclose(both_ways(jax.grad(first), 0.0), 2)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [1, 2, 13])
def test_accumulating_in_passes_and_containing_a_nan(length, reverse):
    term, decay = rng.random((2, length, 3), np.float32)
    term[length // 2, 0], decay[rng.random(decay.shape) < 0.4] = np.nan, 0
    results = both_ways(lambda *x: accumulate(*x, reverse), term, decay, np.ones(3, "f"))
    np.testing.assert_allclose(*results, rtol=1e-5)


@pytest.mark.parametrize("shape", [(4, 16), (16, 2), (16, 1)])
def test_fused_thin_layers(shape):
    def loss(x, kernel):
        return jnp.sin(jax.vmap(dense_product, (0, None))(x, kernel)).sum()

    arguments = rng.random((5, shape[0]), np.float32), rng.random(shape, np.float32)
    chex.assert_trees_all_close(*both_ways(jax.value_and_grad(loss, (0, 1)), *arguments), atol=1e-4)


@pytest.mark.parametrize("rows", [1, 5])
def test_a_layer_is_a_sum_while_a_few_environments_act(rows):
    x, kernel = rng.random((rows, 16), np.float32), rng.random((16, 12), np.float32)
    act = for_each_row(lambda x: dense_product(x, kernel))
    with as_on_an_accelerator():
        assert "dot_general" not in str(jax.make_jaxpr(act)(x))
        assert "dot_general" in str(jax.make_jaxpr(dense_product)(x[0], kernel))
        np.testing.assert_allclose(act(x), x @ kernel, rtol=1e-5)


def test_summing_biases_apart_changes_no_gradient():
    def total(x):
        grads = summed_apart({"bias": jnp.sin(x).sum(0), "kernel": x.T @ x}, len(x))
        return jnp.square(grads["bias"]).sum() + grads["kernel"].sum()

    results = both_ways(jax.value_and_grad(total), rng.random((1024, 2), np.float32))
    chex.assert_trees_all_close(*results, rtol=1e-4)


@pytest.mark.skipif(jax.__version_info__ < (0, 11), reason="earlier versions get no options")
def test_the_options_for_a_gpu_are_ones_that_xla_knows():
    gpu = types.SimpleNamespace(device_kind="NVIDIA H100")
    with as_on_an_accelerator():
        options = gpu_options([gpu], short_iterations=True)
        assert gpu_options([gpu, gpu], short_iterations=True) == {}
        assert gpu_options(jax.devices("cpu"), short_iterations=True) == {}
    assert len(options) == 2
    assert jax.jit(jnp.negative).lower(1).compile(options)(1) == -1


def test_loops_and_their_gradients():
    def total(x):
        x = in_pieces(jnp.sin, x, 4)
        x = repeat(jnp.int32(3), 5, lambda index, x: x * (index + x), x)
        for condition in (jnp.array(True), jnp.array(False)):
            x, more = only_if(condition, lambda x: (x**2, x.sum()), x, often=True)
            x += more
        return x.sum()

    results = both_ways(jax.value_and_grad(total), rng.random(6, np.float32))
    chex.assert_trees_all_close(*results, rtol=1e-5)
