import numpy as np

from purerl import Box
from purerl.parts import from_env_units, to_env_units


def test_each_entry_is_scaled_once_and_kept_in_bounds():
    space = Box([-2, 0, -np.inf, 0, -3.4e38], [2, 10, np.inf, np.inf, 3.4e38])
    actions = [to_env_units(space, np.full(5, x)) for x in (-1, 0, 1, 0.2, 7)]
    expected = [[-2, 0, -1, 0, -1], [0, 5, 0, 0, 0], [2, 10, 1, 1, 1], [0.4, 6, 0.2, 0.2, 0.2]]
    np.testing.assert_allclose(actions, [*expected, [2, 10, 7, 7, 7]], rtol=1e-6)


def test_stored_actions_return_to_the_policys_scale():
    space = Box([-2, 0, 3], [2, 10, 3])
    np.testing.assert_allclose(from_env_units(space, np.array([0.4, 10, 3])), [0.2, 1, 0])
