import jax
import numpy as np
import pytest

import purerl
from purerl.ops.frame_replay import FrameReplay
from purerl.ops.replay import Replay
from tests.probes import slow

ENVS, STACK = 3, 4
SPEC = purerl.EnvSpec(purerl.Box(0, 255, (STACK, 2), np.uint8), purerl.Discrete(2))


def play(steps, pads_with_zeros, resets_next_step):
    random, rows = np.random.default_rng(0), []

    def frames():
        return random.integers(1, 256, (ENVS, 1, 2), np.uint8)

    def fresh():
        first = frames()
        return np.concatenate([first * (not pads_with_zeros)] * (STACK - 1) + [first], 1)

    obs, ended = fresh(), np.zeros(ENVS, bool)
    for _ in range(steps):
        only_resets = ended & resets_next_step
        following = np.where(
            only_resets[:, None, None], fresh(), np.append(obs[:, 1:], frames(), 1)
        )
        end = np.where(only_resets, 0, random.choice(3, ENVS, p=[0.8, 0.1, 0.1]))
        row = {"obs": obs, "next_obs": following, "action": end, "reward": random.random(ENVS)}
        rows.append(row | {"terminated": end == 1, "truncated": end == 2, "valid": ~only_resets})
        ended = end > 0
        obs = following if resets_next_step else np.where(ended[:, None, None], fresh(), following)
    return rows


@pytest.mark.parametrize(
    ("num_steps", "n_step", "pads_with_zeros", "resets_next_step"),
    [
        (1, 3, True, True),
        slow(5, 1, False, True),
        slow(2, 2, False, False),
        slow(1, 1, True, False),
    ],
)
def test_it_gives_the_plain_replays_transitions(
    num_steps, n_step, pads_with_zeros, resets_next_step
):
    layouts = [kind(20 // num_steps, num_steps, ENVS) for kind in (Replay, FrameReplay)]
    rings, indices = [x.empty(SPEC) for x in layouts], np.arange(20 * ENVS)
    assert rings[1]["obs"].shape == (20 * ENVS, 2)

    @jax.jit
    def advance(rings, rows, iteration):
        rings = [x.add(ring, rows, iteration) for x, ring in zip(layouts, rings, strict=True)]
        pairs = zip(layouts, rings, strict=True)
        return rings, [x.transitions(ring, indices, iteration, 0.9, n_step) for x, ring in pairs]

    rows = play(60, pads_with_zeros, resets_next_step)
    for iteration in range(60 // num_steps):
        own = rows[iteration * num_steps :][:num_steps]
        rings, batches = advance(rings, jax.tree.map(lambda *x: np.stack(x), *own), iteration)
        (plain, last), (framed, _) = jax.device_get(batches)
        kept = framed.valid
        for name in ("obs", "action", "reward", "discount"):
            np.testing.assert_array_equal(getattr(framed, name)[kept], getattr(plain, name)[kept])
        goes_on = kept & (plain.discount > 0)
        np.testing.assert_array_equal(framed.next_obs[goes_on], plain.next_obs[goes_on])

        is_old = (layouts[0].age(indices, iteration) < STACK - 1) & (iteration >= 20 // num_steps)
        lacks_end = rings[0]["truncated"][last] & (not resets_next_step)
        assert not (plain.valid & ~kept & ~is_old & ~lacks_end).any()
        assert not (kept & ~plain.valid).any()
