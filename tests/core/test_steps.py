from functools import partial

import chex
import jax
import numpy as np
import pytest

import purerl
from purerl import EnvBatch, Rollout, chain, make_env, replay, unroll
from tests.probes import slow

KEY = jax.random.key(0)


def clock(time, row, key):
    return time + 1, {"obs": time, "noise": jax.random.normal(key)}


def policy(weight):
    return lambda carry, row, key: (
        carry,
        {"mean": weight * row["obs"], "action": jax.random.normal(key)},
    )


def score(carry, row, key):
    return carry, {"error": row["action"] - row["mean"]}


def test_each_step_sees_earlier_fields_and_has_its_own_key():
    carry, rollout = unroll(chain(clock, policy(2.0), score), (0.0, None, None), KEY, 5)
    assert carry == (5, None, None)
    np.testing.assert_allclose(rollout["error"], rollout.action - 2 * np.arange(5), rtol=1e-6)
    assert len({*rollout.action.tolist(), *rollout["noise"].tolist()}) == 10


@pytest.mark.parametrize("seed", [0, 1, slow(2)])
def test_the_laws_hold_for_a_random_agent_batch_and_split(seed):
    rng, keys = np.random.default_rng(seed), jax.random.split(jax.random.key(seed), 3)
    num_envs, before, after = rng.integers(1, 6, 3).tolist()
    cfg = purerl.A2CConfig(
        env="gymnax/Pendulum-v1",
        env_options={"max_steps_in_episode": 3},
        hidden_sizes=(4,),
        recurrent=(None, "gru", "lstm")[seed],
        memory_size=4,
        num_minibatches=1,
    )
    agent, envs = purerl.make_agent(cfg), EnvBatch(make_env(cfg.env, **cfg.env_options), num_envs)

    @jax.jit
    def both_sides():
        act, memory = partial(agent.act, agent.init(keys[0])), agent.init_memory(num_envs)
        step, start = chain(act, envs), (memory, envs.reset(keys[1]))
        row_keys = jax.random.split(keys[2], before + after)
        end, whole = unroll(step, start, row_keys, before + after)
        middle, head = unroll(step, start, row_keys[:before], before)
        carry, tail = unroll(step, middle, row_keys[before:], after)
        in_two = carry, Rollout.concatenate([head, tail], axis=0)
        return (in_two, replay(act, memory, whole)), ((end, whole), (end[0], whole))

    chex.assert_trees_all_close(*both_sides(), atol=1e-6)


def test_parts_of_a_rollout():
    grid = np.arange(12).reshape(4, 3)
    rollout = Rollout(obs={"x": grid[..., None]}, reward=grid, extras={"cost": -grid})
    np.testing.assert_array_equal(rollout[1:3]["cost"], -grid[1:3])
    np.testing.assert_array_equal(rollout[:, np.array([2, 0])].reward, grid[:, [2, 0]])
    chex.assert_trees_all_equal(
        jax.device_get(Rollout.concatenate([rollout[:, :1], rollout[:, 1:]])),
        jax.tree.map(np.int32, rollout),
    )
    windows = rollout.windows([0, 1, 3], 2)
    np.testing.assert_array_equal(windows.obs["x"][..., 0], [[0, 4, 8], [3, 7, 11]])


def test_replay_keeps_actions_refreshes_the_rest_and_has_gradients():
    _, rollout = unroll(chain(clock, policy(2.0), score), (0.0, None, None), KEY, 5)

    def again(weight):
        return replay(chain(policy(weight), score), (None, None), rollout)[1]

    chex.assert_trees_all_close(again(2.0), rollout)
    np.testing.assert_allclose(again(3.0)["error"], rollout.action - 3 * np.arange(5), rtol=1e-6)
    assert jax.grad(lambda weight: again(weight)["error"].sum())(2.0) == -10


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="Two steps write the field 'noise'"):
        unroll(chain(clock, clock), (0.0, 0.0), KEY, 2)
    with pytest.raises(KeyError, match=r"'action'\nThe row holds \['noise', 'obs'\]"):
        unroll(chain(clock, score), (0.0, None), KEY, 2)
    with pytest.raises(ValueError, match="needs a tuple of as many carries"):
        unroll(chain(clock, score), 0.0, KEY, 2)
    with pytest.raises(KeyError, match="Did you mean 'noise'"):
        unroll(clock, 0.0, KEY, 2)[1]["nois"]
