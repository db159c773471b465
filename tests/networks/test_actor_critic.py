import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import purerl
from tests.probes import Aim, Constant, lane, tiny


class Squashed(nn.Module):
    @nn.compact
    def __call__(self, x):
        log_deviation = self.param("log_deviation", nn.initializers.constant(-0.5), (2,))
        normal = distrax.MultivariateNormalDiag(nn.Dense(2)(x), jnp.exp(log_deviation))
        return distrax.Transformed(normal, distrax.Block(distrax.Tanh(), 1))


def orthogonal(size):
    return nn.Dense(size, kernel_init=nn.initializers.orthogonal())


def test_users_networks_and_optimisers_learn_under_vmap():
    cfg = tiny(
        Aim(),
        total_timesteps=64 * 300,
        networks={"encoder": orthogonal(16), "actor": Squashed(), "critic": orthogonal(1)},
        optimizer={"encoder": optax.sgd, "actor": optax.adamw, "critic": optax.rmsprop},
        learning_rate={"encoder": 0.0, "actor": 0.01, "critic": 0.01},
    )
    result = jax.jit(jax.vmap(purerl.make_train(cfg)))(jax.random.split(jax.random.key(0), 2))
    state = lane(result.state, 1)
    np.testing.assert_allclose(purerl.make_policy(cfg, state)(np.zeros(1)), [3, -15], rtol=0.1)
    assert not state.params["encoder"]["bias"].any()
    features = orthogonal(16).apply({"params": state.params["encoder"]}, np.zeros(1))
    assert Squashed().apply({"params": state.params["actor"]}, features).event_shape == (2,)


class WithBatchNorm(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(nn.BatchNorm(use_running_average=True)(x))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"networks": {"actor": nn.Dense(3)}}, r"'actor'\] returns .* \(3,\).* return 2 logits"),
        ({"networks": {"actor": Squashed()}}, r"returns a Transformed over shape \(2,\)"),
        ({"networks": {"critic": nn.Dense(2)}}, r"'critic'\] returns .* return one number"),
        ({"networks": {"actor": WithBatchNorm()}}, "keeps 'batch_stats' .* argument `train`"),
        ({"networks": {"critc": nn.Dense(1)}}, "unknown role 'critc'. Did you mean 'critic'"),
        ({"learning_rate": {"actor": 0.1}}, "learning_rate lacks the role 'critic'"),
        ({"optimizer": {"policy": optax.sgd}}, "optimizer has the unknown role 'policy'"),
        ({"optimizer": lambda rate: None}, "optimizer returned None"),
        ({"gamma": np.array([0.9, 0.99])}, r"gamma has shape \(2,\); give one number"),
    ],
)
def test_a_misfit_is_named_before_compiling(fields, message, compilations):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(tiny(Constant(), **fields))
    assert not compilations


def test_a_distribution_without_an_entropy_is_refused():
    class Mixture(nn.Module):
        def __call__(self, x):
            parts = distrax.MultivariateNormalDiag(jnp.zeros((3, 2)), jnp.ones((3, 2)))
            return distrax.MixtureSameFamily(distrax.Categorical(jnp.zeros(3)), parts)

    with pytest.raises(ValueError, match="has an entropy and a mode"):
        purerl.make_train(tiny(Aim(), networks={"actor": Mixture()}))
