import jax
import jax.numpy as jnp
import numpy as np
import pytest

from purerl import Box
from purerl.networks.observations import network_input
from purerl.parts import Moments


@jax.jit
def feed(moments, batches):
    valid = jnp.ones(batches.shape[1], bool)
    return jax.lax.scan(lambda m, batch: (m.update(batch, valid), None), moments, batches)[0]


def far_from_zero(mean=1e4):
    return np.random.default_rng(0).normal(mean, 1, 200_000).astype(np.float32)


@pytest.mark.parametrize("batch_size", [1, 10, 2000, 200_000])
def test_they_match_float64_however_the_data_is_batched(batch_size):
    data = far_from_zero()
    moments = feed(Moments.empty(), data.reshape(-1, batch_size))
    assert moments.mean == pytest.approx(data.mean(dtype=np.float64), abs=0.05)
    assert moments.variance == pytest.approx(data.var(dtype=np.float64), rel=0.01)


def test_they_survive_a_count_of_ten_billion():
    moments = Moments(jnp.float32(1e4), jnp.float32(1), jnp.float32(1e10))
    moments = feed(moments, far_from_zero().reshape(100, -1))
    np.testing.assert_allclose(jax.tree.leaves(moments), [1e4, 1, 1e10], rtol=1e-3)


def test_a_constant_feature_gives_zero_and_stays_bounded_when_it_moves():
    moments = feed(Moments.empty(), np.full((3, 1000), 1234.567, np.float32))
    space = Box(-np.inf, np.inf, ())
    assert network_input(space, moments, 1234.567) == 0
    assert network_input(space, moments, 1235.0) == 10


def test_invalid_and_overflowing_rows_leave_no_mark():
    data = jnp.array([1.0, np.nan, 3.0])
    moments = Moments.empty().update(data, jnp.zeros(3, bool)).update(data, jnp.isfinite(data))
    assert jax.tree.leaves(moments) == [2, 1, 2]
    moments = moments.update(jnp.array([1e30, -1e30]), jnp.ones(2, bool))
    assert (moments.mean, moments.variance) == (2, 1)
