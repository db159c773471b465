"""The agents with a replay, and PQN, in the one loop."""

import chex
import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import purerl
from purerl import DDPGConfig, DQNConfig, PQNConfig, SACConfig, TD3Config
from purerl.core import machine
from purerl.fast.packing import size_in_bytes
from tests.probes import Aim, Constant, all_finite, lane, slow, tiny

KEY = jax.random.key(0)
CARTPOLE, PENDULUM = "gymnax/CartPole-v1", "gymnax/Pendulum-v1"
CONFIGS = {
    "ddpg": tiny(PENDULUM, DDPGConfig),
    "td3": tiny(PENDULUM, TD3Config, gradient_steps=2),
    "sac": tiny(PENDULUM, SACConfig, n_step=2),
    "dqn": tiny(CARTPOLE, DQNConfig, prioritized=True),
    "pqn": tiny(CARTPOLE, PQNConfig),
}


def every_algorithm(*quick):
    cases = [(pytest.param if name in quick else slow)(x, id=name) for name, x in CONFIGS.items()]
    return pytest.mark.parametrize("cfg", cases)


@every_algorithm("dqn")
def test_lanes_of_seeds_and_rates_match_their_own_runs(cfg):
    def run(rate, key):
        return purerl.make_train(cfg.replace(learning_rate=rate))(key)

    rates, keys = [0.0, 1e-2], jax.vmap(jax.random.key)(jnp.array([5, 6]))
    lanes = jax.jit(jax.vmap(run))(jnp.array(rates), keys)
    own = [
        purerl.train_seeds(cfg.replace(learning_rate=rate), [seed])
        for rate, seed in zip(rates, [5, 6], strict=True)
    ]
    for index, result in enumerate(own):
        chex.assert_trees_all_close(lane(lanes, index), lane(result, 0), rtol=1e-3, atol=1e-4)
    first = purerl.make_train(cfg).init(keys[0]).state
    chex.assert_trees_all_equal(lane(own[0].state.params, 0), first.params)


@every_algorithm("td3")
def test_it_runs_with_x64(cfg):
    with jax.enable_x64():
        state, metrics = purerl.make_train(cfg.replace(eval_episodes=2, num_logs=1))(KEY)
        assert all_finite((state, metrics["value_loss"], metrics["eval_return"]))
        assert {leaf.dtype for leaf in jax.tree.leaves(state.params)} == {np.dtype("float32")}


class Camera(Aim):
    """A dict of an image and a category, and steps that last two."""

    def __init__(self):
        super().__init__()
        image = purerl.Box(0, 255, (4, 4, 1), np.uint8)
        self.observation_space = {"image": image, "room": purerl.Discrete(3)}

    def observe(self, time):
        return {"image": jnp.full((4, 4, 1), 200, jnp.uint8), "room": jnp.int32(2)}

    def step(self, key, time, action):
        time, step = super().step(key, time, action)
        return time, step.replace(duration=2)


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.Dense(8)(jnp.concatenate([nn.Conv(2, (3, 3))(obs["image"]).ravel(), obs["room"]]))


class Normal(nn.Module):
    squashed: bool

    @nn.compact
    def __call__(self, x):
        normal = distrax.MultivariateNormalDiag(nn.Dense(2)(x), nn.softplus(nn.Dense(2)(x)))
        squashed = distrax.Transformed(normal, distrax.Block(distrax.Tanh(), 1))
        return squashed if self.squashed else normal


@pytest.mark.parametrize("actor", [Normal(True), Normal(False), nn.Dense(2)])
@pytest.mark.slow
def test_users_networks_learn_from_any_observation(actor):
    cfg = tiny(
        Camera(),
        SACConfig,
        total_timesteps=64 * 150,
        buffer_size=10_000,
        batch_size=32,
        gradient_steps=8,
        hidden_sizes=(32, 32),
        initial_temperature=0.05,
        networks={"encoder": Encoder(), "actor": actor},
        optimizer=optax.adamw,
        learning_rate={"encoder": 1e-4, "actor": 3e-3, "critic": 3e-3, "temperature": 0.0},
    )
    state, metrics = purerl.make_train(cfg)(KEY)
    action = purerl.make_policy(cfg, state)(cfg.env.observe(0))
    np.testing.assert_allclose(action, [3, -15], rtol=0.15)
    assert metrics["temperature"][-1] == pytest.approx(0.05)
    assert set(state.params["target"]) == {"encoder", "critic"}
    assert state.extras["replay"]["obs"]["image"].dtype == np.uint8
    assert state.extras["replay"]["duration"][0] == 2


@pytest.mark.parametrize("algorithm", [TD3Config, SACConfig])
@pytest.mark.slow
def test_no_two_steps_environments_or_batch_rows_share_their_noise(algorithm, monkeypatch):
    draws, normal = [], jax.random.normal

    def recorded(*arguments):
        jax.debug.callback(lambda x: draws.append(tuple(np.ravel(x))), draw := normal(*arguments))
        return draw

    monkeypatch.setattr(jax.random, "normal", recorded)
    cfg = tiny(Aim(), algorithm, total_timesteps=128, learning_starts=0, gradient_steps=2)
    jax.block_until_ready(purerl.make_train(cfg)(KEY))
    jax.effects_barrier()
    assert len(set(draws)) == len(draws) >= 128 + 2 * 2 * cfg.batch_size


@pytest.mark.slow
def test_an_actor_without_a_tanh_is_held_to_the_bounds():
    actor = nn.Dense(2, bias_init=nn.initializers.constant(3.0))
    cfg = tiny(Aim(), DDPGConfig, total_timesteps=64 * 150, buffer_size=10_000, gradient_steps=8)
    cfg = cfg.replace(networks={"actor": actor}, hidden_sizes=(32, 32), learning_rate=1e-2)
    state = purerl.make_train(cfg)(KEY).state
    np.testing.assert_allclose(purerl.make_policy(cfg, state)([0.0]), [3, -15], rtol=0.15)


@pytest.mark.slow
def test_means_cover_only_the_steps_that_were_taken():
    def metrics(num_logs):
        cfg = CONFIGS["td3"].replace(gradient_steps=1, total_timesteps=64 * 5, num_logs=num_logs)
        return purerl.make_train(cfg)(KEY).metrics

    each, whole = metrics(5), metrics(1)
    assert each["update_count"].tolist() == [0, 1, 1, 1, 1]
    assert each["policy_update_count"].tolist() == [0, 0, 1, 0, 1]
    assert whole["q_value"][0] == pytest.approx(float(each["q_value"][1:].mean()), rel=1e-4)
    assert whole["policy_loss"][0] == pytest.approx(float(each["policy_loss"].sum() / 2), rel=1e-4)


def test_a_warm_start_keeps_the_targets_and_empties_the_replay():
    cfg = CONFIGS["ddpg"]
    trained = lane(purerl.train_seeds(cfg, 1).state, 0)
    warm = purerl.make_train(cfg.replace(buffer_size=256)).init(KEY, trained).state
    chex.assert_trees_all_equal(warm.params, trained.params)
    assert not warm.extras["replay"]["valid"].any()


@pytest.mark.parametrize("way", [slow("jit"), "vmap", "advance"])
def test_the_replay_is_never_copied(way):
    train = purerl.make_train(CONFIGS["dqn"].replace(buffer_size=2**20, n_step=3))
    keys = jax.random.split(KEY)
    runs = jax.eval_shape(jax.vmap(train.init), keys)
    lowered = {
        "jit": lambda: jax.jit(train).lower(KEY),
        "vmap": lambda: jax.jit(jax.vmap(train)).lower(keys),
        "advance": lambda: jax.jit(jax.vmap(train.advance), donate_argnums=0).lower(runs),
    }[way]()
    smallest_column = size_in_bytes(runs.state.extras["replay"]["valid"]) / 2
    assert lowered.compile().memory_analysis().temp_size_in_bytes < smallest_column / 4


def test_a_replay_that_cannot_fit_is_refused_before_compiling(compilations, monkeypatch):
    cfg = CONFIGS["ddpg"].replace(buffer_size=10**12)
    for make in (purerl.make_train, purerl.make_agent):
        with pytest.raises(ValueError, match=r"buffer_size is 1,000,000,000,000, .* 35,000.0 GB"):
            make(cfg)

    monkeypatch.setattr(machine, "device_memory", lambda: 10**9)
    cfg = cfg.replace(buffer_size=10**7)
    keys = jax.ShapeDtypeStruct((2, 2), jax.eval_shape(jax.random.key, 0).dtype)
    message = r"10,000,000 for each of 4 runs, .* 1.4 GB, .* 1.0 GB; lower buffer_size"
    with pytest.raises(ValueError, match=message):
        purerl.train_seeds(cfg, 4)
    with pytest.raises(ValueError, match=message):
        purerl.sweep(cfg, {"n_step": [1, 2]}, 2)
    with pytest.raises(ValueError, match=r"2 runs, with a copy for callbacks .* 1.4 GB"):
        purerl.train_seeds(cfg, 2, callback=print)
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(jax.vmap(jax.vmap(purerl.make_train(cfg))), keys)
    assert not compilations


class Unbounded(Constant):
    action_space = purerl.Box([-1, -1], [1, np.inf])


@pytest.mark.parametrize(
    ("algorithm", "env", "fields", "message"),
    [
        *[(a, Unbounded(), {}, "needs finite bounds") for a in (DDPGConfig, TD3Config, SACConfig)],
        (SACConfig, Constant(), {}, "SACConfig takes a Box; use PPOConfig"),
        (DQNConfig, Aim(), {}, "DQNConfig takes Discrete actions; use SACConfig"),
        (PQNConfig, Constant(), {"networks": {"actor": nn.Dense(2)}}, "unknown role 'actor'"),
        (DQNConfig, Constant(), {"networks": {"critic": nn.Dense(3)}}, "each of the 2 actions"),
        (DDPGConfig, Aim(), {"networks": {"actor": nn.Dense(3)}}, r"an action in \[-1, 1\]"),
        (SACConfig, Aim(), {"networks": {"actor": nn.Dense(3)}}, "return 2 means"),
        (DQNConfig, Constant(), {"buffer_size": 63}, "buffer_size is 63, .* at least .* 64"),
        (DDPGConfig, Aim(), {"noise_correlation": 1.5}, "noise_correlation is 1.5"),
        (TD3Config, Aim(), {"policy_delay": 0}, "policy_delay is 0"),
    ],
)
def test_what_does_not_fit_is_named(algorithm, env, fields, message, compilations):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(tiny(env, algorithm, **fields))
    assert not compilations


def test_a_run_that_ends_in_its_warm_up_warns():
    with pytest.warns(UserWarning, match="learning_starts is 256, so this run .* will not learn"):
        purerl.make_train(tiny(Constant(), DQNConfig, learning_starts=256))
