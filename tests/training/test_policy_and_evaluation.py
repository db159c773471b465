import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from tests.probes import Aim, Constant, tiny

KEY = jax.random.key(0)


def untrained(cfg):
    return jax.jit(purerl.make_agent(cfg).init)(KEY)


class ShortOrLong(Constant):
    """Episodes of 2 or 20 steps, with equal chance."""

    def reset(self, key):
        return jnp.where(jax.random.bernoulli(key), 2, 20), self.observe(0)

    def step(self, key, left, action):
        return left - 1, purerl.TimeStep(self.observe(0), 1.0, left == 1, extras={"won": left == 1})


def test_evaluation_does_not_favour_short_episodes_and_vmaps():
    cfg = tiny(ShortOrLong(limit=None))
    state = untrained(cfg)
    played = jax.jit(jax.vmap(lambda key: purerl.evaluate(cfg, state, key, 2000)))(
        jax.random.split(KEY)
    )
    assert set(played.returns.ravel().tolist()) == {2, 20}
    np.testing.assert_allclose(played.returns.mean(1), 11, atol=0.6)
    np.testing.assert_array_equal(played.lengths, played.returns)
    np.testing.assert_array_equal(played.extras["won"], 1)


def test_evaluation_in_another_environment_ends_even_without_a_limit():
    cfg = tiny(Constant(limit=5))
    state = untrained(cfg)
    assert purerl.evaluate(cfg, state, KEY, 1, env=Constant(limit=None)).lengths == 100_000
    with pytest.raises(ValueError, match=r"env has .* use one like the state's"):
        purerl.evaluate(cfg, state, KEY, env=Aim())


def test_a_policy_is_greedy_without_a_key_and_builds_no_environment():
    cfg = tiny(Aim())
    state = untrained(cfg)
    policy = purerl.make_policy(cfg.replace(env="nowhere/none"), state)
    np.testing.assert_allclose(policy([0.0]), [2, -10])
    assert policy(np.zeros((3, 5, 1))).shape == (3, 5, 2)
    explored = policy(np.zeros((1000, 1)), KEY)
    np.testing.assert_array_equal([explored.min(0), explored.max(0)], [[0, -20], [4, 0]])
    assert purerl.evaluate(cfg, state, KEY).returns.std() == 0
    assert purerl.evaluate(cfg, state, KEY, greedy=False).returns.std() > 0.1


def test_a_policy_normalises_raw_observations():
    cfg = tiny(Aim())
    state = untrained(cfg)
    moments = state.normalizers["obs"].replace(mean=jnp.array([50.0]), variance=jnp.array([4.0]))
    shifted = state.replace(normalizers=state.normalizers | {"obs": moments})
    plain = purerl.make_policy(cfg, state)
    np.testing.assert_allclose(purerl.make_policy(cfg, shifted)([52.0]), plain([1.0]))
    assert np.abs(plain([52.0]) - plain([1.0])).max() > 1e-3


def test_wrong_states_and_observations_are_named():
    cfg = tiny(Aim())
    state = untrained(cfg)
    with pytest.raises(ValueError, match=r"obs has shape \(3,\); pass one .* of shape \(1,\)"):
        purerl.make_policy(cfg, state)(np.zeros(3))
    with pytest.raises(ValueError, match=r"holds runs of shape \(1,\). Take one"):
        purerl.make_policy(cfg, jax.tree.map(lambda x: x[None], state))
    with pytest.raises(TypeError, match=r"pass a TrainState: result\.state"):
        purerl.evaluate(cfg, purerl.TrainResult(state, {}), KEY)
    with pytest.raises(ValueError, match=r"normalizers\['obs'\].* must be absent"):
        purerl.make_policy(cfg.replace(normalize_obs=False), state)
