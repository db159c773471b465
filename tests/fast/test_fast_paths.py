"""Each speed trick against the obvious version."""

import itertools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import purerl
from purerl.core.rollout import row_maker
from purerl.fast import gathering, predraw
from purerl.fast.adam import adam
from purerl.fast.compiling import computed_once
from purerl.fast.keys import light_key, standard_key
from purerl.fast.layers import LARGE_BATCH, convolve, deep_sets_on_batch, dense_product, elu
from purerl.fast.loops import only_if
from purerl.fast.next_values import next_values
from purerl.fast.vmap_rules import BATCH, for_each_row, same_in_every_lane
from purerl.learning.descent import Descent
from purerl.networks.mlp import lecun_matrices, orthogonal_matrices
from purerl.ops.bad_numbers import finite_gradient

KEY = jax.random.key(0)
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def test_adam_with_one_division():
    gradients = [{"w": scale * normal(3)} for scale in (1.0, -3.0, 1e-4)]

    def after_three_steps(optimizer):
        state = optimizer.init(gradients[0])
        for gradient in gradients:
            updates, state = optimizer.update(gradient, state)
        return updates, state

    ours, theirs = (jax.jit(lambda f=f: after_three_steps(f(0.1)))() for f in (adam, optax.adam))
    chex.assert_trees_all_close(ours, theirs, rtol=1e-4)


def test_a_batch_of_one_without_its_axis():
    def function(x, memory):
        return {"sum": x.sum(), "constant": 1.0}, memory

    rows = normal(1, 3), None
    chex.assert_trees_all_equal(for_each_row(function)(*rows), jax.vmap(function)(*rows))


@pytest.mark.parametrize(
    ("row_sizes", "hidden_sizes", "batch"),
    [((4, 3, 2), (5, 6), 9), ((3,), (), 9), ((4, 3), (5,), LARGE_BATCH)],
)
def test_deep_sets_on_batch(row_sizes, hidden_sizes, batch):
    module, sets = purerl.DeepSets(row_sizes, hidden_sizes, 2), normal(batch, 5, 7)
    variables = jax.jit(module.init)(KEY, sets[0])
    ours = jax.jit(deep_sets_on_batch, static_argnums=1)(variables["params"], nn.tanh, sets)
    plain = jax.jit(jax.vmap(module.apply, (None, 0)))(variables, sets)
    np.testing.assert_allclose(ours, plain, atol=1e-5)


@pytest.mark.parametrize(("side", "stride"), [(1, 1), (3, 1), (4, 3), (7, 2), (4, 2), (2, 4)])
def test_convolve(side, stride):
    def derivatives(function):
        layer = nn.Conv(3, (side, side), stride, "VALID", conv_general_dilated=function)
        return jax.jit(jax.value_and_grad(lambda *a: jnp.sin(layer.apply(*a)).sum(), (0, 1)))

    params = {"params": {"kernel": normal(side, side, 2, 3) / side, "bias": normal(3)}}
    images = normal(2, 7, 9, 2)
    ours, plain = (derivatives(function)(params, images) for function in (convolve, None))
    chex.assert_trees_all_close(ours, plain, atol=1e-4)


def test_dense_product_of_many_samples():
    def gradient(product):
        def loss(x, kernel):
            return jnp.sin(jax.vmap(product, (0, None), axis_name=BATCH)(x, kernel)).mean()

        return jax.jit(jax.value_and_grad(loss, (0, 1)))

    arguments = normal(1024, 130), normal(130, 128) / 10
    ours, plain = gradient(dense_product), gradient(jnp.matmul)
    assert "optimization_barrier" in ours.lower(*arguments).as_text()
    chex.assert_trees_all_close(ours(*arguments), plain(*arguments), atol=1e-7, rtol=1e-4)


@pytest.mark.parametrize("shape", [(1, 16), (4, 16), (16, 2), (3, 4), (16, 1), (16, 16)])
def test_dense_product(shape):
    def derivatives(product):
        def loss(x, kernel):
            return jnp.sin(jax.vmap(product, (0, None))(x, kernel)).sum()

        return jax.jit(lambda *a: (jax.value_and_grad(loss, (0, 1))(*a), jax.hessian(loss, 1)(*a)))

    arguments = normal(5, shape[0]), normal(*shape)
    ours, plain = derivatives(dense_product)(*arguments), derivatives(jnp.matmul)(*arguments)
    chex.assert_trees_all_close(ours, plain, atol=1e-4)


@pytest.mark.parametrize("rows", [3, 300])
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_a_thin_product_under_nested_vmaps(rows, axes):
    x, kernel = normal(2, rows, 4), normal(2, 4, 16)
    arguments = [a if axis == 0 else a[0] for a, axis in zip((x, kernel), axes, strict=True)]
    ours = jax.jit(jax.vmap(jax.vmap(dense_product, (0, None)), axes))(*arguments)
    np.testing.assert_allclose(ours, np.matmul(*arguments), atol=1e-5)


def test_next_values_and_their_gradient():
    rollout = purerl.rollout(
        purerl.make_env("gymnax/CartPole-v1", max_steps_in_episode=15),
        lambda obs, key: jax.random.randint(key, (), 0, 2),
        KEY,
        40,
        3,
    )
    assert rollout.terminated.any()
    assert rollout.truncated.any()

    def critic(weights, obs):
        return jnp.sin(obs @ weights)

    def both(next_values):
        def values(weights):
            values = next_values(critic, weights, rollout, critic(weights, rollout.obs))
            return jnp.where(rollout.terminated, 0, values)

        return jax.jit(jax.vmap(lambda w: (values(w), jax.grad(lambda w: values(w).sum())(w))))

    weights = normal(2, 4)
    plain = both(lambda critic, weights, rollout, _: critic(weights, rollout.next_obs))
    chex.assert_trees_all_close(both(next_values)(weights), plain(weights), atol=1e-5)


def test_when():
    run = jax.jit(
        lambda condition: only_if(condition, lambda x: (x + 1, {"was": x}), jnp.float32(3))
    )
    assert (run(jnp.array(True)), run(jnp.array(False))) == ((4, {"was": 3}), (3, {"was": 0}))


def test_finite_gradient():
    grads = {"kernel": np.ones((2, 3, 2), np.float32), "bias": np.ones(2, np.float32)}
    check = jax.jit(finite_gradient)
    chex.assert_trees_all_equal(check(1.0, grads), (grads, True))
    zeros = jax.tree.map(np.zeros_like, grads)
    chex.assert_trees_all_equal(check(np.inf, grads), (zeros, False))
    grads["kernel"][0, 2] = np.nan, 1e30  # Unseen by the verdict, and still harmless.
    assert check(1.0, grads)[0]["kernel"][0].tolist() == [[1, 1], [1, 1], [0, 0]]
    grads["kernel"][1, :, 1] = np.nan
    chex.assert_trees_all_equal(check(1.0, grads), (zeros, False))


def test_lecun_matrices_are_drawn_as_flax_draws_them():
    shapes = [(16, 300), (300, 20)]
    for shape, ours in zip(shapes, lecun_matrices(KEY, shapes), strict=True):
        plain = jax.nn.initializers.lecun_normal()(jax.random.key(1), shape)
        assert ours.shape == shape
        assert stats.ks_2samp(ours.ravel(), plain.ravel()).pvalue > 0.001


def test_orthogonal_matrices():
    shapes = [(4, 16), (16, 9), (9, 9), (9, 1)]
    make = jax.jit(lambda keys: jax.lax.map(lambda k: orthogonal_matrices(k, shapes), keys))
    for shape, many in zip(shapes, make(jax.random.split(KEY, 400)), strict=True):
        assert many.shape[1:] == shape
        np.testing.assert_allclose(np.linalg.svd(many[0], compute_uv=False), 1, atol=1e-5)
        assert np.abs(many.mean(0)).max() < 0.08


def test_large_orthogonal_matrices_are_what_padding_would_give(monkeypatch):
    shapes = [(3, 300), (300, 260), (260, 1)]
    one_by_one = orthogonal_matrices(KEY, shapes)
    monkeypatch.setattr("purerl.networks.mlp._MOST_PADDED", np.inf)
    chex.assert_trees_all_close(one_by_one, orthogonal_matrices(KEY, shapes), atol=1e-5)


def test_computing_once_changes_no_value_and_no_gradient():
    x = np.float32([0, -1.5, 3e38, 1e-30, np.inf, np.nan])
    np.testing.assert_array_equal(jax.jit(computed_once)(x), x)
    np.testing.assert_array_equal(jax.vmap(jax.grad(computed_once))(x[:4]), 1)


def test_a_light_key_splits_by_a_splitmix_step():
    def mixed(x):
        x = (x ^ x >> 16) * 0x85EBCA6B % 2**32
        x = (x ^ x >> 13) * 0xC2B2AE35 % 2**32
        return x ^ x >> 16

    key = light_key(jax.random.wrap_key_data(np.uint32([123456789, 4000000000])))
    words = (123456789, 0x9E3779B9), (4000000000, 0x7F4A7C15)
    for count in (2, 5):
        steps = range(1, count + 1)
        expected = [[mixed((word + n * stride) % 2**32) for word, stride in words] for n in steps]
        assert jax.random.key_data(jax.random.split(key, count)).tolist() == expected


@pytest.mark.parametrize("orders", [gathering.permutations, gathering._by_sorting])
def test_every_order_is_equally_likely(orders):
    drawn, counts = np.unique(orders(light_key(KEY), 6000, 4), axis=0, return_counts=True)
    assert drawn.tolist() == [list(order) for order in itertools.permutations(range(4))]
    assert stats.chisquare(counts).pvalue > 0.001


def test_row_taker():
    tree = {"a": normal(3, 2), "b": normal(3, 2, 5), "c": normal(3, 2) > 0, "d": normal(3, 2)}
    tree, indices = jax.tree.map(jnp.array, tree), jnp.array([5, 0, 2])
    expected = jax.tree.map(lambda x: x.reshape(6, *x.shape[2:])[indices], tree)
    chex.assert_trees_all_equal(gathering.row_taker(tree, (3, 2))(indices), expected)


@pytest.mark.parametrize("factory", [None, optax.adam])
def test_descent_equals_a_plain_optax_loop(factory):
    start = {role: {"w": normal(3, 2), "b": normal(2)} for role in "xy"}
    batches, rates = normal(6, 4, 3), {"x": 0.1, "y": 0.01}

    def loss(params, batch):
        errors = sum(jnp.square(batch @ p["w"] + p["b"]).sum(1) for p in params.values())
        return errors.mean(), {"error": errors}

    descent = Descent(dict.fromkeys("xy", factory), rates, 0.5)
    params, opt_state, _ = descent.run(loss, start, descent.init(start), batches[:2])
    params, opt_state, _ = descent.run(loss, params, opt_state, batches[2:])
    for role, rate in rates.items():
        plain = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate))
        expected, state = start[role], plain.init(start[role])
        for batch in batches:
            grads = jax.grad(loss, has_aux=True)({role: expected}, batch)[0][role]
            updates, state = plain.update(grads, state)
            expected = optax.apply_updates(expected, updates)
        chex.assert_trees_all_close(
            (params[role], opt_state[role]), (expected, state[1]), atol=1e-5
        )


def test_descent_contains_a_gradient_that_is_not_finite():
    descent, start = Descent({"x": optax.sgd}, {"x": 1.0}, None), {"x": jnp.zeros(())}
    params, _, metrics = descent.run(
        lambda params, slope: (slope * params["x"], {"slope": slope}),
        start,
        descent.init(start),
        jnp.array([1.0, np.nan, np.inf, 3.0]),
    )
    assert params == {"x": -4}
    assert metrics == {"slope": 2, "grad_norm": 2, "skipped_update_count": 2}


def wander(position, row, key):
    noise = jax.random.normal(key, row["obs"].shape[:1])
    position += noise + row["obs"][:, 0]
    return position, {"action": position > 0, "noise": noise, "constant": jnp.arange(3) * 2}


@pytest.mark.parametrize("max_bytes", [predraw.MAX_ROW_BYTES, 0])
def test_predrawing_changes_nothing(max_bytes, monkeypatch):
    monkeypatch.setattr(predraw, "MAX_ROW_BYTES", max_bytes)
    envs = purerl.EnvBatch(purerl.make_env("gymnax/CartPole-v1"), 3)

    def run(unroll):
        step = purerl.chain(wander, envs)
        return jax.jit(lambda key: unroll(step, (jnp.zeros(3), envs.reset(key)), key, 40))(KEY)

    ours, plain = run(predraw.unroll_predrawn), run(purerl.unroll)
    assert plain[1].terminated.any()
    chex.assert_trees_all_close(ours, plain, atol=1e-4)


def test_predrawing_leaves_no_draw_in_the_loop_but_keeps_effects_there():
    def step(total, row, key):
        noise = jax.random.normal(key)
        jax.debug.callback(lambda x: None, noise)
        return total + noise, {}

    early, late, _ = predraw._split(jax.make_jaxpr(row_maker(step))(0.0, KEY).jaxpr)
    assert early
    assert {equation.primitive.name for equation in late} <= {
        "add",
        "convert_element_type",
        "debug_callback",
    }
    assert "debug_callback" in {equation.primitive.name for equation in late}


def test_light_keys_give_independent_uniform_draws_across_seeds_splits_and_entries():
    def draws(seed):
        def of_iteration(iteration):
            keys = jax.random.split(
                jax.random.fold_in(light_key(jax.random.key(seed)), iteration), 40
            )
            return jax.random.key_data(keys), jax.vmap(lambda k: jax.random.uniform(k, (8,)))(keys)

        return jax.vmap(of_iteration)(jnp.arange(40))

    keys, uniform = map(np.asarray, jax.jit(jax.vmap(draws))(jnp.arange(40)))
    assert len(np.unique(keys.reshape(-1, 2), axis=0)) == 40**3
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.001
    for axis in range(4):
        pairs = np.moveaxis(uniform, axis, -1).reshape(-1, 2)
        assert stats.chisquare(np.histogram2d(*pairs.T, 16)[0].ravel()).pvalue > 0.001


def test_any_kind_of_key_converts():
    assert standard_key(light_key(KEY)) == KEY
    assert standard_key(jax.random.key(0, impl="rbg")).dtype == KEY.dtype


def test_a_shared_clock_keeps_a_cond_a_cond():
    def branch(clock):
        return jax.lax.cond(same_in_every_lane(clock) > 0, jnp.sin, jnp.cos, 1.0)

    assert "cond[" in str(jax.make_jaxpr(jax.vmap(jax.vmap(branch)))(jnp.ones((2, 3), int)))


def test_the_quick_elu_and_its_slope_are_jaxs():
    x = jnp.array([-200.0, -3.0, -1e-4, 0.0, 1e-4, 2.0, 200.0])
    found, wanted = (jax.vmap(jax.value_and_grad(f))(x) for f in (elu, jax.nn.elu))
    np.testing.assert_allclose(found, wanted, atol=1e-7)
