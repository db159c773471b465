"""gymnax's classic control and MinAtar, drawn. Its own renderer needs a display and Gym."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from purerl.envs import classic_pictures
from purerl.envs.canvas import ACCENT, ALERT, INK, Canvas

# By channel. The first, which is the player, is drawn on top.
_MINATAR_COLORS = (
    "#4ea1f3",
    "#ffffff",
    "#5b6675",
    "#f2994a",
    "#eb5757",
    "#6fcf97",
    "#bb6bd9",
    "#f2c94c",
    "#56ccf2",
    "#f78fb3",
)


def painter(env: Any) -> Callable[..., np.ndarray] | None:
    """`(state, params) -> image`, where there is one."""
    if env.name.endswith("-MinAtar"):
        return partial(_minatar, env)
    return {
        "Acrobot-v1": _acrobot,
        "CartPole-v1": _cartpole,
        "MountainCar-v0": _mountain_car,
        "MountainCarContinuous-v0": _mountain_car,
        "Pendulum-v1": _pendulum,
    }.get(env.name)


def _cartpole(state: Any, params: Any) -> np.ndarray:
    return classic_pictures.cartpole(state.x, state.theta, params.x_threshold, 2 * params.length)


def _acrobot(state: Any, params: Any) -> np.ndarray:
    lengths = params.link_length_1, params.link_length_2
    return classic_pictures.acrobot(state.joint_angle1, state.joint_angle2, lengths)


def _pendulum(state: Any, params: Any) -> np.ndarray:
    return classic_pictures.pendulum(state.theta)


def _mountain_car(state: Any, params: Any) -> np.ndarray:
    def ground(x: float, above: float = 0) -> np.ndarray:
        return np.array([x, 0.3 * np.sin(3 * x) + above])

    canvas = Canvas((-1.3, 0.7), (-0.45, 0.55), 480)
    canvas.line(map(ground, np.linspace(params.min_position, params.max_position)), 0.012, INK)
    canvas.line([ground(params.goal_position), ground(params.goal_position, 0.15)], 0.012, ALERT)
    canvas.disc(ground(state.position, 0.05), 0.045, ACCENT)
    return canvas.pixels()


def _minatar(env: Any, state: Any, params: Any) -> np.ndarray:
    obs = np.asarray(env.get_obs(state))
    rows, columns, _ = obs.shape
    canvas = Canvas((-0.5, columns - 0.5), (rows - 0.5, -0.5), 32 * columns, "#14181f")
    for channel, row, column in np.argwhere(obs.transpose(2, 0, 1))[::-1]:
        canvas.box((column, row), (0.9, 0.9), _MINATAR_COLORS[channel])
    return canvas.pixels()
