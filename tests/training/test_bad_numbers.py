"""NaN is loud and moves nothing, and one wild number does not end learning."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import purerl
from purerl.ops.bad_numbers import tamed
from purerl.parts import Moments
from tests.probes import Aim, Constant, all_finite, slow, tiny

KEY = jax.random.key(0)


class Spoilt(nn.Module):
    @nn.compact
    def __call__(self, *inputs):
        return nn.Dense(1)(jnp.concatenate(inputs)) * jnp.nan


@pytest.mark.parametrize(
    ("algorithm", "fields"),
    [
        (purerl.PPOConfig, {}),
        (purerl.SACConfig, {}),
        slow(purerl.PPOConfig, {"optimizer": optax.adamw}),
        slow(purerl.SACConfig, {"optimizer": optax.adamw}),
        slow(purerl.TD3Config, {"max_grad_norm": 1.0, "policy_delay": 1}),
    ],
)
def test_skipped_steps_move_nothing_and_read_as_nan(algorithm, fields):
    train = purerl.make_train(tiny(Aim(), algorithm, networks={"critic": Spoilt()}, **fields))
    run = train.init(KEY)
    # With momentum, and with targets that have somewhere to go.
    params, opt_state = run.state.params, jax.tree.map(np.ones_like, run.state.opt_state)
    if "target" in params:
        params = params | {"target": jax.tree.map(np.ones_like, params["target"])}
    run = run.replace(
        state=run.state.replace(params=params, opt_state=opt_state, iteration=jnp.int32(1))
    )
    with pytest.warns(RuntimeWarning, match="By step 128, a gradient has been NaN"):
        after, metrics = train.advance(run)
    chex.assert_trees_all_equal((after.state.params, after.state.opt_state), (params, opt_state))
    assert np.isnan([metrics["value_loss"], metrics["policy_loss"]]).all()


@pytest.mark.parametrize("algorithm", [purerl.A2CConfig, slow(purerl.DQNConfig)])
def test_rewards_that_are_all_nan_never_read_as_0(algorithm):
    cfg = tiny(Constant(reward=np.nan), algorithm)
    with pytest.warns(RuntimeWarning, match="NaN or infinite") as said:
        state, metrics = purerl.train_seeds(cfg, 1)
    assert any("observation or a reward" in str(x.message) for x in said)
    assert np.isnan([metrics["episode_return"][0, -1], metrics["value_loss"][0, -1]]).all()
    assert metrics["episode_length"][0, -1] == 5
    assert all_finite(state.params)


class Glitching(purerl.HostEnv):
    """Pays for naming the coin that it shows. At one step, a number is wild."""

    observation_space, action_space, num_envs = purerl.Box(0, 1, (1,)), purerl.Discrete(2), 8

    def __init__(self, at, obs=0.0, reward=0.0):
        self.at, self.obs, self.reward = at, obs, reward

    def reset(self, seed):
        self.rng, self.steps = np.random.default_rng(seed), 0
        return self.toss()

    def step(self, action):
        reward = np.where(self.is_wild, self.reward, action == self.coins)
        self.steps += 1
        return (obs := self.toss()), purerl.TimeStep(obs, reward, np.ones(8, bool))

    def toss(self):
        self.coins = self.rng.integers(2, size=8)
        self.is_wild = (self.steps == self.at) & (np.arange(8) == 0)
        return (self.coins + self.obs * self.is_wild)[:, None]


@pytest.mark.filterwarnings("ignore:One reward had")
@pytest.mark.parametrize(
    ("algorithm", "glitch"),
    [
        (purerl.PPOConfig, {"at": 0, "obs": 1e6, "reward": -1e9}),
        (purerl.DQNConfig, {"at": 20, "obs": -1e6, "reward": 1e6}),
        slow(purerl.PPOConfig, {"at": 20, "obs": 1e9, "reward": 1e6}),
        slow(purerl.PQNConfig, {"at": 1, "obs": 1e4, "reward": 1e30}),
    ],
)
def test_one_wild_step_does_not_end_learning(algorithm, glitch):
    steps = {"num_steps": 2, "buffer_size": 2_000} if algorithm is purerl.DQNConfig else {}
    cfg = tiny(
        Glitching(**glitch),
        algorithm,
        num_envs=8,
        total_timesteps=4_096,
        learning_rate=1e-2,
        **steps,
    )
    state = purerl.make_train(cfg)(KEY).state
    assert purerl.make_policy(cfg, state)([[0.0], [1.0]]).tolist() == [0, 1]
    assert state.normalizers["obs"].deviation < 1


def test_a_large_reward_is_cut_only_the_first_time():
    largest, learned = jnp.zeros(2), []
    for reward in (0.0, 5.0, -1.0, np.nan, -1e5, 2.0, 1e5):
        largest, cut = jax.jit(tamed)(largest, jnp.array([reward]))
        learned.append(cut[0])
    np.testing.assert_array_equal(learned, [0, 5, -1, np.nan, -50, 2, 1e5])


def test_a_lone_wild_reward_is_named_and_logged_as_it_was():
    cfg = tiny(Glitching(at=3, reward=1e6), num_envs=8, num_logs=1)
    with pytest.warns(RuntimeWarning, match=r"size 1e\+06, .* learned from as 10"):
        metrics = purerl.train_seeds(cfg, 1).metrics
    assert metrics["episode_return"] == pytest.approx(1e6 / 256, rel=1e-3)


def test_moments_follow_a_true_change_of_scale_within_a_few_updates():
    rng, moments, update = np.random.default_rng(0), Moments.empty(), jax.jit(Moments.update)
    for scale in [1] * 10 + [1e3] * 10:
        moments = update(moments, rng.normal(0, scale, 100), np.ones(100, bool))
    assert moments.deviation == pytest.approx(1e3 / 2**0.5, rel=0.3)


def test_debug_nans_stops_only_at_trouble():
    def train(reward):  # No episode ends, so the returns have no value.
        return purerl.make_train(tiny(Constant(limit=None, reward=reward), purerl.A2CConfig))

    with jax.debug_nans(True):
        assert np.isnan(train(1.0)(KEY).metrics["episode_return"]).all()
        with pytest.raises(FloatingPointError):
            train(np.inf)(KEY)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [purerl.PPOConfig, purerl.SACConfig])
def test_debug_nans_changes_no_result_of_a_healthy_run(algorithm, tmp_path):
    cfg = tiny("gymnax/Pendulum-v1", algorithm, eval_episodes=1)
    plain = purerl.train_seeds(cfg, 2)
    with jax.debug_nans(True):
        debugged = purerl.run(cfg, tmp_path, 2, progress=False)
        jax.jit(purerl.make_train(cfg))(KEY)
    jax.tree.map(np.testing.assert_array_equal, debugged, plain)


@pytest.mark.parametrize(("rows", "glitch"), [(1, 5e3), (4, 1e3), (16, 1e4)])
def test_moments_forget_a_wild_first_value_however_small_the_batch(rows, glitch):
    data = np.random.default_rng(0).normal(size=(400 // rows, rows))
    data[0, 0] = glitch
    moments, update = Moments.empty(), jax.jit(Moments.update)
    for batch in data:
        moments = update(moments, batch, np.ones(rows, bool))
    assert moments.deviation == pytest.approx(1, rel=0.2)


class BlowingUp(Constant):
    def observe(self, time):
        return jnp.where(time == 2, jnp.nan, jnp.zeros(1))


@pytest.mark.parametrize(("end", "expected"), [(-1, np.nan), (2, 2)])
def test_an_episode_that_blew_up_has_a_return_only_if_it_terminated(end, expected):
    state = jax.jit(purerl.make_agent(cfg := tiny(BlowingUp(end=end))).init)(KEY)
    np.testing.assert_equal(np.asarray(purerl.evaluate(cfg, state, KEY, 1).returns), [expected])
