"""How much room a plan leaves over the next seconds, if the ego then stops, holds or speeds up."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from purerl.envs.tasks.driving.scene import DT, MAX_ACCELERATION, Scene, Vehicles, move
from purerl.fast.compiling import computed_once

_WAYS_ON = np.array([-6, 0, 4], np.float32)  # In m/s².
_STRIDE = 2  # At town speeds, no two vehicles cross in that many steps.
_LEAST_GAP, _WIDEST = 2.0, 6.0
_FAR = 1e6
_ROOM_A_SECOND = 0.5  # A later conflict leaves time to choose again, so it counts for less.


class Rectangle(NamedTuple):
    """A vehicle's rectangle, with the cosine and sine of its heading."""

    x: jax.Array
    y: jax.Array
    cos: jax.Array
    sin: jax.Array
    length: jax.Array
    width: jax.Array


def ways_on(
    ego: Vehicles, actions: jax.Array, length: jax.Array, steps: int, top_speed: jax.Array
) -> jax.Array:
    """`[way, step]`: the ego's distance, after `length` of the actions and then each way on."""
    distance, speed, planned = ego.distance, ego.speed, []
    for index, action in enumerate(actions):
        moved = move(distance, speed, MAX_ACCELERATION * action)
        distance, speed = jnp.where(index < length, jnp.stack(moved), jnp.stack([distance, speed]))
        planned.append(distance)
    since = DT * jnp.maximum(np.arange(1, steps + 1) - length, 0)
    speeds = jnp.clip(speed + _WAYS_ON[:, None] * since, 0, jnp.maximum(speed, top_speed))
    changing = (speeds - speed) / np.where(_WAYS_ON == 0, 1, _WAYS_ON)[:, None]
    further = speeds * since - (speeds - speed) * changing / 2
    return jnp.pad(jnp.stack(planned), (0, steps - len(planned)), "edge") + further


def clearances(
    scene: Scene, ego: Vehicles, distances: jax.Array, others: Vehicles, present: jax.Array
) -> jax.Array:
    """For each way, the least room to spare, in metres. The others keep their speeds."""
    times = DT * np.arange(1, distances.shape[1] + 1, dtype=np.float32)[_STRIDE - 1 :: _STRIDE]
    ours = distances[:, _STRIDE - 1 :: _STRIDE]
    own = _rectangles(scene, ego, ours, ours <= ego.path_length, _FAR)
    # They stay beyond the ends of their paths, which only say where the recording stops.
    others = Vehicles(*(column[:, None] for column in others))
    theirs = _rectangles(
        scene, others, others.distance + others.speed * times, present[:, None], -_FAR
    )

    def nearer(least: jax.Array, other: Rectangle) -> tuple[jax.Array, None]:
        return jnp.minimum(least, gap(own, other)), None

    # A loop, since on a CPU one reduction over all the pairs is several times slower.
    gaps = jax.lax.scan(nearer, jnp.full(own.x.shape, _FAR, jnp.float32), theirs)[0]
    return (gaps - _LEAST_GAP + _ROOM_A_SECOND * times).min(1).clip(max=_WIDEST)


def _rectangles(
    scene: Scene, vehicles: Vehicles, distance: jax.Array, present: Any, far: float
) -> Rectangle:
    """Whoever is not present is put `far` away."""
    x, y, cos, sin = scene.outline(vehicles, distance)
    x = jnp.where(present, x, far)
    x, y, cos, sin = map(computed_once, (x, y, cos, sin))
    return Rectangle(x, y, cos, sin, vehicles.length, vehicles.width)


def gap(a: Rectangle, b: Rectangle) -> jax.Array:
    """Along the edge that parts them best. It is negative if they overlap.

    Room at the side counts up to four times over between parallel vehicles, as in two lanes.
    """
    x, y = b.x - a.x, b.y - a.y
    cos, sin = abs(a.cos * b.cos + a.sin * b.sin), abs(a.cos * b.sin - a.sin * b.cos)

    def along_edges(own: Rectangle, other: Rectangle) -> jax.Array:
        ahead = (
            abs(x * own.cos + y * own.sin)
            - (own.length + other.length * cos + other.width * sin) / 2
        )
        left = (
            abs(y * own.cos - x * own.sin)
            - (own.width + other.length * sin + other.width * cos) / 2
        )
        return jnp.maximum(ahead, left + 3 * cos**8 * left.clip(0))

    return jnp.maximum(along_edges(a, b), along_edges(b, a))
