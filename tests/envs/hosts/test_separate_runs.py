"""No run, evaluation or rollout depends on another that used the same simulator outside JAX."""

import dataclasses
import random
import threading

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import purerl
from purerl.envs.hosts.requests import plain_copy

KEY = jax.random.key(0)
ID = "gymnasium/Ageing-v0"
SIZES = {"num_envs": 1, "num_steps": 2, "total_timesteps": 12, "hidden_sizes": (4,), "num_logs": 3}
CFG = purerl.A2CConfig(env=ID, **SIZES)
RETURNS = [6, 15, 28.5]  # Of the episodes that end by each log point, in a new `Ageing`.


class Ageing(gymnasium.Env):
    """Episodes of three steps, each of which pays how many steps it has ever taken."""

    action_space = spaces.Discrete(2)

    def __init__(self, log_folder=None, width_file=None, pay=None):
        width = 1 if width_file is None else int(width_file.read_text())
        self.observation_space = spaces.Box(0, 1, (width,))
        self.log_folder, self.age, self.pay = log_folder, 0, pay or (lambda: self.age)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        self.age, self.time = self.age + 1, self.time + 1
        if self.log_folder:
            (self.log_folder / f"{self.age}.txt").touch()
        obs = np.zeros(self.observation_space.shape, np.float32)
        return obs, self.pay(), self.time == 3, False, {}


class Connected(Ageing):
    def close(self):
        """It would hang up."""


def register(patch, make):
    spec = gymnasium.envs.registration.EnvSpec("Ageing-v0", make, disable_env_checker=True)
    patch.setitem(gymnasium.registry, spec.id, spec)


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    made = []

    def make(**options):
        made.append(Ageing(**options))
        return made[-1]

    register(monkeypatch, make)
    return made


def returns(cfg):
    return purerl.make_train(cfg)(KEY).metrics["episode_return"].tolist()


def advanced(cfg, between):
    train, found = purerl.make_train(cfg), []
    run_state = train.init(KEY)
    for _ in range(train.num_logs):
        run_state, metrics = train.advance(run_state)
        found.append(float(metrics["episode_return"]))
        between(run_state.state)
    return found


def first_seed(run_state):
    return jax.tree.map(lambda x: x[0], run_state.state)


def test_each_run_has_one_launch_of_its_own(launches):
    assert returns(CFG) == returns(CFG) == RETURNS
    assert purerl.train_seeds(CFG, 2).metrics["episode_return"].tolist() == [RETURNS] * 2
    assert [env.age for env in launches] == [12] * 4


@pytest.mark.slow
def test_each_point_of_a_sweep_has_one_launch_of_its_own(launches):
    for _, result in purerl.sweep(CFG, {"gamma": [0.5, 0.9]}, progress=False):
        assert result.metrics["episode_return"].tolist() == [RETURNS]
    assert [env.age for env in launches] == [12] * 2


def test_runs_that_advance_in_turn_keep_their_own_simulators():
    train = purerl.make_train(CFG)
    runs = [train.init(key) for key in jax.random.split(KEY)]
    for expected in RETURNS:
        runs, metrics = zip(*map(train.advance, runs), strict=True)
        assert [x["episode_return"] for x in metrics] == [expected] * 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [lambda: ID, Ageing], ids=["id", "object"])
def test_no_evaluation_or_rollout_touches_a_run(make):
    def play(state):
        purerl.evaluate(cfg, state, KEY, 1)
        purerl.rollout(cfg.env, lambda obs, key: 0, KEY, 2)

    assert returns(CFG.replace(env=make(), eval_episodes=2)) == RETURNS
    assert advanced(cfg := CFG.replace(env=make()), play) == RETURNS
    cfg = CFG.replace(env=make())
    result = purerl.train_seeds(cfg, 1, callback=lambda run_state, _: play(first_seed(run_state)))
    assert result.metrics["episode_return"].tolist() == [RETURNS]


def test_an_evaluation_does_not_depend_on_those_before_it():
    state = purerl.make_train(CFG)(KEY).state
    assert [purerl.evaluate(CFG, state, KEY, 1).returns[0] for _ in range(2)] == [6, 6]


def test_a_run_has_global_generators_of_its_own(monkeypatch):
    register(monkeypatch, lambda: Ageing(pay=lambda: np.random.random() + random.random()))
    np.random.seed(1)
    first, after = returns(CFG), np.random.random()
    np.random.seed(1)
    assert after == np.random.random()
    assert returns(CFG.replace(eval_episodes=1)) == first
    assert advanced(CFG, lambda state: purerl.evaluate(CFG, state, KEY, 1)) == first


@pytest.mark.filterwarnings("error::UserWarning")
def test_later_seeds_and_points_get_an_object_as_it_was(tmp_path):
    cfg = CFG.replace(env=(env := Ageing()))
    first, second = purerl.train_seeds(cfg, 2).metrics["episode_return"].tolist()
    assert (first, env.age) == (second, 12)
    cfg, grid = CFG.replace(env=Ageing(), eval_episodes=1), {"gamma": [0.5, 0.9]}
    points = purerl.sweep(cfg, grid, 2, directory=tmp_path, progress=False)
    assert [x.metrics["episode_return"].tolist() for _, x in points] == [[first] * 2] * 2
    assert len({str(row) for _, x in points for row in x.metrics["eval_return"].tolist()}) == 1


def test_an_object_that_is_used_again_says_what_it_inherits():
    returns(cfg := CFG.replace(env=(env := Ageing())))
    with pytest.warns(UserWarning, match="class Ageing, which an earlier run, seed"):
        returns(cfg)
    assert env.age == 24


def test_a_gymnasium_task_from_make_env_can_be_copied():
    with purerl.make_env("gymnasium/CartPole-v1", num_envs=2) as env:
        env.reset(0)
        twin = plain_copy(env)
        np.testing.assert_array_equal(*(x.step(np.ones(2, int))[0] for x in (twin, env)))


def with_attributes(**attributes):
    vars(env := Ageing()).update(attributes)
    return env


@pytest.mark.parametrize(
    "env",
    [
        Connected(),
        with_attributes(lock=threading.Lock()),
        with_attributes(state=(state := np.zeros(4)), position=state[:2]),
    ],
    ids=["close", "lock", "views"],
)
def test_an_object_that_cannot_be_copied_is_not_evaluated_in_mid_run(env):
    with pytest.raises(ValueError, match=r"eval_episodes is 1.*cannot be copied"):
        returns(CFG.replace(env=env, eval_episodes=1))
    assert env.age == 0


def test_a_callback_may_not_play_in_an_object_that_cannot_be_copied():
    cfg = CFG.replace(env=Connected())
    with pytest.raises(ValueError, match="would cut that run's episodes"):
        purerl.train_seeds(cfg, 1, callback=lambda x, _: purerl.evaluate(cfg, first_seed(x), KEY))


def test_a_new_registration_attribute_or_file_applies_to_the_next_run(monkeypatch, tmp_path):
    def width(cfg):
        return purerl.make_train(cfg).init(KEY).state.spec.observation_space.shape[0]

    (file := tmp_path / "width").write_text("1")
    cfg = CFG.replace(env_options={"width_file": file})
    assert width(cfg) == 1
    file.write_text(" 2")
    assert width(cfg) == 2

    cfg = CFG.replace(env=(env := Ageing()))
    assert width(cfg) == 1
    env.observation_space = spaces.Box(0, 1, (2,))
    assert width(cfg) == 2

    assert width(CFG) == 1
    register(monkeypatch, lambda: Ageing(pay=lambda: 100))
    assert returns(CFG) == [300] * 3


def test_a_log_folder_that_grows_causes_no_launch(launches, tmp_path):
    cfg = CFG.replace(env_options={"log_folder": tmp_path}, num_logs=2)
    assert advanced(cfg, lambda state: (tmp_path / f"at {state.iteration}").touch()) == [10.5, 28.5]
    assert len(launches) == 1


def test_categories_stored_without_their_start_fit_only_the_configs_own_environment():
    env = with_attributes(action_space=spaces.Discrete(2, start=5), step=None)
    received = []
    env.step = lambda action: received.append(action) or Ageing.step(env, action)
    state = purerl.make_train(cfg := CFG.replace(env=env)).init(KEY).state
    stored = state.replace(spec=dataclasses.replace(state.spec, action_space=purerl.Discrete(2)))
    purerl.evaluate(cfg, stored, KEY, 1)
    assert {5, 6} >= set(received) > set()
    with pytest.raises(ValueError, match="start=5"):
        purerl.evaluate(cfg, stored, KEY, 1, env=env)


def test_a_healthy_run_with_evaluation_passes_debug_nans():
    with jax.debug_nans(True):
        assert returns(CFG.replace(eval_episodes=1)) == RETURNS
