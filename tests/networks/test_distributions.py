import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from purerl.networks.distributions import FromDistrax
from purerl.parts import Categorical, Gaussian

KEYS = jax.random.split(jax.random.key(0), 20_000)
VECTOR, LOG_DEVIATION = jnp.array([0.5, -1.0, 0.0]), jnp.array([0.0, -1.0, 0.5])
NORMAL = distrax.MultivariateNormalDiag(VECTOR, jnp.exp(LOG_DEVIATION))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Categorical(VECTOR), distrax.Categorical(VECTOR)),
        (Gaussian(VECTOR, LOG_DEVIATION), NORMAL),
        (FromDistrax(NORMAL), NORMAL),
        (FromDistrax(distrax.Normal(VECTOR, jnp.exp(LOG_DEVIATION))), NORMAL),
    ],
)
def test_they_agree_with_distrax(ours, theirs):
    draws = jax.vmap(ours.sample)(KEYS)
    np.testing.assert_allclose(jax.vmap(ours.log_prob)(draws), theirs.log_prob(draws), atol=1e-5)
    np.testing.assert_allclose(ours.entropy(draws[0]), theirs.entropy(), rtol=1e-6)
    np.testing.assert_allclose(-theirs.log_prob(draws).mean(), theirs.entropy(), rtol=0.02)
    np.testing.assert_array_equal(ours.mode(), theirs.mode())


def test_a_forbidden_action_is_never_drawn_and_harms_no_gradient():
    def masked(logits):
        return Categorical(jnp.where(jnp.array([True, False, True]), logits, -jnp.inf))

    logits = jnp.array([1.0, 9.0, 1.0])
    assert masked(logits).entropy(0) == pytest.approx(np.log(2))
    assert np.isfinite(
        jax.grad(lambda x: masked(x).entropy(0) + masked(x).log_prob(0))(logits)
    ).all()
    assert set(jax.vmap(masked(logits).sample)(KEYS).tolist()) == {0, 2}


def test_a_squashed_gaussian_survives_saturation():
    def squashed(mean):
        return FromDistrax(distrax.Transformed(distrax.Normal(mean, 1.0), distrax.Tanh()))

    draw = jnp.float32(20)
    log_prob, gradient = jax.value_and_grad(lambda mean: squashed(mean).log_prob(draw))(20.0)
    assert log_prob == pytest.approx(37.695, abs=1e-3)
    assert np.isfinite(gradient)
    assert squashed(20.0).squash(draw) <= 1


def test_a_squashed_entropy_has_the_reparameterised_gradient():
    def squashed(mean, deviation):
        return distrax.Transformed(distrax.Normal(mean, deviation), distrax.Tanh())

    def ours(*parameters):
        policy = FromDistrax(squashed(*parameters))
        return jax.vmap(policy.entropy)(jax.lax.stop_gradient(jax.vmap(policy.sample)(KEYS))).mean()

    def theirs(*parameters):
        return -jax.vmap(lambda k: squashed(*parameters).sample_and_log_prob(seed=k)[1])(
            KEYS
        ).mean()

    gradients = (jax.grad(entropy, (0, 1))(2.0, 2.5) for entropy in (ours, theirs))
    np.testing.assert_allclose(*gradients, atol=0.02)
