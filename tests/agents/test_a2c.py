import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import purerl
from examples import a2c_from_steps
from purerl.parts import MLP
from tests.probes import Constant

KEY = jax.random.key(0)
PRESET = purerl.preset("a2c-factory")


class Table(nn.Module):
    entries: tuple

    @nn.compact
    def __call__(self, one_hot):
        return one_hot @ self.param("table", lambda _: jnp.array(self.entries))


def test_worked_example_c():
    """Our rows are transitions, so the pair across the reset is never made."""
    env = Constant()
    env.observation_space = purerl.Discrete(4)
    env.observe = lambda time: jnp.int32(time)
    probs = np.array([(0.5, 0.5), (0.8, 0.2), (0.25, 0.75), (0.6, 0.4)])
    logits = tuple(map(tuple, np.log(probs).tolist()))
    networks = {"actor": Table(logits), "critic": Table((0.2, 0.4, 0.1, 0.3))}
    cfg = PRESET.replace(
        env=env, num_steps=2, networks=networks, optimizer=optax.sgd, learning_rate=1
    )
    agent = purerl.make_agent(cfg)
    columns = [0, 1], [0, 1], [-0.01, 0.5], [1, 2], [False, True], [False, False]
    rollout = purerl.Rollout(*(jnp.array(column)[:, None] for column in columns))
    state = jax.jit(agent.init)(KEY)
    updated, metrics = jax.jit(agent.update)(state, rollout, KEY)

    assert metrics["value_loss"] == pytest.approx(0.022298, abs=1e-6)
    assert metrics["policy_loss"] == pytest.approx(0.144935, abs=1e-6)
    # The reference averages the entropy over all four rows, and we over the two that act.
    assert metrics["entropy"] == pytest.approx(-(probs * np.log(probs))[:2].sum() / 2, abs=1e-6)
    assert metrics["loss"] + 0.001 * (metrics["entropy"] - 0.607224) == pytest.approx(
        0.036184, abs=1e-6
    )
    gradient = state.params["critic"]["table"] - updated.params["critic"]["table"]
    np.testing.assert_allclose(gradient, [-0.186, -0.1, 0, 0], atol=1e-6)


def test_worked_example_d():
    def value(weights):
        layer = {"kernel": weights[:, None], "bias": jnp.array([0.5])}
        head = MLP((), nn.elu, 1, spectral_norm=True)
        return head.apply({"params": {"Dense_0": layer}}, jnp.array([1.0, 2.0]))[0]

    weights = jnp.array([3.0, 4.0])
    assert (value(weights), value(10 * weights)) == pytest.approx((2.7, 2.7))
    np.testing.assert_allclose(jax.grad(value)(weights), [-0.064, 0.048], rtol=1e-5)


def test_the_presets_networks_are_the_references():
    params = jax.jit(purerl.make_agent(PRESET).init)(KEY).params
    sizes = {role: sum(x.size for x in jax.tree.leaves(tree)) for role, tree in params.items()}
    assert sizes == {"actor": 39_178, "critic": 28_993}
    for x in params["critic"]["Dense_0"].values():
        assert (-x.min(), x.max()) == pytest.approx((300**-0.5,) * 2, rel=0.1)


def test_the_example_from_steps_runs_and_its_first_row_has_a_gradient():
    params, rewards = jax.jit(a2c_from_steps.train, static_argnums=1)(KEY, 20)
    assert rewards.shape == (20,)

    @jax.jit
    def gradient(key):
        step = purerl.chain(a2c_from_steps.policy(params), envs := a2c_from_steps.envs)
        rollout = purerl.unroll(step, (None, envs.reset(key)), key, 9)[1]
        return jax.grad(lambda obs: a2c_from_steps.loss(params, rollout.replace(obs=obs)))(
            rollout.obs
        )

    assert np.abs(gradient(KEY)).reshape(9, -1).sum(1).all()
