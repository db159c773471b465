import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.wrappers import ActionDelay, ActionRepeat, History, ObservationNoise, Randomize
from tests.probes import Counter, Matching, always, slow, tiny

KEY = jax.random.key(0)


class Echo(purerl.Env):
    """Observes its steps, the action that arrived and its `gain`, and pays their product."""

    observation_space = purerl.Box(-np.inf, np.inf, (3,))
    action_space = purerl.Box(-9.0, 9.0, ())
    max_episode_steps = 4

    def __init__(self, gain=1.0):
        self.gain = gain

    def reset(self, key):
        return 0, jnp.array([0, 0, self.gain], float)

    def step(self, key, time, action):
        obs = jnp.array([time + 1, action, self.gain])
        return time + 1, purerl.TimeStep(obs, self.gain * action, False)


class GymEcho(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gymnasium.spaces.Box(-9.0, 9.0, ())

    def __init__(self, gain=1.0):
        self.gain = gain

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0, 0, self.gain]), {}

    def step(self, action):
        self.time += 1
        obs = np.float32([self.time, action, self.gain])
        return obs, self.gain * float(action), False, self.time == 4, {}


purerl.register_env("tests/Echo", Echo)
gymnasium.register("Echo-v0", GymEcho, disable_env_checker=True)
BOTH = pytest.mark.parametrize("id", ["tests/Echo", "gymnasium/Echo-v0"])


def counting(obs, key):
    """The actions 1, 2, 3 and so on."""
    return obs.reshape(-1, 3)[-1, 0] + 1


@BOTH
def test_a_history_begins_anew_and_keeps_the_final_observation(id):
    rows = purerl.rollout(History(id, 3), counting, KEY, 6, 2)
    stacks = [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 0], [0, 0, 1]]
    assert rows.obs[:, 1, :, 0].tolist() == stacks
    assert rows.next_obs[3, 1, :, 0].tolist() == [2, 3, 4]
    assert rows["plain_obs"]["obs"][:, 1, 0].tolist() == [0, 1, 2, 3, 0, 1]


def test_a_history_skips_the_step_in_which_gymnasium_only_resets():
    env = History(gymnasium.make_vec("Echo-v0", 1, "sync"), 2)
    assert isinstance(env, purerl.HostEnv)
    rows = purerl.rollout(env, counting, KEY, 7)
    assert rows["reset_only"][:, 0].tolist() == [0, 0, 0, 0, 1, 0, 0]
    assert rows.obs[5:, 0, :, 0].tolist() == [[0, 0], [0, 1]]


def test_a_history_of_categories_stays_categories():
    assert History(Matching(), 2).observation_space == purerl.MultiDiscrete((3, 3))


@BOTH
def test_no_delayed_action_outlives_its_episode(id):
    rows = purerl.rollout(ActionDelay(id, 2), counting, KEY, 8)
    assert rows.action[:, 0].tolist() == [1, 2, 3, 4] * 2
    assert rows.reward[:, 0].tolist() == [0, 0, 1, 2] * 2


def test_a_range_of_delays_is_drawn_for_each_episode():
    rows = purerl.rollout(ActionDelay("tests/Echo", (1, 3)), always(1.0), KEY, 8, 64)
    delays = 4 - rows.reward.reshape(2, 4, 64).sum(1)
    assert set(delays.ravel().tolist()) == {1, 2, 3}
    assert (delays[0] != delays[1]).any()


@BOTH
def test_noise_has_its_deviation_and_a_row_sees_what_the_last_one_ended_with(id):
    rows = purerl.rollout(ObservationNoise(id, [0, 0, 0.5]), counting, KEY, 48, 16)
    noise = rows.obs - rows["plain_obs"]["obs"]
    assert noise.std((0, 1)) == pytest.approx([0, 0, 0.5], abs=0.04)
    assert noise[0].std(0)[2] > 0.2
    np.testing.assert_array_equal(rows.obs[1], rows.next_obs[0])


def test_a_repeat_stops_at_the_time_limit_and_orders_as_it_is_nested():
    rows = purerl.rollout(ActionRepeat(ActionDelay("tests/Echo", 1), 3), always(1.0), KEY, 2)
    assert (rows.reward[:, 0].tolist(), rows["duration"][:, 0].tolist()) == ([2, 1], [3, 1])
    rows = purerl.rollout(ActionDelay(ActionRepeat("tests/Echo", 3), 1), always(1.0), KEY, 2)
    assert rows.reward[:, 0].tolist() == [0, 1]


def test_a_random_option_holds_for_an_episode_and_is_logged():
    rows = purerl.rollout(Randomize("tests/Echo", {"gain": (2, 3)}), always(1.0), KEY, 8, 256)
    gains = np.asarray(rows.reward).reshape(2, 4, 256)
    assert (gains == gains[:, :1]).all()
    assert (gains[0] != gains[1]).all()
    assert (gains.min(), gains.mean(), gains.max()) == pytest.approx((2, 2.5, 3), abs=0.04)
    np.testing.assert_array_equal(rows.obs[..., 2], rows.reward)
    np.testing.assert_array_equal(rows["env_metrics"]["Randomize.gain"], rows.reward)


def test_ranges_join_and_can_be_changed_by_dotted_names():
    inner = Randomize("purerl/Quadruped", {"friction": (0.5, 0.5)})
    env = Randomize(inner, {"payload": (2, 2), "ObservationNoise.command": (0, 0)})
    assert env.reset(KEY)[1]["privileged"][4:6].tolist() == [0.5, 2]
    changes = {"env_options.Randomize.payload.1": 5.0, "env_options.Randomize.friction": None}
    loaded = purerl.load_config({"preset": "ppo-quadruped"} | changes)
    for cfg in (loaded, purerl.preset("ppo-quadruped").replace(**changes)):
        assert cfg.env_options["Randomize"]["payload"] == [-1, 5]
    assert (
        purerl.make_env(cfg.env, friction=0.25, **cfg.env_options).reset(KEY)[1]["privileged"][4]
        == 0.25
    )


def test_wrappers_reach_the_entries_that_they_name():
    env = History(ObservationNoise("purerl/Quadruped", {"sensors": 1.0}), {"command": 2})
    obs = jax.jit(env.reset)(KEY)[1]
    assert jax.tree.map(np.shape, obs) == {"command": (2, 2), "privileged": (7,), "sensors": (30,)}
    assert obs["privileged"][4:].tolist() == pytest.approx([0.8, 0, 1])
    assert obs["sensors"][18:].std() > 0.5


@pytest.mark.parametrize("id", ["tests/Echo", slow("gymnasium/Echo-v0")])
def test_wrappers_in_any_order_are_stored_as_data(id, tmp_path):
    cfg = tiny(ObservationNoise(History(id, 2), 0.1), env_options={"gain": 2.0})
    state = jax.tree.map(lambda x: x[0], purerl.run(cfg, tmp_path, progress=False).state)
    for stored in (purerl.load(tmp_path)[0], purerl.load_config(tmp_path / "config.yaml")):
        order = ["History", "ObservationNoise"]
        options = {"gain": 2.0, "History": 2, "ObservationNoise": 0.1, "wrapper_order": order}
        assert (stored.env, dict(stored.env_options)) == (id, options)
    played = [purerl.evaluate(x, state, KEY, 4).returns for x in (cfg, stored)]
    np.testing.assert_array_equal(*played)
    purerl.run(cfg, tmp_path, resume=True, progress=False)


@pytest.mark.slow
def test_a_sweep_reaches_a_wrappers_value(tmp_path):
    grid = {"env_options.History": [2, 3], "env_options.ObservationNoise": [0.0, 0.1]}
    purerl.sweep(tiny(History("tests/Echo", 1)), grid, directory=tmp_path, progress=False)
    states = [purerl.load(run.parent)[1] for run in tmp_path.glob("*/run.json")]
    assert sorted(x.spec.observation_space.shape[0] for x in states) == [2, 2, 3, 3]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: History(Counter(), 0), "History is 0"),
        (lambda: History(Counter(), {"a": 2}), "give one value"),
        (lambda: History("purerl/Quadruped", {"sensor": 2}), "Did you mean 'sensors'"),
        (lambda: ActionDelay(Counter(), (3, 1)), "the least and the most"),
        (lambda: ObservationNoise(Counter(), -1), "at least 0"),
        (lambda: ObservationNoise(Counter(), [1, 2]), r"shape \(2,\)"),
        (lambda: ObservationNoise(Matching(), 1), "reaches nothing"),
        (lambda: Randomize("tests/Echo", {"gain": 3}), "lowest and the highest"),
        (lambda: Randomize("tests/Echo", {"gian": (0, 1)}), "Its env_options are: gain"),
        (lambda: Randomize("tests/Echo", {"History": (2, 4)}), "counts steps"),
        (lambda: Randomize("gymnax/Pendulum-v1", {"max_torque": (1, 2)}), "varies within one"),
        (lambda: Randomize("purerl/Quadruped", {"friction": (-1, 2)}), "friction is -1"),
        (lambda: Randomize(Counter(), {"limit": (1, 2)}), "register_env"),
        (lambda: purerl.make_env("tests/Echo", gain=2.0, Randomize={"gain": (0, 1)}), "keep one"),
        (lambda: purerl.make_env("tests/Echo", history=2), "spelt History"),
        (lambda: ActionRepeat("gymnasium/Echo-v0", 2), "needs an environment in JAX"),
    ],
)
def test_bad_values_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(tiny(make()))
