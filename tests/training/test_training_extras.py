"""`training_reward` and `training_terminated`, which reach learning and not the logs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from tests.probes import Constant, Rivals, Sacrifice, slow, tiny


class Shaped(purerl.Wrapper):
    def __init__(self, env, **extras):
        super().__init__(env)
        self.given = extras

    def step(self, key, state, action):
        state, step = self.env.step(key, state, action)
        return state, step.replace(extras=self.given)


class Twice(purerl.OptionsWrapper):
    def plan(self, state, option):
        return jnp.zeros(2, int)


class Watching(purerl.PPOConfig):
    def build(self, spec):
        def update(state, rows, key):
            return state, {"paid": rows.reward.mean(), "ends": rows.terminated.mean()}

        return super().build(spec).replace(update=update)


def watched(env):
    metrics = purerl.make_train(tiny(env, Watching, gamma=0.5, num_logs=1))(
        jax.random.key(0)
    ).metrics
    return [metrics[name][0] for name in ("paid", "ends", "episode_return")]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (
            Shaped(Constant(end=4), training_reward=np.array([3]), training_terminated=0.0),
            [3, 0.25, 4],
        ),
        slow(Shaped(Constant(end=4), training_terminated=True), [1, 1, 4]),
        slow(
            Twice(Shaped(Constant(end=4), training_reward=2, training_terminated=1), [2]), [3, 1, 4]
        ),
        slow(Shaped(Constant(end=4), agent_rewards={"own": 5.0}), [1, 0.25, 4]),
        slow(Shaped(Rivals(), training_reward=np.array([1, 4])), [2.5, 0]),
        slow(Shaped(Sacrifice(), training_reward=7), [7]),
    ],
)
def test_an_agent_learns_from_them_and_true_ends_stay(env, expected):
    np.testing.assert_allclose(watched(env)[: len(expected)], expected)


def test_one_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"training_reward as an array of shape \(2,\); give one"):
        watched(Shaped(Constant(), training_reward=np.ones(2)))
