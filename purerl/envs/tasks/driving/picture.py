"""A drive, drawn from above."""

import functools
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from purerl.envs.canvas import ACCENT, ALERT, GOOD, INK, PAPER, Canvas
from purerl.envs.tasks.driving import sensing
from purerl.envs.tasks.driving.scene import Scene, Vehicles

_PIXELS, _REACH, _LANE = 480, 50.0, 5.0
_ROAD, _SECTOR, _FORBIDDEN = "#d9dde3", "#aeb6c2", "#f3c9c6"


def draw_drive(scene: Scene, state: Any) -> Canvas:
    """The ego is red. Thin lines part its sectors, and blue ones go to the vehicles it sees."""
    ego, rows = state.ego, scene.rows
    here = complex(ego.x, ego.y)
    extent, roads = _roads(scene, int(ego.recording))
    # The view follows the ego only as far as the roads go.
    x, y = np.clip([ego.x, ego.y], *np.outer([-1, 1], np.maximum(extent - _REACH, 0)))
    canvas = Canvas((x - _REACH, x + _REACH), (y - _REACH, y + _REACH), _PIXELS)
    for road in roads:
        canvas.line(road, _LANE, _ROAD)

    def ray(bearing: float, length: float) -> np.ndarray:
        return _points(here + np.array([0, length]) * np.exp(1j * (ego.heading + bearing)))

    for edge in (*sensing.EDGES, np.pi):
        canvas.line(ray(edge, sensing.RANGE), 0.15, _SECTOR)
    for distance, bearing in state.lidar[1:, :2]:
        if distance < sensing.RANGE:
            canvas.line(ray(bearing, distance), 0.3, ACCENT)
    window = np.arange(state.traffic, min(state.traffic + scene.at_once, len(rows.id)))
    for row in window:
        other = Vehicles(*(column[row] for column in rows))
        if (other.frame, other.recording) == (ego.frame, ego.recording) and other.id != ego.id:
            canvas.polygon(_outline(other), INK)
    canvas.polygon(_outline(ego), ALERT)
    caption = f"{state.time / 10:.1f} s   {ego.speed:.1f} m/s"
    canvas.caption(caption + "   collided" * bool(state.has_collided))
    return canvas


def draw_choice(pixels: np.ndarray, labels: list[str], option: Any, allowed: Any) -> np.ndarray:
    """A strip of target speeds beneath: the last choice in green, and what its mask forbade."""
    height, width = pixels.shape[:2]
    image = Image.new("RGB", (width, height + 32), PAPER)
    image.paste(Image.fromarray(pixels))
    draw, cell = ImageDraw.Draw(image), width / len(labels)
    for index, label in enumerate(labels):
        color = GOOD if index == option else _ROAD if allowed[index] else _FORBIDDEN
        draw.rectangle([cell * index, height + 3, cell * (index + 0.95), height + 29], color)
        centre = cell * (index + 0.475), height + 16
        draw.text(centre, label, INK, ImageFont.load_default(14), anchor="mm")
    return np.asarray(image)


@functools.lru_cache(maxsize=1)
def _roads(scene: Scene, recording: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Half the recording's width and height, and up to 200 of its distinct paths."""
    paths = {id(track.path): track.path for track in scene.recordings[recording]}.values()
    roads = [path[:, 1:3] - scene.centres[recording] for path in paths]
    extent = np.max([np.abs(road).max(0) for road in roads], 0)
    return extent, [road[np.linspace(0, len(road) - 1, 40).astype(int)] for road in roads[:200]]


def _outline(vehicle: Any) -> np.ndarray:
    """With a pointed front."""
    corners = np.array([-1 - 1j, 0.7 - 1j, 1 - 0.4j, 1 + 0.4j, 0.7 + 1j, -1 + 1j]) / 2
    sized = corners.real * vehicle.length + 1j * corners.imag * vehicle.width
    return _points(complex(vehicle.x, vehicle.y) + sized * np.exp(1j * vehicle.heading))


def _points(numbers: np.ndarray) -> np.ndarray:
    return np.stack([numbers.real, numbers.imag], -1)
