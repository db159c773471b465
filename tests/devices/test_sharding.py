import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec as P

import purerl
from examples.ensemble_sac import EnsembleSAC
from purerl.learning import learner
from purerl.ops.shards import SHARDS
from purerl.training.parallel.devices import mesh_for_one_run, share_of
from tests.modules import KINDS, Linen
from tests.probes import Constant, all_finite, lane, start, tiny
from tests.test_package import python_blocks

KEY = jax.random.key(0)
CARTPOLE, PENDULUM = "gymnax/CartPole-v1", "gymnax/Pendulum-v1"
SHOWN = {"obs": np.linspace(-1, 1, 60).reshape(20, 3), "action": np.zeros((20, 1))}
IMITATION = {"demonstrations": SHOWN, "discriminator_batch_size": 16, "discriminator_steps": 2}


def assert_the_same_in_every_shard(state):
    for leaf in jax.tree.leaves((state.params, state.opt_state, state.normalizers)):
        first, second = (np.asarray(shard.data) for shard in leaf.addressable_shards)
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("num_minibatches", "networks"),
    [(1, {}), (4, {}), (2, {"actor": Linen(1), "critic": KINDS["nnx"](3, 1)})],
)
def test_a_sharded_update_equals_the_whole_one(num_minibatches, networks, monkeypatch):
    def in_order(key, count, size):  # Rows are time-major, so both take the same minibatches.
        return jnp.tile(jnp.arange(size), (count, 1))

    monkeypatch.setattr(learner, "permutations", in_order)
    # Adam would hide a gradient that is doubled.
    cfg = tiny(PENDULUM, num_minibatches=num_minibatches, optimizer=optax.sgd, learning_rate=0.1)
    cfg = cfg.replace(max_grad_norm=None, desired_kl=0.01, networks=networks)
    agent, state, rollout = start(cfg)
    rollout = rollout.replace(reward=rollout.reward.at[:5, 0].set(jnp.nan))  # In one shard only.
    whole, whole_metrics = jax.jit(agent.update)(state, rollout, KEY)

    sharded = jax.shard_map(
        purerl.make_agent(share_of(cfg.replace(num_devices=2))).update,
        mesh=mesh_for_one_run(cfg.replace(num_devices=2)),
        in_specs=(P(), P(None, SHARDS), P()),
        out_specs=P(),
        check_vma=False,
    )
    updated, metrics = jax.jit(sharded)(state, rollout, KEY)
    chex.assert_trees_all_close(updated, whole, atol=1e-5, rtol=1e-5)
    assert_the_same_in_every_shard(updated)
    for name in ("loss", "approx_kl", "grad_norm", "explained_variance"):
        np.testing.assert_allclose(metrics[name], whole_metrics[name], atol=1e-5, rtol=1e-5)
    moved = jax.tree.map(lambda x, y: abs(x - y).max(), updated.params, state.params)
    assert max(jax.tree.leaves(moved)) > 1e-2


@pytest.mark.parametrize(
    "cfg",
    [
        tiny(CARTPOLE, recurrent="gru", memory_size=4, normalize_reward=True, eval_episodes=2),
        tiny("purerl/Factory", purerl.A2CConfig),
        tiny(CARTPOLE, purerl.PQNConfig),
        tiny(CARTPOLE, purerl.DQNConfig, prioritized=True),
        tiny(PENDULUM, purerl.DDPGConfig),
        tiny(PENDULUM, purerl.TD3Config, max_grad_norm=1.0),
        tiny(PENDULUM, purerl.SACConfig, networks={"critic": Linen(1, 0.1)}, num_critics=3),
        tiny(PENDULUM, purerl.TQCConfig),
        tiny(PENDULUM, purerl.CrossQConfig),
        tiny(PENDULUM, purerl.FastTD3Config, gradient_steps=1),
        tiny(PENDULUM, purerl.FlashSACConfig),
        tiny(PENDULUM, EnsembleSAC, gradient_steps=1, reset_every=3),
        tiny(PENDULUM, purerl.GAILConfig, **IMITATION),
        tiny(PENDULUM, purerl.AMPConfig, **IMITATION, buffer_size=128),
        purerl.BCConfig(env=PENDULUM, demonstrations=SHOWN, total_timesteps=256, num_steps=8),
    ],
    ids=lambda cfg: type(cfg).__name__,
)
def test_every_algorithm_keeps_one_set_of_parameters(cfg):
    state, metrics = jax.jit(purerl.make_train(cfg.replace(num_devices=2)))(KEY)
    assert_the_same_in_every_shard(state)
    assert all_finite(state.params)
    assert metrics["timesteps"].tolist() == [64, 128, 192, 256]
    if "update_count" in metrics:
        assert metrics["update_count"].tolist() == [0, 1, 1, 1]
        first, second = state.extras["replay"]["obs"]
        assert len(first) == 64
        assert not np.allclose(first, second)


class Spoilt(Constant):
    def step(self, key, time, action):
        time, step = super().step(key, time, action)
        return time, purerl.TimeStep(step.obs, jnp.where(time == 4, jnp.nan, 1.0), False)


def test_counts_are_of_the_whole_run_and_the_calls_agree():
    cfg = tiny(Spoilt(limit=4), num_devices=2)
    train = purerl.make_train(cfg)
    result = train(KEY)
    assert result.metrics["episode_count"].tolist() == [16] * 4
    assert result.metrics["nonfinite_count"].tolist() == [16] * 4
    assert np.isnan(result.metrics["episode_return"]).all()
    assert result.state.normalizers["obs"].count == 4 * 48

    run = train.init(KEY)
    assert run.env_state.time.shape == (2, 2)
    for _ in range(train.num_logs):
        run, _ = train.advance(run)
    chex.assert_trees_all_close(run.state, result.state, atol=1e-5)

    def with_rate(rate):
        return purerl.make_train(cfg.replace(learning_rate=rate))(KEY)

    by_rate = jax.jit(jax.vmap(with_rate))(jnp.array([0.0, cfg.learning_rate]))
    chex.assert_trees_all_close(lane(by_rate, 1), result, atol=1e-4)
    on_four = purerl.make_train(cfg.replace(num_devices=4)).init(KEY, result.state)
    chex.assert_trees_all_equal(jax.device_get(on_four.state.params), result.state.params)


def test_a_sharded_step_does_not_copy_the_replay():
    cfg = tiny(CARTPOLE, purerl.DQNConfig, buffer_size=64_000, num_devices=2)
    program = jax.jit(purerl.make_train(cfg)).lower(KEY).compile()
    assert program.memory_analysis().temp_size_in_bytes < 32_000 * 4 * 4
    assert not re.search("all-gather|all-to-all|collective-permute", program.as_text())


class Drifting(purerl.PPOConfig):
    averaged: bool = False

    def build(self, spec):
        agent = super().build(spec)

        def update(state, rollout, key):
            shift = rollout.obs.mean()
            shift = purerl.mean_over_shards(shift) if self.averaged else shift
            return state.replace(params=jax.tree.map(lambda x: x + shift, state.params)), {}

        return agent.replace(update=update)


def test_an_algorithm_whose_shards_would_drift_apart_is_refused():
    cfg = tiny(CARTPOLE, Drifting, num_devices=2)
    with pytest.raises(ValueError, match=r"another state\.params\['actor'\].*mean_over_shards"):
        purerl.make_train(cfg)
    assert_the_same_in_every_shard(purerl.make_train(cfg.replace(averaged=True))(KEY).state)


@pytest.mark.parametrize(
    ("cfg", "message"),
    [
        (tiny(CARTPOLE, num_envs=8, num_devices=8), "JAX has 4; .* JAX_NUM_CPU_DEVICES=8"),
        (tiny(CARTPOLE, num_devices=3), "num_envs is 4, which num_devices=3 .* such as 6"),
        (tiny(CARTPOLE, purerl.DQNConfig, batch_size=5, num_devices=2), "batch_size is 5"),
        (tiny(CARTPOLE, num_minibatches=64, num_devices=2), "num_envs=2. There, num_minibatches"),
        (tiny(CARTPOLE, recurrent="gru", num_devices=4), "which is 1 in each shard"),
        (tiny("gymnasium/CartPole-v1", num_devices=2), "outside JAX, which cannot be sharded"),
    ],
)
def test_what_cannot_be_sharded_is_refused_before_compiling(cfg, message, compilations):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(cfg)
    assert not compilations


def test_the_manuals_ppo_learns_on_two_devices():
    exec(python_blocks("docs/scaling.md")[0], names := {})
    cfg, state = names["cfg"], names["result"].state
    assert_the_same_in_every_shard(state)
    assert purerl.evaluate(cfg, state, KEY).returns.mean() > 475


def test_sac_learns_on_two_devices():
    cfg = purerl.preset("sac-pendulum").replace(num_devices=2, num_envs=2, gradient_steps=2)
    state = purerl.make_train(cfg)(KEY).state
    assert_the_same_in_every_shard(state)
    assert purerl.evaluate(cfg, state, KEY).returns.mean() > -200


def test_a_shard_counts_the_critics_warm_up_in_the_whole_runs_steps():
    cfg = tiny(PENDULUM, critic_warmup=128, num_devices=2)
    share = share_of(cfg)
    assert share._iterations_in(share.critic_warmup) == 2
