import contextlib

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.envs.batch import EnvBatch
from purerl.envs.repeat import ActionRepeat
from purerl.ops.metrics import Episodes
from tests.probes import Constant, Counter, always, as_on_an_accelerator

KEY = jax.random.key(0)


def test_a_time_limit_truncates_and_keeps_the_final_observation():
    rollout = purerl.rollout(Counter(limit=3), always(0), KEY, 7, 2)
    assert rollout.obs[:, 1, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    np.testing.assert_array_equal(rollout.next_obs, rollout.obs + 1)
    np.testing.assert_array_equal(rollout.truncated, rollout.obs[..., 0] == 2)
    np.testing.assert_array_equal(rollout["first"], rollout.obs[..., 0] == 0)
    assert not rollout.terminated.any()


def test_termination_wins_over_the_limit():
    rollout = purerl.rollout(Counter(limit=3, end=3), always(0), KEY, 6)
    assert (rollout.terminated.sum(), rollout.truncated.sum()) == (2, 0)


class WithHistory(Constant):
    """Observes a random start, the last action and fresh noise. `ballast` makes resets dear."""

    observation_space = purerl.Box(0.0, 1.0, (3,))

    def __init__(self, ballast):
        super().__init__(limit=2)
        self.ballast = ballast

    def reset(self, key):
        start = jax.random.uniform(key)
        return (start, jnp.zeros(self.ballast)), jnp.array([start, 0, 0])

    def step(self, key, state, action):
        obs = jnp.array([state[0], action, jax.random.uniform(key)])
        return state, purerl.TimeStep(obs, 0.0, False)


@pytest.mark.parametrize("ballast", [1, 1000])
def test_resets_are_fresh_and_no_draw_repeats(ballast):
    rollout = purerl.rollout(WithHistory(ballast), always(1), KEY, 40, 2)
    starts, noise = rollout.obs[::2, :, 0], rollout.next_obs[..., 2]
    assert len({*starts.ravel().tolist(), *noise.ravel().tolist()}) == 40 + 80
    assert not rollout.obs[::2, :, 1:].any()


def test_a_reward_of_shape_one_is_a_scalar():
    scalar = purerl.rollout(Constant(reward=2), always(0), KEY, 3, 4)
    shaped = purerl.rollout(Constant(reward=np.array([2.0])), always(0), KEY, 3, 4)
    chex.assert_trees_all_equal(scalar, shaped, strict=True)
    assert shaped.reward.shape == (3, 4)


def test_typed_and_raw_keys_give_the_same_rollout():
    keys = jax.random.key(3), jax.random.PRNGKey(3)
    chex.assert_trees_all_equal(*(purerl.rollout(WithHistory(1), always(0), k, 5) for k in keys))


def test_a_simulation_that_blows_up_starts_again():
    class BlowsUp(Counter):
        def observe(self, time):
            return jnp.where(time >= 2, jnp.nan, super().observe(time))

    rollout = purerl.rollout(BlowsUp(limit=None), always(0), KEY, 5)
    assert rollout.obs.ravel().tolist() == [0, 1, 0, 1, 0]


class Metered(Counter):
    def step(self, key, time, action):
        time, step = super().step(key, time, action)
        return time, step.replace(extras={"fuel": 0.5})


@pytest.mark.parametrize(("limit", "end", "length"), [(12, -1, 12), (10, -1, 10), (12, 9, 9)])
def test_action_repeat_keeps_episode_statistics_exact(limit, end, length):
    rollout = purerl.rollout(ActionRepeat(Metered(limit, end), 4), always(0), KEY, 6)
    assert rollout["duration"].ravel().tolist() == [4, 4, length - 8] * 2
    assert rollout["fuel"].sum() == length
    assert rollout.next_obs[2] == length
    metrics = Episodes.start(1).add(rollout).report()[1]
    assert metrics == {"episode_return": length, "episode_length": length, "episode_count": 2}


def test_a_wrapper_passes_on_what_it_does_not_override():
    class Doubled(purerl.Wrapper):
        max_episode_steps = 2

        def step(self, key, state, action):
            state, step = self.env.step(key, state, action)
            return state, step.replace(reward=2 * step.reward)

    env = purerl.Wrapper(Doubled(Constant(limit=9, end=7)))
    assert (env.action_space, env.end) == (purerl.Discrete(2), 7)
    rollout = purerl.rollout(env, always(0), KEY, 4)
    assert (rollout.reward.sum(), rollout.truncated.sum()) == (8, 2)


def test_a_policy_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"actions of shape \(2,\) .* give shape \(\)"):
        purerl.rollout(Constant(), always([0, 1]), KEY, 4)


def test_equal_episodes_report_their_return_exactly():
    def report(count):
        return Episodes.start(1).replace(total=jnp.array([500, 500, 1]) * count).report()[1]

    assert {float(jax.jit(report)(float(n))["episode_return"]) for n in range(1, 100)} == {500}


class Settling(Constant):
    """Its state is tiny, and its reset takes many steps. It tells `resets` of each."""

    def __init__(self, resets):
        super().__init__(limit=5)
        self.tell = lambda _: resets.append(None)

    def reset(self, key):
        settled = jax.lax.fori_loop(0, 2000, lambda _, x: x / 2, jax.random.uniform(key))
        jax.debug.callback(self.tell, settled)
        return super().reset(key)


@pytest.mark.parametrize("platform", [contextlib.nullcontext, as_on_an_accelerator])
def test_a_dear_reset_runs_only_when_an_episode_of_some_seed_has_ended(platform):
    resets = []
    envs = EnvBatch(Settling(resets), 1)

    def times(key, head_start):
        def step(carry, key):
            carry = envs(carry, {"action": jnp.zeros(1, int)}, key)[0]
            return carry, carry.time[0]

        start = envs.reset(key).replace(time=head_start[None])
        return jax.lax.scan(step, start, jax.random.split(key, 6))[1]

    with platform():
        seen = jax.jit(jax.vmap(times))(jax.random.split(KEY), jnp.array([0, 2]))
    assert seen.tolist() == [[1, 2, 3, 4, 0, 1], [3, 4, 0, 1, 2, 3]]
    jax.effects_barrier()
    assert len(resets) == 2 * 3  # Both seeds, at the start and at either's end.
