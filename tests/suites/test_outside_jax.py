import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pettingzoo
import pytest
from ale_py.vector_env import AtariVectorEnv

import purerl
from tests.probes import all_finite, tiny

KEY = jax.random.key(0)


@pytest.mark.parametrize("id", ["atari/SpaceInvaders", "envpool/SpaceInvaders-v5"])
def test_logs_have_whole_games_and_agents_learn_from_lives_and_signs(id):
    rows = jax.device_get(
        purerl.rollout(id, lambda _, key: jax.random.randint(key, (), 0, 6), KEY, 1200)
    )
    game = rows[: np.argmax(rows.terminated) + 1]
    assert game.terminated[-1]
    assert game["training_terminated"].sum() == 3
    assert game.reward.max() >= 10
    np.testing.assert_array_equal(game["training_reward"], game.reward > 0)
    assert (game.obs.dtype, game.obs.shape[2:]) == (np.uint8, (4, 84, 84))


def test_envpool_tells_atari_from_other_games_and_knows_unbounded_observations(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # ViZDoom writes its settings there.
    with purerl.make_env("envpool/Pong-v5", gray_scale=False) as colour:
        assert (len(colour.extras), colour.stacks_frames) == (2, False)
    with purerl.make_env("envpool/D1Basic-v1") as doom:
        assert not doom.extras
    with purerl.make_env("envpool/CartpoleBalance-v1") as cart:
        assert (cart.observation_space["position"].low == -np.inf).all()
    with purerl.make_env("atari/Pong", ActionDelay=1) as delayed:
        assert delayed.stacks_frames


def test_atari_gives_ales_own_frames():
    theirs = AtariVectorEnv("pong", 2)
    with purerl.make_env("atari/Pong", num_envs=2) as ours:
        np.testing.assert_array_equal(ours.reset(7), theirs.reset(seed=7)[0])
        for action in np.random.default_rng(0).integers(6, size=(20, 2)):
            np.testing.assert_array_equal(ours.step(action)[0], theirs.step(action)[0])


def test_dqn_atari_stores_each_frame_once_and_learns_from_every_step():
    cfg = purerl.preset("dqn-atari")
    ring = jax.eval_shape(purerl.make_agent(cfg).init, KEY).extras["replay"]
    assert 7e9 < sum(x.size * x.dtype.itemsize for x in ring.values()) < 7.1e9

    small = {"total_timesteps": 200, "learning_starts": 100, "buffer_size": 120, "target_period": 5}
    state, metrics = purerl.make_train(cfg.replace(**small, batch_size=8, num_logs=1))(KEY)
    assert (metrics["update_count"], metrics["skipped_update_count"]) == (25, 0)
    assert (state.extras["replay"]["sources"] >= -1).all()
    online, target = state.params["critic"], state.params["target"]["critic"]
    jax.tree.map(lambda *x: np.testing.assert_allclose(*x, atol=1e-7), online, target)


class Relay(pettingzoo.ParallelEnv):
    """ "short" leaves after one step, and "long" runs into a time limit after three."""

    possible_agents = ("short", "long")

    def observation_space(self, agent):
        return gymnasium.spaces.Box(0, 9, (1 if agent == "short" else 2,))

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(2 if agent == "short" else 3, start=1)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self.observe(), {"long": {"action_mask": np.int8([1, 0, 1])}}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(agent).contains(x) for agent, x in actions.items())
        self.time += 1
        obs, left = self.observe(), {x: x == "short" for x in actions}
        self.agents = ["long"] * (self.time < 3)
        return obs, dict(actions), left, dict.fromkeys(actions, self.time == 3), {}

    def observe(self):
        return {x: np.full(self.observation_space(x).shape, self.time) for x in self.agents}


def test_agents_that_differ_are_padded_and_one_that_leaves_is_dead():
    purerl.register_env("test/Relay", Relay)
    rows = jax.device_get(purerl.rollout("test/Relay", lambda *_: jnp.array([1, 2]), KEY, 4, 2))
    rows = jax.tree.map(lambda x: x[:, 1], rows)
    np.testing.assert_array_equal(rows["agent_rewards"], [[2, 3], [0, 3], [0, 3], [2, 3]])
    np.testing.assert_array_equal(rows.next_obs["obs"][::2], [[[1, 0], [1, 1]], [[0, 0], [3, 3]]])
    np.testing.assert_array_equal(rows.next_obs["alive"], [[False, True]] * 4)
    np.testing.assert_array_equal(rows.obs["action_mask"][0], [[1, 1, 0], [1, 0, 1]])
    assert (rows.truncated.tolist(), rows.terminated.any()) == ([False, False, True, False], False)


def test_a_team_learns_outside_jax():
    purerl.register_env("test/Relay", Relay)
    cfg = tiny(
        "test/Relay",
        total_timesteps=2048,
        learning_rate=1e-2,
        env_options={"History": 2, "world_state": True},
    )
    played = purerl.evaluate(cfg, purerl.make_train(cfg)(KEY).state, KEY, 2)
    np.testing.assert_array_equal(
        [played.extras[f"return/{x}"][0] for x in Relay.possible_agents], [2, 9]
    )


def test_mappo_sees_a_pettingzoo_tasks_own_state():
    options = {"world_state": True, "continuous_actions": True}
    cfg = tiny("pettingzoo/mpe2/simple_speaker_listener_v4", env_options=options)
    state = purerl.make_train(cfg)(KEY).state
    assert state.spec.observation_space["world_state"].shape == (2, 14)
    assert all_finite(state.params)


def test_an_environment_whose_agents_take_turns_is_refused():
    with pytest.raises(ValueError, match="take turns; use its parallel_env"):
        purerl.make_env(pettingzoo.make("aec", "classic/rps-v2"))
