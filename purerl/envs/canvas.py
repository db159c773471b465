"""Drawing shapes in an environment's own coordinates, with no display."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

INK, ACCENT, GOOD, ALERT, PAPER = "#39424e", "#2f7ed8", "#35a854", "#d8433b", "#f7f8fa"

# Pillow draws hard edges, so we draw larger and shrink.
_OVERSAMPLING = 2


class Canvas:
    """Shows `x` from left to right and `y` from bottom to top, in `width` pixels."""

    def __init__(
        self, x: tuple[float, float], y: tuple[float, float], width: int, color: str = PAPER
    ) -> None:
        self._scale = _OVERSAMPLING * width / (x[1] - x[0])
        self._corner, self._axes = np.array([x[0], y[1]]), np.array([1, np.sign(y[0] - y[1])])
        size = _OVERSAMPLING * width, round(abs(y[1] - y[0]) * self._scale)
        self._image = Image.new("RGB", size, color)
        self._draw = ImageDraw.Draw(self._image)

    def box(self, centre: Any, size: Any, color: str) -> None:
        self._draw.rectangle(self._bounds(centre, np.divide(size, 2)), color)

    def disc(self, centre: Any, radius: float, color: str) -> None:
        self._draw.ellipse(self._bounds(centre, radius), color)

    def line(self, points: Iterable[Any], width: float, color: str) -> None:
        corners = list(points)
        path = [tuple(self._pixel(point)) for point in corners]
        self._draw.line(path, color, round(width * self._scale), joint="curve")
        for end in (corners[0], corners[-1]):
            self.disc(end, width / 2, color)

    def polygon(self, corners: Iterable[Any], color: str) -> None:
        self._draw.polygon([tuple(self._pixel(corner)) for corner in corners], color)

    def caption(self, text: str) -> None:
        margin, font = 8 * _OVERSAMPLING, ImageFont.load_default(14 * _OVERSAMPLING)
        self._draw.text((margin, margin), text, INK, font)

    def pixels(self) -> np.ndarray:
        return np.asarray(self._image.reduce(_OVERSAMPLING))

    def _pixel(self, point: Any) -> np.ndarray:
        # A simulation that blew up leaves the picture.
        pixel = (np.asarray(point, float) - self._corner) * self._axes * self._scale
        return np.clip(np.nan_to_num(pixel, nan=-1e4), -1e4, 1e4)

    def _bounds(self, centre: Any, reach: Any) -> list[float]:
        centre, reach = self._pixel(centre), reach * self._scale
        return [*(centre - reach), *(centre + reach)]
