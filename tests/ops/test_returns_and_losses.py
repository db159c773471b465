import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax

from purerl.ops.objectives import running_returns
from purerl.parts import approximate_kl, clipped_surrogate, generalized_advantages, value_error


def gae(reward, value, next_value, terminated, truncated, gamma=0.9, gae_lambda=1.0):
    numbers = (jnp.array(x, jnp.float32) for x in (reward, value, next_value))
    flags = (jnp.array(x, bool) for x in (terminated, truncated))
    return generalized_advantages(*numbers, *flags, gamma, gae_lambda)


def test_a_time_limit_bootstraps_from_the_final_observation():
    advantage = gae([1, 0], [2, 100], [5, 0], [0, 0], [1, 0])
    assert advantage[0] + 2 == pytest.approx(5.5)


def test_termination_wins_over_truncation():
    assert gae([1], [0], [5], [1], [1]) == 1


def test_truncation_cuts_the_trace():
    advantage = gae([1, 1, 100], [0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 1, 0])
    np.testing.assert_allclose(advantage, [1.9, 1, 100])


def test_advantages_agree_with_rlax_episode_by_episode():
    rng = np.random.default_rng(0)
    pieces, expected = [], []
    for length, ending in [(7, "terminated"), (1, "truncated"), (9, "truncated"), (5, None)]:
        reward, values = rng.normal(size=length), rng.normal(size=length + 1)
        last = np.arange(length) == length - 1
        terminated, truncated = last & (ending == "terminated"), last & (ending == "truncated")
        pieces.append((reward, values[:-1], values[1:], terminated, truncated))
        expected.append(
            rlax.truncated_generalized_advantage_estimation(reward, 0.9 * ~terminated, 0.8, values)
        )
    advantage = gae(*map(np.concatenate, zip(*pieces, strict=True)), gae_lambda=0.8)
    np.testing.assert_allclose(advantage, np.concatenate(expected), atol=1e-5)


def test_a_reward_with_a_stray_axis_does_not_broadcast():
    with pytest.raises(AssertionError):
        gae([[1], [1]], [0, 0], [0, 0], [0, 0], [0, 0])


def test_running_returns_carry_over_and_restart():
    carry, sums = running_returns(jnp.float32(2), jnp.ones(3), jnp.array([False, True, False]), 0.5)
    np.testing.assert_allclose([*sums, carry], [3, 2.5, 1, 0.5])


def test_the_surrogate_and_its_gradient_agree_with_rlax():
    rng = np.random.default_rng(0)
    ratio, advantage = jnp.append(rng.uniform(0.5, 1.5, 99), 1.0), jnp.array(rng.normal(size=100))
    ours = jax.value_and_grad(lambda r: clipped_surrogate(r, advantage, 0.2).mean())(ratio)
    theirs = jax.value_and_grad(rlax.clipped_surrogate_pg_loss)(ratio, advantage, 0.2)
    np.testing.assert_allclose(np.append(*ours), np.append(*theirs), atol=1e-6)


@pytest.mark.parametrize(
    ("value", "clip", "error", "gradient"),
    [(1.0, None, 1, -2), (0.25, 0.5, 3.0625, -3.5), (1.0, 0.5, 2.25, 0), (-1.0, 0.5, 9, -6)],
)
def test_value_clipping_stops_only_moves_towards_the_target(value, clip, error, gradient):
    assert jax.value_and_grad(value_error)(value, 0.0, 2.0, clip) == (error, gradient)


def test_the_kl_estimate_is_unbiased():
    old, new = jnp.array([0.0, 1.0, -1.0]), jnp.array([0.5, 0.0, 0.0])
    estimates = approximate_kl(jax.nn.log_softmax(new) - jax.nn.log_softmax(old))
    expected = rlax.categorical_kl_divergence(old, new)
    assert jax.nn.softmax(old) @ estimates == pytest.approx(float(expected), rel=1e-5)
