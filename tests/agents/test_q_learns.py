"""The agents that learn action values, on probes whose values and best actions are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl import DDPGConfig, DQNConfig, PQNConfig, SACConfig, TD3Config
from tests.probes import Aim, slow, tiny

KEY = jax.random.key(0)
GREEDY = {"initial_temperature": 1e-4, "target_entropy": -20.0}


class Rooms(purerl.Env):
    """Three probes in one, so that one program checks them all. The observation is the room.

    Room 0 pays 1 for ever, but for the time limit. Rooms 1, 2 and 3 pay 1 each, in a row, and the
    last terminates just as time is up. Room 4 is one step that pays for the right action.
    """

    observation_space = purerl.Discrete(5)
    action_space = purerl.Discrete(3)
    max_episode_steps = 3
    best, worse = 2, 0

    def reset(self, key):
        room = jax.random.choice(key, jnp.array([0, 1, 4]))
        return room, room

    def step(self, key, room, action):
        reward = jnp.where(room == 4, 1 - self.miss(action), 1.0)
        after = jnp.array([0, 2, 3, 0, 0])[room]
        return after, purerl.TimeStep(after, reward, room >= 3)

    def miss(self, action):
        return (action != 2) / 2


class ContinuousRooms(Rooms):
    action_space = Aim.action_space
    best, worse = [3, -15], [2, -10]

    def miss(self, action):
        return jnp.square((action - jnp.array([3.0, -15.0])) / jnp.array([2.0, 10.0])).sum()


@pytest.mark.parametrize(
    ("algorithm", "fields"),
    [
        (DQNConfig, {"n_step": 1}),
        slow(DQNConfig, {"n_step": 3, "prioritized": True, "double": False, "dueling": False}),
        (PQNConfig, {"epsilon_end": 0.5}),
        (DDPGConfig, {"exploration_noise": 0.5}),
        (TD3Config, {"exploration_noise": 0.5, "n_step": 2}),
        (SACConfig, GREEDY),
        slow(SACConfig, GREEDY | {"num_critics": 4, "target_critics": 2, "policy_delay": 2}),
        slow(SACConfig, GREEDY | {"critic_dropout": 0.001, "critic_layer_norm": True}),
        slow(
            SACConfig,
            GREEDY | {"architecture": "simba", "normalize_reward": True, "hidden_sizes": (16,)},
        ),
        slow(purerl.TQCConfig, GREEDY),
        slow(purerl.CrossQConfig, GREEDY),
        # Its logits are at most the root of its width, so a narrow critic's tails stay heavy.
        slow(purerl.FlashSACConfig, GREEDY | {"hidden_sizes": (16,), "critic_hidden_sizes": (64,)}),
        slow(purerl.FastTD3Config, {"exploration_noise": 1.0, "weight_decay": None}),
    ],
)
def test_the_known_values_and_the_best_action(algorithm, fields):
    env = Rooms() if algorithm in (DQNConfig, PQNConfig) else ContinuousRooms()
    if algorithm is not PQNConfig:
        fields = fields | {"buffer_size": 10**5, "learning_starts": 20_000, "batch_size": 64}
        fields |= {"tau": 0.1, "gradient_steps": 8}
    cfg = tiny(
        env, algorithm, total_timesteps=50_000, gamma=0.9, **{"hidden_sizes": (32, 32)} | fields
    )
    # An actor with no entropy that outruns its critic can stick at a bound, where tanh is flat.
    # A smooth critic fits the quadratic reward's peak more closely.
    continuous = {"learning_rate": {"actor": 1e-3, "critic": 2e-2}, "activation": "silu"}
    cfg = cfg.replace(**continuous if isinstance(env, ContinuousRooms) else {"learning_rate": 5e-3})
    cfg = cfg.replace(schedules={"learning_rate": purerl.LinearSchedule()})
    state, metrics = purerl.make_train(cfg)(KEY)
    value = jax.jit(purerl.make_agent(cfg).value)

    slack = 0.06 * (algorithm is purerl.CrossQConfig)  # Its targets vary with each small batch.
    np.testing.assert_allclose(value(state, jnp.arange(5)), [10, 2.71, 1.9, 1, 1], 0.03, slack)
    assert value(state, jnp.int32(4), jnp.array(env.worse)) == pytest.approx(0.5, abs=0.05)
    np.testing.assert_allclose(purerl.make_policy(cfg, state)(4), env.best, rtol=0.1)
    assert metrics["q_value"][-1] == pytest.approx(float(metrics["q_target"][-1]), rel=0.01)


@pytest.mark.slow
def test_the_temperature_brings_the_entropy_to_its_target():
    rates = {"actor": 3e-3, "critic": 3e-3}
    cfg = tiny(Aim(), SACConfig, total_timesteps=20_000, gradient_steps=16, learning_rate=rates)
    cfg = cfg.replace(hidden_sizes=(32, 32), batch_size=64, buffer_size=20_000, num_logs=10)
    metrics = purerl.make_train(cfg)(KEY).metrics
    assert metrics["entropy"][0] > 0
    assert metrics["entropy"][-1] == pytest.approx(-2, abs=0.1)
    # On a quadratic reward the best policy's variance is half the temperature.
    assert metrics["temperature"][-1] == pytest.approx(2 * np.exp(-2) / (2 * np.pi * np.e), rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env", "steps", "least"),
    [
        (SACConfig, "Pendulum-v1", 10_000, -250),
        (DQNConfig, "Acrobot-v1", 60_000, -150),
    ],
)
def test_the_defaults_learn_a_real_task(algorithm, env, steps, least):
    cfg = algorithm(env=f"gymnax/{env}", total_timesteps=steps)
    state = purerl.make_train(cfg)(KEY).state
    assert np.median(purerl.evaluate(cfg, state, KEY, 32).returns) > least
