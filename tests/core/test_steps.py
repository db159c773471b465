import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from purerl import chain, replay, unroll

KEY = jax.random.key(0)


def clock(time, row, key):
    return time + 1, {"obs": time, "noise": jax.random.normal(key)}


def policy(weight):
    return lambda carry, row, key: (
        carry,
        {"mean": weight * row["obs"], "action": jax.random.normal(key)},
    )


def score(carry, row, key):
    return carry, {"error": row["action"] - row["mean"]}


def test_each_step_sees_earlier_fields_and_has_its_own_key():
    carry, rollout = unroll(chain(clock, policy(2.0), score), (0.0, None, None), KEY, 5)
    assert carry == (5, None, None)
    np.testing.assert_allclose(rollout["error"], rollout.action - 2 * np.arange(5), rtol=1e-6)
    assert len({*rollout.action.tolist(), *rollout["noise"].tolist()}) == 10


def test_two_unrolls_equal_one_given_the_same_keys():
    step, keys = chain(clock, policy(2.0)), jax.random.split(KEY, 5)
    carry, head = unroll(step, (0.0, None), keys[:2], 2)
    _, tail = unroll(step, carry, keys[2:], 3)
    joined = jax.tree.map(lambda *parts: jnp.concatenate(parts), head, tail)
    chex.assert_trees_all_equal(joined, unroll(step, (0.0, None), keys, 5)[1])


def test_replay_keeps_actions_refreshes_the_rest_and_has_gradients():
    _, rollout = unroll(chain(clock, policy(2.0), score), (0.0, None, None), KEY, 5)

    def again(weight):
        return replay(chain(policy(weight), score), (None, None), rollout)[1]

    chex.assert_trees_all_close(again(2.0), rollout)
    np.testing.assert_allclose(again(3.0)["error"], rollout.action - 3 * np.arange(5), rtol=1e-6)
    assert jax.grad(lambda weight: again(weight)["error"].sum())(2.0) == -10


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="Two steps write the field 'noise'"):
        unroll(chain(clock, clock), (0.0, 0.0), KEY, 2)
    with pytest.raises(KeyError, match=r"'action'\nThe row holds \['noise', 'obs'\]"):
        unroll(chain(clock, score), (0.0, None), KEY, 2)
    with pytest.raises(ValueError, match="needs a tuple of as many carries"):
        unroll(chain(clock, score), 0.0, KEY, 2)
    with pytest.raises(KeyError, match="Did you mean 'noise'"):
        unroll(clock, 0.0, KEY, 2)[1]["nois"]
