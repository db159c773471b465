"""Gymnasium spaces of every kind, nested at random, and an environment around any pair."""

import gymnasium
import numpy as np
from gymnasium import spaces


def random_space(rng, depth=2):
    shape = tuple(rng.integers(1, 4, rng.integers(3)).tolist())
    grid = shape or (2,)
    kinds = {
        "discrete": lambda: spaces.Discrete(rng.integers(1, 5), start=rng.integers(-3, 12)),
        "choices": lambda: spaces.MultiDiscrete(
            rng.integers(1, 4, grid), start=rng.integers(-2, 3, grid)
        ),
        "switches": lambda: spaces.MultiBinary(grid),
        "floats": lambda: spaces.Box(-0.1, 0.3, shape, rng.choice([np.float32, np.float64])),
        "integers": lambda: spaces.Box(1, 6, shape, rng.choice([np.int64, np.int16, np.uint8])),
        "dict": lambda: spaces.Dict(
            [(name, part()) for name in rng.permutation(["z", "a"]).tolist()]
        ),
        "tuple": lambda: spaces.Tuple([part() for _ in range(rng.integers(1, 4))]),
    }

    def part():
        return random_space(rng, depth - 1)

    names = [
        ["discrete", "choices", "switches", "floats", "integers"],
        list(kinds),
        ["dict", "tuple"],
    ]
    space = kinds[rng.choice(names[depth])]()
    space.seed(int(rng.integers(2**31)))
    return space


class Strict(gymnasium.Env):
    """It shows random observations, and refuses an action that its space does not hold."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), 1.0, True, False, {}


def random_env(seed):
    rng = np.random.default_rng(seed)
    return Strict(random_space(rng), random_space(rng))
