import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import purerl
from tests.envs.hosts.doubles import lab_config
from tests.probes import tiny

KEY = jax.random.key(0)


def box(size):
    return gymnasium.spaces.Box(-np.inf, np.inf, (size,))


class CartAndPole:
    """Isaac Lab's DirectMARLEnv. Each agent sees the time, and is paid for actions near its aim."""

    possible_agents = ("pole", "cart")  # Not in sorted order.
    num_envs, device, unwrapped = 4, "cpu", property(lambda self: self)

    def __init__(self, state_space=-1):
        self.cfg = lab_config(final_obs=True, state_space=state_space)
        self.observation_spaces = {"pole": box(1), "cart": box(2)}
        self.action_spaces, self.state_space = {"pole": box(2), "cart": box(1)}, box(3)
        self.time, self.extras = torch.zeros(4, 1), {"pole": {}, "cart": {}}

    def reset(self, seed=None, options=None):
        self.time[:] = 0
        return self.observe(), self.extras

    def step(self, actions):
        assert {name: x.shape for name, x in actions.items()} == {"pole": (4, 2), "cart": (4, 1)}
        self.time += 1
        aims = {"pole": 0.5, "cart": -0.5}
        rewards = {name: -(x - aims[name]).square().sum(1) for name, x in actions.items()}
        is_late, never = self.time[:, 0] == 3, torch.zeros(4, dtype=torch.bool)
        if is_late.any():
            for name, x in self.observe().items():
                self.extras[name]["final_obs"] = x
            self.time[is_late] = 0
        fallen = {"pole": ~never, "cart": never}  # One alone ends nothing.
        return self.observe(), rewards, fallen, dict.fromkeys(aims, is_late), self.extras

    def observe(self):
        return {"pole": self.time.clone(), "cart": self.time.repeat(1, 2)}

    def close(self):
        pass

    def state(self):
        return 10 * self.time.repeat(1, 3)


@pytest.mark.parametrize(("state_space", "last_state"), [(-1, 3), (3, 20)])
def test_a_multi_agent_task_is_a_team(state_space, last_state):
    env = purerl.make_env(CartAndPole(state_space), world_state=True)
    assert env.team == purerl.Team(["pole", "cart"])
    rows = purerl.rollout(env, lambda *_: jnp.array([[0.5, 2.5], [0.5, 9.0]]), KEY, 4)[:, 0]
    np.testing.assert_array_equal(rows["agent_rewards"], [[-4, -1]] * 4)
    assert (rows.truncated.tolist(), rows.terminated.any()) == ([False, False, True, False], False)
    np.testing.assert_array_equal(rows.next_obs["obs"][2], [[3, 0], [3, 3]])
    np.testing.assert_array_equal(rows.next_obs["world_state"][2], np.full((2, 3), last_state))
    assert not rows.obs["world_state"][3].any()


@pytest.mark.slow
def test_mappo_learns_in_it():
    fields = {"total_timesteps": 8192, "learning_rate": 1e-2, "gamma": 0.0}
    cfg = tiny(CartAndPole(), env_options={"world_state": True}, **fields)
    policy = purerl.make_policy(cfg, purerl.make_train(cfg)(KEY).state)
    action = policy({"obs": np.zeros((2, 2))})
    np.testing.assert_allclose(action.ravel()[:3], [0.5, 0.5, -0.5], atol=0.2)
