"""What a simulator gives besides its observations, in whatever form."""

import gymnasium
import jax
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

import purerl

KEY = jax.random.key(0)


class Chatty(gymnasium.Env):
    """Episodes of two steps. The odd one succeeds, and its infos are of other types throughout."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, is_odd=False):
        self.is_odd = is_odd

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {"time": 99, "level": "easy" if self.is_odd else 1}

    def step(self, action):
        self.time += 1
        info = {"time": self.time, "contacts": np.zeros(2 + self.is_odd), 7: None}
        if self.is_odd:
            info |= {"cause": "fell", "goal": {"distance": np.array([4.0])}, "share": 0.5}
        else:
            info |= {"cause": 3, "goal": None, "share": 0}
        if self.time == 2:
            info["is_success"] = np.bool_(self.is_odd)
        return np.float32([self.time]), np.array([1.0]), np.array([self.time == 2]), False, info


class Batched(VectorEnv):
    """It gathers no infos, and resets in the same step."""

    num_envs, metadata = 2, {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space, single_action_space = Chatty.observation_space, Chatty.action_space

    def reset(self, *, seed=None, options=None):
        return torch.zeros(2, 1), {}

    def step(self, action):
        ended, obs = np.array([True, False]), torch.zeros(2, 1)
        last = {"time": np.array([5, 0]), "_time": ended}
        info = {"time": np.array([99, 1]), "final_info": last, "_final_info": ended}
        return obs, torch.ones(2, 1), ended, ended & False, info | {"final_obs": obs}


def pair(mode):
    return SyncVectorEnv([Chatty, lambda: Chatty(is_odd=True)], autoreset_mode=mode)


def config(env):
    sizes = {"num_envs": 2, "num_steps": 6, "total_timesteps": 12, "hidden_sizes": (4,)}
    return purerl.A2CConfig(env=env, **sizes)


def logged(metrics):
    return {name[4:]: float(x[0]) for name, x in metrics.items() if name.startswith("env/")}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_numbers_in_uneven_infos_are_logged_and_evaluated(mode):
    state, metrics = purerl.make_train(cfg := config(pair(mode)))(KEY)
    same = {"cause": 3, "goal/distance": 4, "share": 0.25, "is_success": 0.5}
    final = {f"final/{name}": x for name, x in (same | {"time": 2}).items()}
    assert logged(metrics) == same | {"time": 1.5} | final
    assert metrics["episode_return"] == 2

    extras = purerl.evaluate(cfg, state, KEY, 3).extras
    np.testing.assert_array_equal(extras["is_success"], [0, 1, 0])
    np.testing.assert_array_equal(extras["goal/distance"], [np.nan, 4, np.nan])


def steps_of(env, count):
    env = purerl.make_env(env)
    env.reset(0)
    return [env.step(np.zeros(env.num_envs, int))[1] for _ in range(count)][-1]


def test_a_vectors_wrappers_may_add_numbers_or_make_a_list():
    metrics = steps_of(RecordEpisodeStatistics(pair(AutoresetMode.NEXT_STEP)), 2).metrics
    assert (metrics["episode/l"].tolist(), metrics["share"].tolist()) == ([2, 2], [0, 0.5])
    lone = SyncVectorEnv([Chatty], autoreset_mode=AutoresetMode.SAME_STEP)
    assert steps_of(DictInfoToList(lone), 1).metrics["time"].tolist() == [1]


def test_a_vector_of_its_own_gives_the_last_info_of_an_episode():
    timestep = steps_of(Batched(), 1)
    assert {name: x.tolist() for name, x in timestep.metrics.items()} == {"time": [5, 1]}
    assert timestep.reward.tolist() == [1, 1]


class Wordy(purerl.HostEnv):
    observation_space, action_space, num_envs = purerl.Box(0, 9, (1,)), purerl.Discrete(2), 2

    def __init__(self, metrics):
        self.told = metrics

    def reset(self, seed):
        return np.zeros((2, 1))

    def step(self, action):
        obs = np.zeros((2, 1))
        return obs, purerl.TimeStep(obs, np.ones(2), np.array([True, False]), metrics=self.told)


def test_a_host_env_logs_its_timesteps_metrics():
    told = {"speed": torch.tensor([1.0, 3.0]), "goal": {"level": 2, "seen": [np.nan, 1]}}
    metrics = logged(purerl.make_train(config(Wordy(told)))(KEY).metrics)
    assert np.isnan(metrics.pop("final/goal/seen"))
    means = {"speed": 2, "goal/level": 2, "goal/seen": 1}
    assert metrics == means | {"final/speed": 1, "final/goal/level": 2}


def test_too_many_names_are_cut_off_aloud():
    told = {f"joint_{index}": index for index in range(150)} | {"is_success": True}
    with pytest.warns(UserWarning, match="more than 100 names"):
        metrics = logged(purerl.make_train(config(Wordy(told)))(KEY).metrics)
    assert (len(metrics), metrics["final/is_success"]) == (200, 1)


class Gives(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space, obs, reward=1.0):
        self.observation_space, self.obs, self.reward = space, obs, reward

    def reset(self, *, seed=None, options=None):
        return self.obs, None

    def step(self, action):
        return self.obs, self.reward, [True], torch.tensor(False), None


@pytest.mark.parametrize(
    ("space", "obs"),
    [
        (spaces.Box(0, 9, (1,)), [3]),
        (spaces.Box(0, 9, (1,)), 3.0),
        (spaces.Box(0, 9, (1,)), torch.tensor([3.0], requires_grad=True)),
        (spaces.Box(0, 9, (1,), np.uint8), np.array([3])),
        (spaces.Discrete(4), np.array([3])),
        (spaces.Dict(x=spaces.Tuple([spaces.Discrete(4)])), {"x": [torch.tensor(3)]}),
    ],
)
def test_values_may_be_lists_scalars_and_tensors(space, obs):
    timestep = steps_of(Gives(space, obs, torch.tensor([2.0])), 1)
    assert [x.item() for x in jax.tree.leaves(timestep.obs)] == [3]
    assert [timestep.reward[0], timestep.terminated[0], timestep.truncated[0]] == [2, True, False]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Gives(spaces.Box(0, 255, (1,), np.uint8), np.array([300])), "300, which uint8 cannot"),
        (Gives(spaces.Discrete(4), 1.5), "1.5, which int64 cannot"),
        (Gives(spaces.Box(0, 9, (2,)), [1]), r"Gives.reset gives obs as an array of shape \(1,\)"),
        (Gives(spaces.Discrete(4), 1, [1, 2]), r"reward as \[1, 2\]; give one number"),
    ],
)
def test_a_value_that_does_not_fit_is_named(env, message):
    with pytest.raises(ValueError, match=message):
        steps_of(SyncVectorEnv([lambda: env]), 1)
