import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import purerl
from purerl.fast.gathering import take_rows
from purerl.parts import Priorities, Replay
from tests.probes import Counter, always

KEY = jax.random.key(0)
SPEC = purerl.EnvSpec(Counter.observation_space, Counter.action_space)


def filled(replay, fields, spec=SPEC):
    """The ring after all of those rows, and the last iteration."""
    fields = {"valid": np.ones(fields["reward"].shape, bool)} | fields
    ring, add = replay.empty(spec), jax.jit(Replay.add, static_argnums=0)
    for iteration, time in enumerate(range(0, len(fields["reward"]), replay.num_steps)):
        rows = {name: x[time : time + replay.num_steps] for name, x in fields.items()}
        ring = add(replay, ring, rows, iteration)
    return ring, iteration


def counted(steps, num_envs=1, **env):
    return jax.device_get(purerl.rollout(Counter(**env), always(0), KEY, steps, num_envs).fields())


@partial(jax.jit, static_argnames=["replay", "n_step"])
def draw(replay, ring, iteration, n_step=1):
    indices = replay.draw(KEY, 2000, jnp.int32(iteration))
    return replay.transitions(ring, indices, jnp.int32(iteration), 0.9, n_step)[0]


def test_a_row_never_joins_two_episodes():
    replay = Replay(3, 4, 2)
    batch = draw(replay, *filled(replay, counted(20, 2, limit=5)))
    np.testing.assert_array_equal(batch.next_obs, batch.obs + 1)
    assert set(batch.obs.ravel().tolist()) == {0, 1, 2, 3, 4}
    np.testing.assert_allclose(batch.discount, 0.9)


@pytest.mark.parametrize(("ending", "discount"), [({"end": 2}, 0), ({"limit": 2}, 0.81)])
def test_n_step_returns_stop_at_the_episodes_end(ending, discount):
    replay = Replay(8, 1, 2)
    ring, iteration = filled(replay, counted(6, 2, **ending))
    batch = replay.transitions(ring, jnp.array([1]), jnp.int32(iteration), 0.9, 3)[0]
    assert (batch.reward[0], batch.discount[0]) == pytest.approx((1.9, discount))
    assert (batch.obs[0], batch.next_obs[0]) == (0, 2)


def test_size_and_samples_are_right_at_every_fill_level():
    replay, rows = Replay(8, 1, 1), counted(11, limit=None)
    for items in range(1, 12):
        ring, iteration = filled(replay, {name: x[:items] for name, x in rows.items()})
        batch = draw(replay, ring, iteration, n_step=3)
        held, counts = np.unique(batch.obs, return_counts=True)
        assert held.tolist() == list(range(max(items - 8, 0), items))
        assert replay.size(iteration) == len(held)
        assert items == 1 or stats.chisquare(counts).pvalue > 0.001
        # No sequence runs from the newest row on to the oldest.
        np.testing.assert_array_equal(batch.next_obs, np.minimum(batch.obs + 3, items))
        np.testing.assert_allclose(batch.discount, 0.9 ** (batch.next_obs - batch.obs)[:, 0], 1e-6)


def test_n_step_returns_follow_durations_and_stop_before_a_bad_row():
    replay, spec = Replay(5, 1, 1), dataclasses.replace(SPEC, has_duration=True)
    rows = counted(5, limit=None) | {
        "duration": np.array([[2], [3], [1], [1], [1]]),
        "valid": np.array([[True], [True], [False], [True], [True]]),
    }
    ring, iteration = filled(replay, rows, spec)
    batch = replay.transitions(ring, jnp.array([0, 2]), jnp.int32(iteration), 0.9, 4)[0]
    assert (batch.reward[0], batch.discount[0]) == pytest.approx((1.81, 0.9**5))
    assert batch.weight.tolist() == [1, 0]


def test_the_position_survives_the_last_iteration():
    replay, last = Replay(7, 2, 3), jnp.int32(2**31 - 2)
    assert (replay.start(last), replay.size(last)) == ((2**31 - 2) % 7 * 6, 42)


@pytest.mark.parametrize("size", [7, 300])
def test_prioritised_draws_follow_the_errors(size):
    rows, errors = np.array([0, 2, size - 2, size - 1]), np.array([1.0, -4.0, 9.0, 16.0])

    @jax.jit
    def draws(key, errors):
        priorities = Priorities.empty(size).add(rows).update(rows, errors, 0.5)
        return priorities.add(jnp.array([3])).draw(key, 20_000, 0.5)

    indices, weights = draws(KEY, errors)
    expected = dict(sorted({**dict(zip(rows, [1, 2, 3, 4], strict=True)), 3: 4}.items()))
    drawn, counts = np.unique(indices, return_counts=True)
    assert drawn.tolist() == list(expected)
    assert stats.chisquare(counts, np.array([*expected.values()]) / 14 * 20_000).pvalue > 0.001
    np.testing.assert_allclose(weights, [expected[i] ** -0.5 for i in indices.tolist()], 1e-5)


def test_priorities_leave_no_residue_in_their_sums():
    rows = jnp.arange(300)
    update = jax.jit(lambda priorities, error: priorities.update(rows, jnp.full(300, error), 1.0))
    after = update(update(Priorities.empty(300), 1e9), 1e-3)
    assert after.levels[-1].sum() == pytest.approx(0.3003, rel=1e-4)


@pytest.mark.parametrize("shape", [(2**19,), (2**15, 3), (8, 2)])
def test_taking_rows_is_indexing(shape):
    arrays = np.random.default_rng(0).random((2, *shape), np.float32)
    indices = np.int32([[0, shape[0] - 1, 5, 5], [7, 1, 2, 0]])
    np.testing.assert_array_equal(jax.jit(take_rows)(arrays[0], indices[0]), arrays[0][indices[0]])
    lanes = jax.jit(jax.vmap(take_rows))(arrays, indices)
    np.testing.assert_array_equal(lanes, [arrays[0][indices[0]], arrays[1][indices[1]]])
