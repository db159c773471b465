import json

import gymnasium
import jax
import minari
import numpy as np
import pytest

import purerl
from purerl.agents.imitation import demonstrations
from tests.probes import Counter, Matching, Sacrifice, tiny

KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root"))
    monkeypatch.chdir(tmp_path)


def untrained(cfg):
    return cfg, jax.jit(purerl.make_agent(cfg).init)(KEY)


def cloning(source, env="gymnasium/CartPole-v1"):
    sizes = {"total_timesteps": 64, "num_envs": 2, "num_steps": 4, "learning_rate": 1e-2}
    return purerl.BCConfig(env=env, demonstrations=source, hidden_sizes=(16,), **sizes)


@pytest.fixture
def recorded():
    """By Minari's own collector, of an expert that pushes the way that the pole turns."""
    env = minari.DataCollector(gymnasium.make("CartPole-v1"))
    for seed in range(4):
        (obs, _), is_over = env.reset(seed=seed), False
        while not is_over:
            obs, _, *ends, _ = env.step(int(obs[2] + obs[3] > 0))
            is_over = any(ends)
    with pytest.warns(UserWarning, match="None"):
        return env.create_dataset("cartpole/lean-v0")


def test_an_id_a_folder_and_a_dataset_are_the_same_demonstrations(recorded, tmp_path):
    sources = "minari/cartpole/lean-v0", tmp_path / "root/cartpole/lean-v0", recorded
    states = [purerl.make_train(cloning(source))(KEY).state for source in sources]
    for state in states[1:]:
        jax.tree.map(np.testing.assert_array_equal, state.params, states[0].params)
    episode, policy = recorded[0], purerl.make_policy(cloning(None), states[0])
    assert np.mean(policy(episode.observations[:-1]) == episode.actions) > 0.85


def test_a_run_on_a_dataset_loads_without_it(recorded, tmp_path):
    purerl.run(cloning("minari/cartpole/lean-v0"), "run", 1)
    minari.delete_dataset("cartpole/lean-v0")
    assert purerl.load("run")[1].iteration == 8
    with pytest.raises(FileNotFoundError, match="minari download cartpole/lean-v0"):
        purerl.run(cloning("minari/cartpole/lean-v0"), "run", 1, resume=True)


def test_a_dataset_that_is_damaged_too_large_or_would_run_code_is_refused(
    recorded, tmp_path, monkeypatch
):
    data = tmp_path / "root/cartpole/lean-v0/data"

    def refused(message):
        with pytest.raises(ValueError, match=message):
            purerl.make_train(cloning(data))

    with monkeypatch.context() as patch:
        patch.setattr(demonstrations, "MAX_BYTES", 1000)
        refused("lean-v0")
    (data / "main_data.hdf5").write_bytes((data / "main_data.hdf5").read_bytes()[:3000])
    refused("cannot be read as a Minari dataset.*record it again")
    metadata = json.loads((data / "metadata.json").read_text())
    del metadata["action_space"]
    (data / "metadata.json").write_text(json.dumps(metadata))
    refused("has no action_space")


def test_saved_episodes_are_whole_and_end_in_their_last_observation():
    cfg, state = untrained(tiny(Counter(limit=3), recurrent="gru"))
    folder = purerl.save_minari(cfg, state, KEY, "counter-v0", 70)
    dataset = minari.load_dataset("counter-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (70, 210)
    episode = dataset[69]
    assert episode.observations.tolist() == [[0], [1], [2], [3]]
    assert (episode.truncations.tolist(), episode.rewards.sum()) == ([False, False, True], 3)
    assert purerl.make_train(cloning(folder, Counter())).num_logs == 8

    with pytest.raises(FileExistsError, match="another dataset_id"):
        purerl.save_minari(cfg, state, KEY, "counter-v0")
    with pytest.raises(ValueError, match=r"dataset_id is '\.\./up-v0'"):
        purerl.save_minari(cfg, state, KEY, "../up-v0")
    assert len(minari.load_dataset("counter-v0")) == 70


def test_episodes_of_one_step_are_read_back():
    folder = purerl.save_minari(*untrained(tiny(Matching())), KEY, "matching-v0", 30)
    assert purerl.make_train(cloning(folder, Matching())).num_logs == 8


@pytest.mark.parametrize("env", ["envpool/CartPole-v1", Sacrifice(), "jumanji/Game2048-v1"])
def test_saved_episodes_lie_in_the_datasets_spaces(env):
    purerl.save_minari(*untrained(tiny(env)), KEY, "own/any-v0", 6, greedy=False)
    dataset = minari.load_dataset("own/any-v0")
    for episode in dataset:
        assert np.flatnonzero(episode.terminations).tolist() == [len(episode) - 1]
        assert dataset.observation_space.contains(
            jax.tree.map(lambda x: x[-1], episode.observations)
        )
        assert dataset.action_space.contains(episode.actions[0])
