import itertools
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.envs.tasks.factory import TWO_DOORS, parse_plan
from purerl.fast.gathering import random_subset
from purerl.fast.keys import light_key

KEY = jax.random.key(0)
ENV = purerl.make_env("purerl/Factory")
STEP = jax.jit(ENV.step)


def play(position, dirty, actions):
    """The state at the start and after each action, and the steps."""
    dirt = np.zeros(ENV.plan.walls.shape, bool)
    dirt[tuple(np.transpose(dirty))] = True
    states, steps = [jax.jit(ENV.start)(np.int32(position), np.pad(dirt, 2))[0]], []
    for action in actions:
        state, step = STEP(KEY, states[-1], action)
        states.append(state)
        steps.append(step)
    return states, steps


def picture(state):
    wall, door, _, dirt = np.asarray(state.frames[-1])
    cells = np.select([wall < 0, wall == 1, door == 1, dirt > 0], list("?#D*"), ".")
    return " ".join(map("".join, cells)), pytest.approx(float(state.frames[-1].sum()), abs=1e-4)


def test_worked_example_a():
    states, steps = play((1, 1), [(1, 2), (3, 3)], [9, 0, 1, 9, 9, 5, 2, 9])
    first = np.asarray(states[0].frames)
    hidden = first[0, 0] < 0
    assert (hidden.sum(), hidden[0].all(), hidden[:, 0].all()) == (9, True, True)
    assert np.argwhere(first[0, 3] > 0).tolist() == [[2, 3], [4, 4]]
    np.testing.assert_allclose(first.sum((1, 2, 3)), [-27.8] * 3, rtol=1e-6)
    rewards = [-0.01, -0.05, -0.01, 0.5, -0.01, -0.01, -0.01, 0.5]
    np.testing.assert_allclose([step.reward for step in steps], rewards, rtol=1e-6)
    assert [bool(step.terminated) for step in steps] == [False] * 7 + [True]
    assert states[-1].position.tolist() == [3, 3]
    np.testing.assert_array_equal(steps[-1].obs, [state.frames[-1] for state in states[-3:]])


def test_worked_example_b():
    states, steps = play((9, 5), [(9, 7), (9, 8), (1, 1)], [8, 1, 1, 8, 1, 9] + [8] * 9)
    rewards = [0, -0.01, -0.05, 0, -0.01, 0.5] + [0] * 9
    np.testing.assert_allclose([step.reward for step in steps], rewards, rtol=1e-6)
    assert states[6].position.tolist() == [9, 7]
    assert [int(states[n].door_timer[1]) for n in (3, 4, 5, 6, 14, 15)] == [-1, 10, 9, 8, 0, -1]
    assert picture(states[0]) == ("..##? ...#? ...D? ...#? ...#?", -13.0)
    assert picture(states[2]) == (".???? ..#?? ..D?? ..#?? .????", -52.0)
    assert picture(states[4]) == (".???. ..#.. ...** ..#.. .???.", -18.8)


def test_standing_on_a_door_pauses_its_timer_and_a_closed_one_lets_the_robot_back():
    states, _ = play((5, 11), [(1, 1)], [2, 5, 7, 5, 8, 2, 0, 9, 8, 0])
    path = [(6, 11), (6, 11), (5, 10), (6, 11), (6, 11), (7, 11), *[(6, 11)] * 4]
    assert [tuple(state.position.tolist()) for state in states[1:]] == path
    assert [int(state.door_timer[0]) for state in states[5:]] == [10, 9, 9, 9, -1, -1]


def test_resets():
    states = jax.jit(jax.vmap(ENV.reset))(jax.random.split(KEY, 20_000))[0]
    dirt, (rows, columns) = np.asarray(states.dirt)[:, 2:-2, 2:-2], np.asarray(states.position).T
    counts, floor = dirt.sum((1, 2)), tuple(ENV.plan.floor.T)
    assert (counts.min(), counts.max(), counts.mean()) == (29, 52, pytest.approx(40.45, abs=0.15))
    assert len(set(zip(rows, columns, strict=True))) == 118
    assert not dirt[np.arange(len(dirt)), rows, columns].any()
    assert dirt.sum(0)[floor].sum() == counts.sum()
    np.testing.assert_allclose(dirt.mean(0)[floor], 40.45 / 118, atol=0.015)


def test_every_subset_is_as_likely():
    draws = jax.vmap(lambda key: random_subset(key, 5, jnp.int32(2)))(jax.random.split(KEY, 20_000))
    subsets, counts = np.unique(draws, axis=0, return_counts=True)
    assert subsets.sum(1).tolist() == [2] * 10
    np.testing.assert_allclose(counts, 2_000, rtol=0.08)


def test_the_statistics_of_a_random_policy():
    @jax.jit
    def episodes(key):
        rows = purerl.rollout(ENV, lambda _, key: ENV.action_space.sample(key), key, 400, 1_000)
        ends = rows.terminated.sum(), rows.truncated.sum(1)
        return rows.reward.sum(0), rows["cleaned"].sum(0), (rows.reward == -0.05).sum(0), *ends

    returns, cleaned, refused, terminations, truncations = episodes(KEY)
    assert (returns.mean(), returns.std()) == pytest.approx((-3.22, 1.5), abs=0.15)
    assert cleaned.mean() == pytest.approx(7.6, abs=0.3)
    assert refused.mean() == pytest.approx(87.5, abs=2)
    assert (terminations, truncations.tolist()) == (0, [0] * 399 + [1_000])


def test_a_plan_with_no_door_and_a_limit_that_terminates():
    options = {"plan": "####\n#..#\n####", "max_episode_steps": 3, "terminate_at_limit": True}
    rows = purerl.rollout(purerl.make_env("purerl/Factory", **options), lambda *_: 8, KEY, 3)
    assert (rows.reward.tolist(), rows.terminated.ravel().tolist()) == ([[0]] * 3, [0, 0, 1])
    assert (rows.obs[0, 0, 0, 3] > 0).sum() == 1


def test_a_plan_as_people_write_it():
    messy = "\ufeff" + textwrap.indent(TWO_DOORS, "    ").replace("\n", " \r\n") + "\r\n"
    for part, expected in itertools.zip_longest(
        *(vars(parse_plan(x)).values() for x in (messy, TWO_DOORS))
    ):
        np.testing.assert_array_equal(part, expected)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ("####\n#..#\n###", "row 3, column 4: this row has 3 cells"),
        ("####\n#...\n####", "row 2, column 4: '.' is on the edge"),
        ("####\n#.x#\n####", "row 2, column 3: 'x' is unknown"),
        ("#####\n#.D.#\n#...#\n#####", "row 2, column 3: a door needs walls"),
        ("###\n#.#\n###", "two floor cells"),
        ("#\n#", "two floor cells"),
        ("#\n" * 65, "at most 64"),
        ("rooms.txt", "read_text"),
    ],
)
def test_a_wrong_plan_is_named_by_row_and_column(plan, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_env("purerl/Factory", plan=plan)


def test_an_accelerator_draws_a_subset_with_no_loop_over_the_cells():
    draw = jax.jit(lambda key: random_subset(key, 117, jnp.int32(9))).trace(light_key(KEY))
    texts = {x: draw.lower(lowering_platforms=(x,)).as_text() for x in ("cpu", "cuda")}
    assert {x: "while" in text for x, text in texts.items()} == {"cpu": True, "cuda": False}
