"""gymnax's classic control and MinAtar, drawn. Its own renderer needs a display and Gym."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from purerl.envs.canvas import ACCENT, ALERT, GOOD, INK, Canvas

_WIDTH = 480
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


def _upright(angle: float) -> np.ndarray:
    return np.array([np.sin(angle), np.cos(angle)])


def _cartpole(state: Any, params: Any) -> np.ndarray:
    canvas, cart = Canvas((-3, 3), (-0.8, 2.4), _WIDTH), np.array([state.x, 0])
    canvas.line([(-params.x_threshold, 0), (params.x_threshold, 0)], 0.03, INK)
    canvas.box(cart, (0.5, 0.26), INK)
    canvas.line([cart, cart + 2 * params.length * _upright(state.theta)], 0.09, ACCENT)
    return canvas.pixels()


def _pendulum(state: Any, params: Any) -> np.ndarray:
    canvas, tip = Canvas((-1.3, 1.3), (-1.3, 1.3), 320), _upright(-state.theta)
    canvas.line([(0, 0), tip], 0.12, ACCENT)
    canvas.disc((0, 0), 0.09, INK)
    return canvas.pixels()


def _acrobot(state: Any, params: Any) -> np.ndarray:
    canvas = Canvas((-2.3, 2.3), (-2.3, 2.3), 384)
    elbow = -params.link_length_1 * _upright(-state.joint_angle1)
    tip = elbow - params.link_length_2 * _upright(-state.joint_angle1 - state.joint_angle2)
    canvas.line([(-2.3, 1), (2.3, 1)], 0.02, GOOD)
    canvas.line([(0, 0), elbow, tip], 0.14, ACCENT)
    for joint in ((0, 0), elbow):
        canvas.disc(joint, 0.1, INK)
    return canvas.pixels()


def _mountain_car(state: Any, params: Any) -> np.ndarray:
    def ground(x: float, above: float = 0) -> np.ndarray:
        return np.array([x, 0.3 * np.sin(3 * x) + above])

    canvas = Canvas((-1.3, 0.7), (-0.45, 0.55), _WIDTH)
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
