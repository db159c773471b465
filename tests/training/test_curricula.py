import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.cli.main import main
from purerl.wrappers import History, Randomize
from tests.envs.test_wrappers import BOTH
from tests.probes import always, as_on_an_accelerator, lane, slow, tiny

KEY = jax.random.key(0)
GAIN = "env_options.gain"


class Wage(purerl.Env):
    """Pays `gain` for one step."""

    observation_space = purerl.Box(-1.0, 1.0, (1,))
    action_space = purerl.Discrete(2)

    def __init__(self, gain=1.0):
        self.gain = gain

    def reset(self, key):
        return 0, jnp.zeros(1)

    def step(self, key, state, action):
        metrics = {"success": self.gain < 5}
        return state, purerl.TimeStep(jnp.zeros(1), self.gain, True, metrics=metrics)


class HostWage(purerl.HostEnv):
    observation_space, action_space = Wage.observation_space, Wage.action_space

    def __init__(self, num_envs=1, gain=1.0):
        self.num_envs, self.gain = num_envs, gain

    def reset(self, seed):
        return np.zeros((self.num_envs, 1))

    def step(self, action):
        obs, gain = self.reset(0), np.full(self.num_envs, self.gain)
        return obs, purerl.TimeStep(obs, gain, gain > -1, metrics={"success": gain < 5})


class Stairs(Wage):
    """An episode takes two steps, and one that ends with action 1 earns the next level."""

    level, eval_level = 0, 7

    def reset(self, key):
        return 0, jnp.full(1, self.level, float)

    def step(self, key, time, action):
        step = purerl.TimeStep(jnp.zeros(1), self.level, time == 1, next_level=self.level + action)
        return time + 1, step


purerl.register_env("tests/Wage", Wage)
purerl.register_env("tests/HostWage", HostWage)
purerl.register_env("tests/Stairs", Stairs)
WAGES = pytest.mark.parametrize("id", ["tests/Wage", "tests/HostWage"])


def scheduled(id, schedule, **fields):
    return tiny(id, env_options={"gain": 8}, schedules={GAIN: schedule}, **fields)


@WAGES
def test_a_schedule_reaches_an_option_and_evaluation_is_at_its_end(id):
    cfg = scheduled(id, purerl.LinearSchedule(0, 0.5), eval_episodes=2)
    state, metrics = purerl.make_train(cfg)(KEY)
    assert metrics["episode_return"].tolist() == metrics[GAIN].tolist() == [0, 1, 2, 3]
    assert metrics["eval_return"].tolist() == [4] * 4
    for options, gain in ((None, 4), ({"gain": 6.0}, 6)):
        played = purerl.evaluate(cfg, state, KEY, 4, env_options=options)
        assert played.returns.tolist() == played.extras[GAIN].tolist() == [gain] * 4


@pytest.mark.slow
@BOTH
def test_a_schedule_reaches_a_wrapper_and_through_it(id):
    schedules = dict.fromkeys([GAIN, "env_options.ObservationNoise"], purerl.LinearSchedule())
    options = {"gain": 1.0, "ObservationNoise": 8.0}
    cfg = tiny(id, env_options=options, schedules=schedules, total_timesteps=1024, num_envs=64)
    train = purerl.make_train(cfg.replace(schedules=dict.fromkeys(schedules, lambda x: 0.5)))
    moments = train(KEY).state.normalizers["obs"]
    assert (moments.mean[2], moments.deviation[2]) == pytest.approx((0.5, 4), abs=0.3)


@WAGES
def test_an_option_follows_a_metric_and_retreats(id):
    schedule = purerl.MetricSchedule("env/final/success", 0.9, stages=4, retreat=0.1)
    metrics = purerl.make_train(scheduled(id, schedule, total_timesteps=7 * 64))(KEY).metrics
    assert metrics["episode_return"].tolist() == metrics[GAIN].tolist() == [0, 2, 4, 6, 4, 6, 4]


def test_a_stage_waits_for_new_episodes_also_on_an_accelerator():
    schedule = purerl.MetricSchedule("episode_length", 1, stages=8)
    cfg = scheduled("tests/Echo", schedule, num_steps=2, total_timesteps=48)
    with as_on_an_accelerator():
        assert purerl.make_train(cfg)(KEY).metrics[GAIN].tolist() == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("id", ["tests/Stairs", slow(Randomize("tests/Stairs", {"gain": (0, 1)}))])
def test_a_level_outlives_its_episode_through_any_wrapper(id):
    class Doubled(purerl.Wrapper):
        def reset(self, key):
            state, obs = self.env.reset(key)
            return {"own": state}, 2 * obs

        def step(self, key, state, action):
            state, step = self.env.step(key, state["own"], action)
            return {"own": state}, step

    rows = purerl.rollout(Doubled(History(id, 1)), always(1), KEY, 6)
    assert rows.reward[:, 0].tolist() == [0, 0, 1, 1, 2, 2]
    assert rows.obs[::2].ravel().tolist() == [0, 2, 4]


def test_a_curriculum_compiles_once_and_resumes_exactly(tmp_path, compilations, capsys):
    schedule = purerl.MetricSchedule("env/level", 3, stages=4)
    cfg = scheduled("tests/Stairs", schedule, total_timesteps=6 * 64)
    counts = []
    whole = purerl.run(
        cfg, tmp_path / "a", progress=False, callback=lambda *_: counts.append(len(compilations))
    )
    assert counts[1] == counts[-1]
    assert whole.metrics[GAIN][0].tolist() == [0, 0, 2, 4, 6, 8]
    purerl.run(cfg, tmp_path / "b", progress=False, callback=lambda _, x: bool(x[GAIN][0] == 2))
    stored = purerl.load_config(tmp_path / "b" / "config.yaml")
    resumed = purerl.run(stored, tmp_path / "b", resume=True, progress=False)
    jax.tree.map(np.testing.assert_array_equal, whole, resumed)

    state = lane(whole.state, 0)
    for level, used in ((None, 7), (3, 3)):
        played = purerl.evaluate(cfg, state, KEY, 2, level=level)
        assert (played.returns.tolist(), played.extras["level"].tolist()) == (
            [2 * used] * 2,
            [used] * 2,
        )
    main(["eval", str(tmp_path / "a"), "--episodes", "2", "--level", "3"])
    shown = capsys.readouterr().out
    assert all(x in shown for x in (f"With {GAIN} 8", "return 6 ", "level 3"))


@pytest.mark.slow
def test_the_best_policy_is_not_that_of_an_easier_stage(tmp_path):
    cfg = scheduled("tests/Wage", purerl.LinearSchedule(end=0.5), total_timesteps=512, num_logs=4)
    purerl.run(cfg, tmp_path, progress=False)
    assert purerl.load(tmp_path, best=True)[1].iteration == 8


def test_files_and_dotted_names_give_an_options_schedule():
    base = {"algorithm": "ppo", "env": "tests/Wage", "env_options.gain": 2}
    wanted = {GAIN: purerl.LinearSchedule(0.5, 1)}
    ramp = {"kind": "linear", "start": 0.5, "end": 1}
    for written in (
        {"schedules": {GAIN: ramp}},
        {"schedules": {"env_options": {"gain": ramp}}},
        {f"schedules.{GAIN}.start": 0.5, f"schedules.{GAIN}.end": 1},
    ):
        assert dict((cfg := purerl.load_config(base | written)).schedules) == wanted
    assert cfg.replace(**{f"schedules.{GAIN}.end": 3}).schedules[GAIN].end == 3


def jitted(env):
    env.step = jax.jit(env.step)
    return env


class Forgetful(purerl.Wrapper):
    def step(self, key, state, action):
        state, step = self.env.step(key, state, action)
        return state, purerl.TimeStep(step.obs, step.reward, step.terminated)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tiny("tests/Wage", schedules={GAIN: purerl.LinearSchedule()}), "is not set"),
        (lambda: scheduled("tests/Wage", purerl.MetricSchedule("sucess", 1)), "not logged"),
        (lambda: scheduled("tests/HostWage", purerl.MetricSchedule("sucess", 1)), "not logged"),
        (lambda: tiny("x", schedules={"gamma": purerl.MetricSchedule("loss", 1)}), "as only"),
        (lambda: tiny("x", env_options={"gain": 1}, schedules={"gain": abs}), f"mean '{GAIN}'"),
        (lambda: tiny(History("tests/Wage", 2), schedules={"env_options.History": abs}), "counts"),
        (lambda: tiny(Forgetful(Stairs())), "gives no next_level"),
        (lambda: tiny(jitted(Stairs())), "sets its own step"),
    ],
)
def test_a_wrong_curriculum_is_refused_before_training(make, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(make())
