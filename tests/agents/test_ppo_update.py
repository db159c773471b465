"""One update, taken apart."""

from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import rlax

import purerl
from purerl.parts import MLP
from tests.probes import Aim, Constant, Matching, all_finite, start, tiny

KEY = jax.random.key(0)
CARTPOLE = "gymnax/CartPole-v1"


def test_a_whole_update_agrees_with_one_written_in_rlax():
    cfg = tiny(
        CARTPOLE,
        num_steps=32,
        num_epochs=3,
        num_minibatches=1,
        optimizer=optax.sgd,
        learning_rate=0.5,
        max_grad_norm=None,
        value_coef=0.01,
        entropy_coef=0.1,
        clip_ratio=0.02,
        normalize_value=False,
    )
    agent, state, rollout = start(cfg)
    updated, metrics = jax.jit(agent.update)(state, rollout, KEY)
    assert rollout.terminated.any()
    assert metrics["clip_fraction"] > 0.05

    def apply(params, role, obs):
        module = MLP((8,), jnp.tanh, 2 if role == "actor" else 1)
        return jax.vmap(partial(module.apply, {"params": params[role]}))(obs.reshape(-1, 4))

    values = apply(state.params, "critic", jnp.concatenate([rollout.obs, rollout.next_obs[-1:]]))
    gae = jax.vmap(rlax.truncated_generalized_advantage_estimation, (1, 1, None, 1), 1)
    advantage = gae(rollout.reward, 0.99 * ~rollout.terminated, 0.95, values.reshape(33, 4)).ravel()
    target, action = advantage + values[:-4, 0], rollout.action.ravel()
    old_logits = apply(state.params, "actor", rollout.obs)

    def loss(params):
        logits = apply(params, "actor", rollout.obs)
        ratio = rlax.categorical_importance_sampling_ratios(logits, old_logits, action)
        standardised = (advantage - advantage.mean()) / advantage.std()
        return (
            rlax.clipped_surrogate_pg_loss(ratio, standardised, 0.02)
            + 0.01 * 2 * rlax.l2_loss(apply(params, "critic", rollout.obs)[:, 0], target).mean()
            + 0.1 * rlax.entropy_loss(logits, jnp.ones(len(logits)))
        )

    params, losses, with_gradient = state.params, [], jax.jit(jax.value_and_grad(loss))
    for _ in range(3):
        value, grads = with_gradient(params)
        params = jax.tree.map(lambda x, grad: x - 0.5 * grad, params, grads)
        losses.append(value)
    chex.assert_trees_all_close(updated.params, params, atol=1e-5)
    assert metrics["loss"] == pytest.approx(float(np.mean(losses)), rel=1e-4)
    assert metrics["explained_variance"] == pytest.approx(
        float(1 - advantage.var() / target.var()), abs=1e-4
    )


def test_the_target_uses_the_final_observation():
    class Logged(purerl.PPOConfig):
        def loss(self, new, sample):
            return super().loss(new, sample)[0], {"target": sample.row["reward"] * sample.target}

    cfg = tiny(
        Constant(), Logged, gamma=0.9, hidden_sizes=(), normalize_obs=False, normalize_value=False
    )
    agent = purerl.make_agent(cfg)
    state = jax.jit(agent.init)(KEY)
    identity = {"Dense_0": {"kernel": jnp.ones((1, 1)), "bias": jnp.zeros(1)}}
    rollout = purerl.Rollout(
        obs=jnp.array([[[2.0]], [[100.0]]]),
        action=jnp.zeros((2, 1), int),
        reward=jnp.array([[1.0], [0.0]]),
        next_obs=jnp.array([[[5.0]], [[100.0]]]),
        terminated=jnp.zeros((2, 1), bool),
        truncated=jnp.array([[True], [False]]),
    )
    state = state.replace(params=state.params | {"critic": identity})
    assert 2 * jax.jit(agent.update)(state, rollout, KEY)[1]["target"] == pytest.approx(5.5)


def test_bad_numbers_are_contained_and_counted():
    cfg = tiny("gymnax/Pendulum-v1", normalize_reward=True, desired_kl=0.01, clip_value=0.2)
    agent, state, rollout = start(cfg)
    update = jax.jit(agent.update)
    for field, bad in [
        ("reward", np.nan),
        ("obs", np.nan),
        ("next_obs", np.inf),
        ("action", np.nan),
    ]:
        spoiled = rollout.replace(**{field: rollout[field].at[3, 1].set(bad)})
        updated, metrics = update(state, spoiled, KEY)
        assert all_finite((updated, metrics))
        assert (metrics["nonfinite_count"], metrics["skipped_update_count"]) == (1, 0)
        assert updated.normalizers["obs"].count == 63

        # Nothing else of that row reaches the parameters.
        other = spoiled.replace(reward=spoiled.reward.at[3, 1].add(1000))
        chex.assert_trees_all_equal(update(state, other, KEY)[0].params, updated.params)

    updated, metrics = update(state, rollout.replace(reward=rollout.reward * np.nan), KEY)
    assert metrics["nonfinite_count"] == 64
    assert all_finite(updated)
    assert np.isnan(metrics["loss"])
    chex.assert_trees_all_equal(updated.params, state.params)


def test_equal_advantages_in_minibatches_of_one_leave_the_actor_alone():
    agent, state, rollout = start(tiny(Constant(end=1, reward=0.3), num_minibatches=64))
    updated, metrics = jax.jit(agent.update)(state, rollout, KEY)
    assert all_finite((updated, metrics))
    chex.assert_trees_all_equal(updated.params["actor"], state.params["actor"])


def test_the_first_minibatch_has_ratio_one_also_for_clipped_actions():
    agent, state, rollout = start(tiny(Aim(), num_epochs=1, num_minibatches=1))
    assert (np.abs(rollout["raw_action"]) > 1).any()
    assert len(set(rollout["raw_action"].ravel().tolist())) == 128
    metrics = jax.jit(agent.update)(state, rollout, KEY)[1]
    assert metrics["approx_kl"] < 1e-6
    assert metrics["clip_fraction"] == 0


def test_the_rate_adapts_towards_the_desired_kl():
    def rates(desired_kl):
        cfg = tiny(CARTPOLE, total_timesteps=64 * 14, learning_rate=0.01, desired_kl=desired_kl)
        return purerl.make_train(cfg)(KEY).metrics["learning_rate"]

    np.testing.assert_allclose(
        rates(100.0), np.minimum(0.01 * 1.5 ** np.arange(14), 0.1), rtol=1e-5
    )
    np.testing.assert_allclose(rates(1e-12)[:5], 0.01 / 1.5 ** np.arange(5), rtol=1e-5)


def test_a_schedule_reaches_any_leaf_and_spans_three_billion_steps():
    class Logged(purerl.PPOConfig):
        bonus: float = 8.0

        def loss(self, new, sample):
            return super().loss(new, sample)[0], {"bonus": self.bonus}

    schedules = {"learning_rate": purerl.LinearSchedule(), "bonus": jnp.square}
    cfg = tiny(Constant(), Logged, total_timesteps=3.2e9, learning_rate=1e-3, schedules=schedules)
    agent, state, rollout = start(cfg)
    state = state.replace(iteration=jnp.int32(cfg.num_iterations * 3 // 4))
    updated, metrics = jax.jit(agent.update)(state, rollout, KEY)
    assert metrics["learning_rate"] == pytest.approx(2.5e-4)
    assert metrics["bonus"] == pytest.approx(4.5)
    assert updated.iteration == state.iteration + 1


def test_forbidden_actions_keep_their_logits_in_the_old_policy():
    class Masked(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jnp.where(jnp.arange(3) == 1, -jnp.inf, nn.Dense(3)(x))

    cfg = tiny(Matching(), networks={"actor": Masked()}, num_epochs=1, num_minibatches=1)
    agent, state, rollout = start(cfg)
    updated, metrics = jax.jit(agent.update)(state, rollout, KEY)
    assert set(rollout.action.ravel().tolist()) == {0, 2}
    assert all_finite((updated, metrics))
    assert metrics["approx_kl"] < 1e-6
