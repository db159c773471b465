import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import purerl


class Counter(gymnasium.Env):
    """It shows its step, pays 1, and is cut after `length` of them."""

    observation_space = spaces.Box(0, 9, (1,), np.float64)
    action_space = spaces.Discrete(2, start=5)

    def __init__(self, length=3, is_blind=False):
        self.length, self.is_blind = length, is_blind

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.array([float(self.is_blind)]), {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        obs = np.array([1.0 if self.is_blind else self.time])
        return obs, 1.0, False, self.time == self.length, {}


def vector(mode, is_blind=False):
    makers = [lambda n=n: Counter(n, is_blind) for n in (2, 3)]
    return SyncVectorEnv(makers, autoreset_mode=mode)


def play(env, steps, num_envs=1):
    is_counter = isinstance(env, Counter | SyncVectorEnv)
    action = jnp.int32(6 if is_counter else 1)
    return purerl.rollout(env, lambda obs, key: action, jax.random.key(0), steps, num_envs)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_reset_mode_gives_the_same_transitions(mode):
    rows = jax.device_get(play(vector(mode), 12))
    for column, length in enumerate((2, 3)):
        real = ~rows["reset_only"][:, column]
        steps = np.arange(real.sum()) % length + 1
        np.testing.assert_array_equal(rows.obs[real, column, 0], steps - 1)
        np.testing.assert_array_equal(rows.next_obs[real, column, 0], steps)
        np.testing.assert_array_equal(rows.truncated[real, column], steps == length)
        np.testing.assert_array_equal(rows["first"][real, column], steps == 1)
    assert rows["reset_only"].any() == (mode is AutoresetMode.NEXT_STEP)


@pytest.mark.parametrize(
    ("algorithm", "fields"),
    [
        (purerl.PPOConfig, {"num_steps": 24, "num_minibatches": 1, "learning_rate": 1e-2}),
        (purerl.PQNConfig, {"num_steps": 24, "num_minibatches": 1, "learning_rate": 1e-2}),
        (purerl.DQNConfig, {"num_steps": 24, "gradient_steps": 12, "tau": 0.2, "n_step": 2}),
    ],
)
def test_no_agent_learns_from_a_row_that_only_resets(algorithm, fields):
    """Every real step pays 1 and none terminates, so each value is 1 / (1 - gamma)."""
    cfg = algorithm(
        env=vector(AutoresetMode.NEXT_STEP, is_blind=True),
        num_envs=2,
        total_timesteps=4_800,
        gamma=0.5,
        normalize_obs=False,
        hidden_sizes=(16,),
        schedules={"learning_rate": purerl.LinearSchedule()},
        num_logs=10,
        **fields,
    )
    state, metrics = purerl.make_train(cfg)(jax.random.key(0))
    values = purerl.make_agent(cfg).value(state, jnp.ones(1))
    np.testing.assert_allclose(values, 2, atol=0.05)
    np.testing.assert_array_equal(metrics["episode_return"], metrics["episode_length"])
    assert not metrics["nonfinite_count"].any()

    played = purerl.evaluate(cfg, state, jax.random.key(0), 5)
    np.testing.assert_array_equal(played.lengths, [2, 3, 2, 3, 2])
    np.testing.assert_array_equal(played.returns, played.lengths)


def test_a_lone_environment_and_tuple_observations():
    np.testing.assert_array_equal(play(Counter(), 4).next_obs.ravel(), [1, 2, 3, 1])
    rows = play("gymnasium/Blackjack-v1", 3, num_envs=2)
    assert jax.tree.map(np.shape, rows.obs) == dict.fromkeys("012", (3, 2))


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_options_reach_gymnasium(mode):
    options = {"num_envs": 2, "max_episode_steps": 4, "vectorization_mode": mode}
    with purerl.make_env("gymnasium/CartPole-v1", **options) as env:
        rows = play(env, 4)
    np.testing.assert_array_equal(rows.truncated.sum(1), [0, 0, 0, 2])
    assert (rows.next_obs[-1, :, 1] > 0.5).all()  # Pushed to the right, and not yet reset.


@pytest.mark.slow
def test_ppo_learns_cartpole():
    cfg = purerl.PPOConfig(env="gymnasium/CartPole-v1", num_envs=8, total_timesteps=20_000)
    state = purerl.make_train(cfg)(jax.random.key(0)).state
    assert purerl.evaluate(cfg, state, jax.random.key(0), 8).returns.mean() > 150


@pytest.mark.parametrize(
    ("id", "options", "message"),
    [
        ("gymnasium/Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("gymnasium/os:CartPole-v1", {}, "has no environment"),
        ("gymnasum/CartPole-v1", {}, "Did you mean 'gymnasium'"),
        ("gymnasium/CartPole-v1", {"action_bounds": 1}, "leave it out"),
        ("gymnasium/Pendulum-v1", {"gravity": 1}, "gravity"),
        ("gymnasium/FrozenLake-v1", {"map_name": "5x5"}, "cannot be made with .*map_name"),
    ],
)
def test_mistakes_are_named(id, options, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_env(id, **options)
