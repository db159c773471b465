import jax
import numpy as np
import pytest

from purerl import Box, Discrete, MultiDiscrete


def draws(space):
    return np.asarray(jax.jit(jax.vmap(space.sample))(jax.random.split(jax.random.key(0), 500)))


def test_samples_fill_their_space():
    assert set(draws(Discrete(3))) == {0, 1, 2}
    assert draws(MultiDiscrete([2, 5])).max(0).tolist() == [1, 4]
    assert set(draws(Box(0, 2, (), np.uint8))) == {0, 1, 2}
    box = draws(Box([2.0, 0.0, -np.inf], [3.0, np.inf, np.inf]))
    np.testing.assert_allclose([box[:, 0].min(), box[:, 0].max()], [2, 3], atol=0.02)
    assert box[:, 1].min() == 0
    assert box[:, 2].std() == pytest.approx(1, abs=0.15)


def test_spaces_compare_by_value():
    assert len({Box(-1, 1, (2,)), Box([-1, -1], 1.0), Box(-1, 2, (2,)), Box(-1, 1, (3,))}) == 3
    assert MultiDiscrete(np.array([2, 3])) == MultiDiscrete((2, 3))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Discrete(0), "n is 0"),
        (lambda: Box(1, -1, (2,)), "make each low at most its high"),
        (lambda: Box([0, 0, 0], 1, (2,)), r"shapes \(3,\) and \(\), and its shape is \(2,\)"),
        (lambda: Box(0, 1, 3), r"shape is 3; use a sequence, such as \(3,\)"),
        (lambda: MultiDiscrete([]), "nvec is empty"),
    ],
)
def test_a_wrong_space_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
