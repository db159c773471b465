import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.parts import Categorical, Gaussian, Squashed
from tests.probes import Aim, slow, start, tiny

KEY = jax.random.key(0)


def test_divergences_equal_distraxs():
    a, b, c, d = jax.random.normal(KEY, (4, 3))
    wanted = distrax.Normal(a, jnp.exp(b)).kl_divergence(distrax.Normal(c, jnp.exp(d))).sum()
    assert Squashed(Gaussian(a, b)).divergence(Squashed(Gaussian(c, d))) == pytest.approx(
        float(wanted)
    )
    a, b = a.at[0].set(-jnp.inf), b.at[0].set(-jnp.inf)
    wanted = distrax.Categorical(a[1:]).kl_divergence(distrax.Categorical(b[1:]))
    assert Categorical(a).divergence(Categorical(b)) == pytest.approx(float(wanted), rel=1e-5)


def test_the_rate_changes_at_each_minibatch_but_the_first_and_keeps_its_bounds():
    cfg = tiny(Aim(), adapt_rate_by="minibatch", desired_kl=1.0)
    _, state, rollout = start(cfg)

    def last_rate(rate, desired_kl):
        agent = purerl.make_agent(cfg.replace(learning_rate=rate, desired_kl=desired_kl))
        after, metrics = agent.update(state, rollout, KEY)
        return metrics["learning_rate"], rate * after.extras["rate_factor"]

    rates = jax.jit(jax.vmap(last_rate))(jnp.array([1e-3, 1e-3, 8e-3]), jnp.array([1, 1e-9, 1]))
    np.testing.assert_allclose(rates, [[1e-3 * 1.5**3, 1e-3 / 1.5**3, 1e-2]] * 2, rtol=1e-5)


@pytest.mark.parametrize(
    "fields",
    [{"deviation_form": "state", "squash_actions": True}, slow({"deviation_form": "plain"})],
)
def test_each_form_of_deviation_starts_as_asked_and_learns(fields):
    sizes = {"num_envs": 16, "total_timesteps": 256 * 40, "learning_rate": 0.01}
    cfg = tiny(Aim(), initial_deviation=0.4, **sizes, **fields)
    assert start(cfg)[2]["raw_action"].std() == pytest.approx(0.4, abs=0.04)
    action = purerl.make_policy(cfg, purerl.make_train(cfg)(KEY).state)(np.zeros(1))
    assert action.tolist() == pytest.approx([3, -15], rel=0.04)


@pytest.mark.parametrize("form", [slow("log"), "state"])
def test_the_first_deviation_can_be_vmapped_and_a_warm_start_keeps_it(form):
    cfg = tiny(Aim(), deviation_form=form)

    def spread(deviation):
        state = purerl.make_agent(cfg.replace(initial_deviation=deviation)).init(KEY)
        policy = purerl.make_policy(cfg, purerl.make_train(cfg).init(KEY, state).state)
        return policy(jnp.zeros((2000, 1)), KEY)[:, 0].std() / 2

    found = jax.jit(jax.vmap(spread))(jnp.array([0.05, 0.2]))
    np.testing.assert_allclose(found, [0.05, 0.2], rtol=0.07)
