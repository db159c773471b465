import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from tests.probes import Constant, Matching, all_finite, slow, start, tiny

KEY = jax.random.key(0)


class Rewards(purerl.Config):
    """An agent of a user's own, which logs the rewards that it is given."""

    def build(self, spec):
        def act(state, memory, row, key, *, greedy=False):
            return memory, {"action": jnp.zeros(len(row["first"]), int)}

        def update(state, rollout, key):
            return state.replace(extras={}), {"reward": rollout.reward[-1]}

        return purerl.Agent(
            init=lambda key: purerl.TrainState(spec), act=act, update=update, value=abs
        )


def test_any_agent_is_paid_more_for_what_it_has_not_seen():
    cfg = Rewards(env=Matching(), num_envs=4, num_steps=8, rnd_coef=1.0, rnd_learning_rate=0.01)
    agent, state, rollout = start(cfg)
    rollout = rollout.replace(
        reward=0 * rollout.reward, next_obs=jnp.tile(jnp.arange(4) % 2, (8, 1))
    )
    update = jax.jit(agent.update)
    for _ in range(150):
        state = update(state, rollout, KEY)[0]
    paid = update(state, rollout.replace(next_obs=rollout.next_obs.at[-1, 0].set(2)), KEY)[1][
        "reward"
    ]
    assert paid[0] > 20 * paid[1:].max() > 0


@pytest.mark.parametrize(
    "algorithm", [purerl.DQNConfig, slow(purerl.PPOConfig), slow(purerl.PQNConfig)]
)
def test_the_bonus_follows_its_schedule_and_stays_out_of_returns(algorithm):
    schedules = {"rnd_coef": purerl.LinearSchedule(until=0.5)}
    cfg = tiny(Constant(), algorithm, rnd_coef=1.0, schedules=schedules)
    state, metrics = purerl.make_train(cfg)(KEY)
    assert all_finite(state.params)
    assert metrics["episode_return"].tolist() == [5] * 4
    np.testing.assert_array_equal(metrics["rnd_bonus"][2:], 0)


@pytest.mark.slow
def test_with_a_weight_of_zero_the_agent_learns_as_without():
    states = [purerl.make_train(tiny(Matching(), rnd_coef=x))(KEY).state for x in (None, 0)]
    jax.tree.map(np.testing.assert_allclose, *(state.params for state in states))
