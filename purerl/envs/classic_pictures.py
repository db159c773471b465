"""The classic control tasks, drawn from their angles."""

import numpy as np

from purerl.envs.canvas import ACCENT, GOOD, INK, Canvas


def cartpole(x: float, angle: float, reach: float = 2.4, length: float = 1.0) -> np.ndarray:
    canvas, cart = Canvas((-3, 3), (-0.8, 2.4), 480), np.array([x, 0])
    canvas.line([(-reach, 0), (reach, 0)], 0.03, INK)
    canvas.box(cart, (0.5, 0.26), INK)
    canvas.line([cart, cart + length * _upright(angle)], 0.09, ACCENT)
    return canvas.pixels()


def pendulum(angle: float) -> np.ndarray:
    canvas = Canvas((-1.3, 1.3), (-1.3, 1.3), 320)
    canvas.line([(0, 0), _upright(-angle)], 0.12, ACCENT)
    canvas.disc((0, 0), 0.09, INK)
    return canvas.pixels()


def acrobot(first: float, second: float, lengths: tuple[float, float] = (1, 1)) -> np.ndarray:
    canvas = Canvas((-2.3, 2.3), (-2.3, 2.3), 384)
    elbow = -lengths[0] * _upright(-first)
    tip = elbow - lengths[1] * _upright(-first - second)
    canvas.line([(-2.3, 1), (2.3, 1)], 0.02, GOOD)
    canvas.line([(0, 0), elbow, tip], 0.14, ACCENT)
    for joint in ((0, 0), elbow):
        canvas.disc(joint, 0.1, INK)
    return canvas.pixels()


def _upright(angle: float) -> np.ndarray:
    return np.array([np.sin(angle), np.cos(angle)])
