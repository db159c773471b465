import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.ops.objectives import discounted_sum
from purerl.parts import generalized_advantages
from tests.probes import Constant, always, tiny

KEY = jax.random.key(0)


class Waits(purerl.OptionsWrapper):
    """Safe plans end by the seventh step."""

    def plan(self, time, option):
        return jnp.zeros(max(self.lengths), int)

    def is_safe(self, time, actions, length):
        return time + length <= 7


def test_an_option_is_cut_by_the_time_limit_and_by_termination():
    for inner, field in [(Constant(limit=7), "truncated"), (Constant(None, end=7), "terminated")]:
        rows = purerl.rollout(Waits(inner, [1, 5]), always(1), KEY, 3)
        assert rows["duration"].ravel().tolist() == rows.reward.ravel().tolist() == [5, 2, 5]
        assert rows[field].ravel().tolist() == [False, True, False]


def test_the_mask_falls_back_to_the_first_option():
    rows = purerl.rollout(Waits(Constant(limit=20), [3, 1, 5], masked=True), always(0), KEY, 5)
    masks = ["".join(map(str, row)) for row in np.int8(rows.obs["action_mask"][:, 0])]
    assert masks == ["111", "110", "010", "100", "100"]
    assert rows["duration"].ravel().tolist() == [3, 3, 1, 1, 1]


def test_with_margins_the_mask_falls_back_to_the_best_and_the_policy_sees_them():
    class Graded(Waits):
        def safety_margin(self, time, actions, length):
            return jnp.stack([7.0 - time - length, -9.0])

    env = Graded(Constant(limit=20), [5, 3, 4], masked=True, show_margins=True, abort=False)
    obs = purerl.rollout(env, always(0), KEY, 2).obs
    assert obs["action_mask"][:, 0].tolist() == [[True] * 3, [False, True, False]]
    assert obs["margins"][1, 0].tolist() == [[-3, -9], [-1, -9], [-2, -9]]


@pytest.mark.parametrize(
    ("terminated", "advantages"),
    [(True, (2.6498, 0.9030, 0.48505)), (False, (3.2359, 1.5877, 1.2613))],
)
def test_advantages_discount_by_duration(terminated, advantages):
    duration, last = np.array([5, 2, 3]), np.array([False, False, True])
    reward = discounted_sum(0.5 * (np.arange(5) < duration[:, None]), 0.99)
    np.testing.assert_allclose(reward, (2.4505, 0.995, 1.48505), atol=1e-4)
    values = np.array([2, 1.5, 1, 0.8], np.float32)
    ends = last & terminated, last & (not terminated)
    found = generalized_advantages(reward, values[:-1], values[1:], *ends, 0.99**duration, 0.9)
    np.testing.assert_allclose(found, advantages, atol=1e-4)


def test_values_do_not_depend_on_how_steps_are_grouped():
    fields = {"gamma": 0.5, "total_timesteps": 64 * 100, "learning_rate": 1e-2}
    cfg = tiny(Waits(Constant(limit=9), [1, 4]), **fields)
    state, metrics = jax.jit(purerl.make_train(cfg))(KEY)
    assert purerl.make_agent(cfg).value(state, jnp.zeros(1)) == pytest.approx(2, abs=0.02)
    assert metrics["episode_return"][-1] == metrics["episode_length"][-1] == 9


def test_a_wrong_plan_is_named():
    class Short(Waits):
        def plan(self, time, option):
            return jnp.zeros(2, int)

    with pytest.raises(ValueError, match=r"Short.plan gives shape \(2,\); give \(3,\)"):
        purerl.make_train(tiny(Short(Constant(), [3])))


@pytest.mark.parametrize(
    ("change", "factor"),
    [
        (lambda step: step.replace(reward=step.reward - 3), 1),
        (lambda step: step.replace(reward=0.5 * step.reward + 1), 0.5),
        (lambda step: step.replace(reward=jnp.minimum(step.reward, 1)), 0),
        (
            lambda step: step.replace(
                reward=2 * step.reward, extras={"step_rewards": 2 * step.extras["step_rewards"]}
            ),
            2,
        ),
    ],
)
def test_a_wrapper_that_scales_the_reward_scales_each_steps(change, factor):
    class Changed(purerl.Wrapper):
        def step(self, key, state, action):
            state, step = self.env.step(key, state, action)
            return state, change(step)

    rows = purerl.rollout(Changed(Waits(Constant(limit=9), [2, 3])), always(0), KEY, 1)
    assert rows["step_rewards"].ravel().tolist() == [factor, factor, 0]
