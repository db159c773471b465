import jax
import numpy as np
import pytest

import purerl
from purerl.fast.host_arrays import copied, stacked

FRAMES = np.random.default_rng(0).integers(255, size=(5, 4, 100, 101), dtype=np.uint8)


@pytest.mark.parametrize("value", [FRAMES, FRAMES.T[1:], FRAMES[0, 0, 0], [1.5, 2], 3])
def test_they_give_what_numpy_gives_in_new_memory(value):
    for ours, plain in (copied(value), np.array(value)), (stacked([value] * 2), [value] * 2):
        np.testing.assert_array_equal(ours, plain, strict=True)
        assert not np.shares_memory(ours, value)


def test_a_cpu_reads_a_large_one_in_place():
    for array in copied(FRAMES), stacked(list(FRAMES)):
        on_device = jax.device_put(array, jax.devices("cpu")[0])
        assert on_device.unsafe_buffer_pointer() == array.ctypes.data


class Film(purerl.HostEnv):
    """It draws each frame on one canvas. An episode that ends is followed by the first frame."""

    num_envs, action_space = 4, purerl.Discrete(2)
    observation_space = purerl.Box(0, 255, FRAMES.shape[2:], np.uint8)

    def __init__(self, length):
        self.length, self.canvas = length, FRAMES[0].copy()

    def reset(self, seed):
        self.time = 0
        return FRAMES[0]

    def step(self, action):
        self.time += 1
        self.canvas[:], is_over = FRAMES[self.time], self.time == self.length
        step = purerl.TimeStep(self.canvas, np.zeros(4), np.full(4, is_over))
        return self.reset(0) if is_over else self.canvas, step


@pytest.mark.parametrize(
    ("length", "seen", "next_seen"),
    [(9, [0, 1, 2, 3], [1, 2, 3, 4]), (3, [0, 1, 2, 0], [1, 2, 3, 1])],
)
def test_a_rollout_of_large_frames_has_each_in_its_place(length, seen, next_seen):
    rows = purerl.rollout(Film(length), lambda obs, key: 0, jax.random.key(0), 4)
    np.testing.assert_array_equal(rows.obs, FRAMES[seen])
    np.testing.assert_array_equal(rows.next_obs, FRAMES[next_seen])
