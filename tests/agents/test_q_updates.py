"""One update of each agent against rlax on the same batch, and DDPG's worked examples."""

from functools import partial

import chex
import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import rlax

import purerl
from purerl import DDPGConfig, DQNConfig, PQNConfig, SACConfig, TD3Config
from purerl.parts import Priorities, Replay, polyak
from tests.probes import Aim, Constant, all_finite, lane, start, tiny

KEY = jax.random.key(0)
RATE, TAU = 0.1, 0.25
PLAIN = {"optimizer": optax.sgd, "learning_rate": RATE, "normalize_obs": False, "gamma": 0.9}
WHOLE_REPLAY = {"buffer_size": 64, "batch_size": 64, "learning_starts": 0, "tau": TAU, "n_step": 1}


class Net(nn.Module):
    size: int
    squashed: bool = False

    @nn.compact
    def __call__(self, *inputs):
        y = nn.Dense(self.size)(nn.tanh(nn.Dense(8)(jnp.concatenate(inputs, -1))))
        return nn.tanh(y) if self.squashed else y


class Drifting(Aim):
    """Random observations, and episodes that end in both ways."""

    observation_space = purerl.Box(-1.0, 1.0, (3,))

    def reset(self, key):
        return 0, jax.random.uniform(key, (3,), minval=-1)

    def step(self, key, time, action):
        obs = self.reset(key)[1]
        return time, purerl.TimeStep(obs, obs[0] + action.sum() / 10, obs[1] > 0.7)


class DiscreteDrifting(Drifting):
    action_space = purerl.Discrete(3)


@pytest.fixture(autouse=True)
def batches_in_order(monkeypatch):
    monkeypatch.setattr(Replay, "draw", lambda self, key, count, iteration: jnp.arange(count))


def one_update(cfg):
    """Parameters before and after, the metrics, and the batch as rlax takes it."""
    agent, state, rollout = start(cfg)
    assert rollout.terminated.any()
    assert rollout.truncated.any()
    target = jax.tree.map(lambda x: 0.1 - 0.7 * x, state.params["target"])
    state = state.replace(params=state.params | {"target": target})
    updated, metrics = jax.jit(agent.update)(state, rollout, KEY)
    rows = jax.tree.map(lambda x: x.reshape(64, *x.shape[2:]), rollout)
    if isinstance(state.spec.action_space, purerl.Box):
        rows = rows.replace(action=(rows.action - np.array([2, -10])) / np.array([2, 10]))
    return state.params, updated.params, metrics, rows, 0.9 * ~rows.terminated


def apply(module, params, *inputs):
    return module.apply({"params": params}, *inputs)


def descended(loss, params):
    value, grads = jax.jit(jax.value_and_grad(loss))(params)
    return value, jax.tree.map(lambda x, grad: x - RATE * grad, params, grads)


def assert_close(actual, expected):
    chex.assert_trees_all_close(actual, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("double", [True, False])
def test_dqn(double):
    fields = {"networks": {"critic": Net(3)}, "double": double, "max_grad_norm": None}
    cfg = tiny(DiscreteDrifting(), DQNConfig, **fields | PLAIN | WHOLE_REPLAY)
    before, after, metrics, rows, discount = one_update(cfg)
    q = partial(apply, Net(3))

    def loss(critic):
        known = q(critic, rows.obs), rows.action, rows.reward, discount
        target = q(before["target"]["critic"], rows.next_obs)
        if not double:
            return jnp.square(jax.vmap(rlax.q_learning)(*known, target)).mean()
        return jnp.square(
            jax.vmap(rlax.double_q_learning)(*known, target, q(critic, rows.next_obs))
        ).mean()

    value, critic = descended(loss, before["critic"])
    target = optax.incremental_update(critic, before["target"]["critic"], TAU)
    assert_close(after, {"critic": critic, "target": {"critic": target}})
    assert_close(metrics["value_loss"], value)


def test_importance_weights_scale_the_loss_and_errors_become_priorities():
    fields = {"networks": {"critic": Net(3)}, "prioritized": True, "importance_exponent": 5.0}
    cfg = tiny(DiscreteDrifting(), DQNConfig, double=False, **fields | PLAIN | WHOLE_REPLAY)
    agent, state, rollout = start(cfg)
    rollout = rollout.replace(reward=rollout.reward.at[0, 0].set(1e25))
    uneven = jnp.linspace(0.5, 1, 63)

    def draw(self, key, count, exponent):
        return jnp.arange(count).at[0].set(1), jnp.append(0, uneven**exponent)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Priorities, "draw", draw)
        metrics = jax.jit(partial(agent.update))(state, rollout, KEY)[1]
        patch.setattr(Priorities, "draw", lambda _, key, count, x: (jnp.arange(count), 1.0))
        priorities = jax.jit(partial(agent.update))(state, rollout, KEY)[0].extras["priorities"]

    rows = jax.tree.map(lambda x: x.reshape(64, *x.shape[2:])[1:], rollout)
    q = partial(apply, Net(3), state.params["critic"])
    known = q(rows.obs), rows.action, rows.reward, 0.9 * ~rows.terminated, q(rows.next_obs)
    errors = jax.vmap(rlax.q_learning)(*known)
    assert_close(metrics["value_loss"], (uneven * errors**2).mean())  # Beta is capped at 1.
    assert_close(priorities.levels[0].ravel()[1:], (jnp.abs(errors) + 1e-6) ** 0.6)
    assert priorities.highest < 10  # The row whose loss overflows has not taken over.


def test_pqn():
    fields = {"networks": {"critic": Net(3)}, "num_epochs": 1, "num_minibatches": 1}
    cfg = tiny(DiscreteDrifting(), PQNConfig, q_lambda=0.7, max_grad_norm=None, **fields | PLAIN)
    agent, state, rows = start(cfg)
    updated, metrics = jax.jit(agent.update)(state, rows, KEY)
    q = partial(apply, Net(3))

    def loss(critic):
        known = q(critic, rows.obs), rows.action, rows.reward, 0.9 * ~rows.terminated
        errors = jax.vmap(rlax.q_lambda, 1)(*known, q(critic, rows.next_obs), 0.7 * ~rows.truncated)
        return jnp.square(errors).mean()

    assert_close(
        (metrics["value_loss"], updated.params["critic"]), descended(loss, state.params["critic"])
    )


def q_values(critics, obs, action):
    return jax.vmap(lambda critic: apply(Net(1), critic, obs, action)[:, 0])(critics)


def fitted_critics(critics, rows, discount, next_value):
    def loss(critics):
        errors = jax.vmap(jax.vmap(rlax.td_learning), (0, None, None, None))(
            q_values(critics, rows.obs, rows.action), rows.reward, discount, next_value
        )
        return jnp.square(errors).mean(1).sum()

    return descended(loss, critics)


@pytest.mark.parametrize("algorithm", [DDPGConfig, TD3Config])
def test_ddpg_and_td3(algorithm, monkeypatch):
    fields = {"networks": {"actor": Net(2, True), "critic": Net(1)}}
    noise = np.zeros(2)
    if algorithm is TD3Config:
        fields |= {"policy_delay": 1, "target_noise": 0.5, "target_noise_clip": 0.8}
        monkeypatch.setattr(jax.random, "normal", lambda *_: jnp.array([-0.4, 3.0]))
        noise = np.array([-0.2, 0.8])
    before, after, metrics, rows, discount = one_update(
        tiny(Drifting(), algorithm, **fields | PLAIN | WHOLE_REPLAY)
    )
    if algorithm is DDPGConfig:
        for tree in (before, before["target"], after, after["target"]):
            tree["critic"] = lane(tree["critic"], None)
    act, target = partial(apply, Net(2, True)), before["target"]

    next_action = jnp.clip(act(target["actor"], rows.next_obs) + noise, -1, 1)
    next_value = q_values(target["critic"], rows.next_obs, next_action).min(0)
    value_loss, critics = fitted_critics(before["critic"], rows, discount, next_value)

    def actor_loss(actor):
        action = act(actor, rows.obs)
        slope = jax.grad(lambda action: q_values(critics, rows.obs, action)[0].sum())(action)
        return jax.vmap(rlax.dpg_loss)(action, slope).sum(1).mean()

    online = {"critic": critics, "actor": descended(actor_loss, before["actor"])[1]}
    assert_close(after, online | {"target": optax.incremental_update(online, target, TAU)})
    assert_close(metrics["value_loss"], value_loss)
    policy_loss = -q_values(critics, rows.obs, act(before["actor"], rows.obs))[0].mean()
    assert_close(metrics["policy_loss"], policy_loss)


def test_sac(monkeypatch):
    noise = jnp.array([-0.4, 0.9])
    monkeypatch.setattr(jax.random, "normal", lambda *_: noise)
    fields = {"networks": {"actor": Net(4), "critic": Net(1)}, "initial_temperature": 0.3}
    before, after, metrics, rows, discount = one_update(
        tiny(Drifting(), SACConfig, **fields | PLAIN | WHOLE_REPLAY)
    )

    def draw(actor, obs):
        mean, log_deviation = jnp.split(apply(Net(4), actor, obs), 2, axis=1)
        normal = distrax.MultivariateNormalDiag(mean, jnp.exp(log_deviation))
        action = jnp.tanh(mean + normal.stddev() * noise)
        return action, distrax.Transformed(normal, distrax.Block(distrax.Tanh(), 1)).log_prob(
            action
        )

    action, log_prob = draw(before["actor"], rows.next_obs)
    soft_value = q_values(before["target"]["critic"], rows.next_obs, action).min(0) - 0.3 * log_prob
    value_loss, critics = fitted_critics(before["critic"], rows, discount, soft_value)

    def actor_loss(actor):
        action, log_prob = draw(actor, rows.obs)
        return (0.3 * log_prob - q_values(critics, rows.obs, action).min(0)).mean()

    policy_loss, actor = descended(actor_loss, before["actor"])
    entropy = -draw(before["actor"], rows.obs)[1].mean()
    target = optax.incremental_update(critics, before["target"]["critic"], TAU)
    expected = {"critic": critics, "actor": actor, "target": {"critic": target}}
    expected["temperature"] = {"log": np.log(0.3) - RATE * (entropy + 2)}
    assert_close(after, expected)
    logged = [metrics[name] for name in ("value_loss", "policy_loss", "entropy")]
    assert_close(logged, [value_loss, policy_loss, entropy])


def test_the_worked_example_of_the_critic():
    class Echo(nn.Module):
        def __call__(self, obs, action):
            return obs

    fields = {"num_envs": 3, "num_steps": 1, "batch_size": 3, "learning_starts": 0, "n_step": 1}
    cfg = tiny(Aim(), DDPGConfig, networks={"critic": Echo()}, normalize_obs=False, **fields)
    agent = purerl.make_agent(cfg)
    rollout = purerl.Rollout(
        obs=jnp.array([[[10.0], [5.0], [0.0]]]),
        action=jnp.zeros((1, 3, 2)),
        reward=jnp.array([[1.0, 1.0, -2.0]]),
        next_obs=jnp.array([[[10.0], [4.0], [7.0]]]),
        terminated=jnp.array([[False, False, True]]),
        truncated=jnp.array([[False, True, False]]),
    )
    metrics = jax.jit(lambda key: agent.update(agent.init(key), rollout, key))(KEY)[1]
    assert metrics["value_loss"] == pytest.approx(1.60387, abs=1e-4)
    assert metrics["q_target"] == pytest.approx(np.mean([10.9, 4.96, -2]), abs=1e-4)


def test_the_worked_example_of_polyak_averaging():
    targets = [jnp.zeros(())]
    for _ in range(100):
        targets.append(polyak(targets[-1], 1.0, 0.005))
    assert (targets[1], targets[100]) == pytest.approx((0.005, 0.39423), abs=1e-4)


def test_td3_delays_its_actor_and_its_targets_across_iterations():
    cfg = tiny(Drifting(), TD3Config, policy_delay=3, gradient_steps=2, learning_starts=0)
    agent, state, rollout = start(cfg)
    update, counts = jax.jit(agent.update), []
    for _ in range(4):
        updated, metrics = update(state, rollout, KEY)
        counts.append(metrics["policy_update_count"])
        for role in ("actor", "target"):
            same = jax.tree.map(np.array_equal, state.params[role], updated.params[role])
            assert jax.tree.all(same) == (counts[-1] == 0)
        state = updated
    assert counts == [0, 1, 1, 0]


@pytest.mark.parametrize(
    "cfg",
    [
        tiny(Drifting(), SACConfig, **WHOLE_REPLAY | {"n_step": 3}),
        tiny(DiscreteDrifting(), DQNConfig, prioritized=True, max_grad_norm=1.0, **WHOLE_REPLAY),
        tiny(DiscreteDrifting(), PQNConfig),
    ],
    ids=["sac", "dqn", "pqn"],
)
def test_bad_numbers_are_contained_and_counted(cfg):
    agent, state, rollout = start(cfg)
    update = jax.jit(agent.update)
    for field, bad in [("reward", np.nan), ("obs", np.nan), ("next_obs", np.inf)]:
        spoiled = rollout.replace(**{field: rollout[field].at[3, 1].set(bad)})
        updated, metrics = update(state, spoiled, KEY)
        assert all_finite((updated, metrics))
        assert (metrics["nonfinite_count"], metrics["skipped_update_count"]) == (1, 0)
        other = spoiled.replace(reward=spoiled.reward.at[3, 1].add(1000))
        chex.assert_trees_all_equal(update(state, other, KEY)[0].params, updated.params)

    # Finite, but its square is not.
    updated, metrics = update(state, rollout.replace(reward=rollout.reward + 1e30), KEY)
    assert all_finite(updated)
    assert np.isnan(metrics["value_loss"])
    assert metrics["skipped_update_count"] >= 1
    chex.assert_trees_all_equal(updated.params["critic"], state.params["critic"])


def test_a_rollout_of_another_shape_is_refused():
    agent, state, rollout = start(tiny(Constant(), DQNConfig))
    with pytest.raises(ValueError, match=r"shape \(8, 4\), and the replay takes \(16, 4\)"):
        agent.update(state, jax.tree.map(lambda x: x[:8], rollout), KEY)
