"""Whether two vehicles touch, and what a driver sees: the nearest in each of five sectors."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from purerl.envs.tasks.driving.scene import Vehicles

SECTORS, RANGE = 5, 50.0
EDGES = np.radians([-108, -36, 36, 108], dtype=np.float32)
_CENTRES = np.radians([-144, -72, 0, 72, 144], dtype=np.float32)

_OWN_BOUNDS = [(-1e3, 1e3), (-1e3, 1e3), (0, 20), (-math.pi, math.pi), (-0.1, 0.1), (0, 0)]
_SECTOR_BOUNDS = [(0, RANGE), *[(-x, x) for x in (math.pi, 20, 20, math.pi, 0.1)]]
_LOW, _HIGH = np.moveaxis(np.array([_OWN_BOUNDS, *[_SECTOR_BOUNDS] * SECTORS], np.float32), -1, 0)


def circles_touch(a: Vehicles, b: Vehicles) -> jax.Array:
    reach = (jnp.hypot(a.length, a.width) + jnp.hypot(b.length, b.width)) / 2
    return jnp.square(b.x - a.x) + jnp.square(b.y - a.y) <= jnp.square(reach)


def rectangles_touch(a: Vehicles, b: Vehicles) -> jax.Array:
    """They do unless one of their four edge directions separates them."""
    return _overlap_along_edges(a, b) & _overlap_along_edges(b, a)


def in_frame_of(vehicle: Vehicles, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A vector's parts ahead and to the left."""
    cos, sin = jnp.cos(vehicle.heading), jnp.sin(vehicle.heading)
    return x * cos + y * sin, y * cos - x * sin


def _overlap_along_edges(a: Vehicles, b: Vehicles) -> jax.Array:
    ahead, left = in_frame_of(a, b.x - a.x, b.y - a.y)
    cos, sin = map(jnp.abs, in_frame_of(a, jnp.cos(b.heading), jnp.sin(b.heading)))
    return (2 * jnp.abs(ahead) <= a.length + b.length * cos + b.width * sin) & (
        2 * jnp.abs(left) <= a.width + b.length * sin + b.width * cos
    )


def scan(ego: Vehicles, others: Vehicles, present: jax.Array) -> jax.Array:
    """`[6, 6]`, in metres, seconds and radians.

    Row 0 is x, y, speed, heading, curvature and 0. The others, from the right rear round to the
    left rear, are distance, bearing, relative velocity ahead and to the left, and the differences
    of heading and of curvature.
    """
    ahead, left = in_frame_of(ego, others.x - ego.x, others.y - ego.y)
    distance, bearing = jnp.sqrt(ahead * ahead + left * left), jnp.arctan2(left, ahead)
    sector = (bearing[:, None] >= EDGES).sum(1)
    is_seen = present & (distance <= RANGE) & (sector == np.arange(SECTORS)[:, None])
    nearest, is_found = jnp.where(is_seen, distance, 2 * RANGE).argmin(1), is_seen.any(1)

    fields = distance, bearing, others.speed, others.heading, others.curvature
    distance, bearing, speed, heading, curvature = jnp.stack(fields, -1)[nearest].T
    turn = heading - ego.heading
    velocity = speed * jnp.cos(turn) - ego.speed, speed * jnp.sin(turn)
    found = jnp.stack([distance, bearing, *velocity, _wrapped(turn), curvature - ego.curvature], -1)
    empty = np.array([[RANGE, centre, 0, 0, 0, 0] for centre in _CENTRES], np.float32)
    own = [ego.x, ego.y, ego.speed, _wrapped(ego.heading), ego.curvature, 0]
    return jnp.concatenate([jnp.float32(own)[None], jnp.where(is_found[:, None], found, empty)])


def normalized(lidar: jax.Array) -> jax.Array:
    """From 0 to 1 within the usual bounds, and not clipped."""
    return (lidar - _LOW) / (_HIGH - _LOW + 1e-10)


def as_set(lidar: jax.Array) -> jax.Array:
    """By sector: own speed and curvature, distance, cos and sin of the bearing, velocity ahead."""
    scaled, bearing = normalized(lidar), lidar[1:, 1]
    columns = scaled[0, 2], scaled[0, 4], scaled[1:, 0], jnp.cos(bearing), jnp.sin(bearing)
    return jnp.stack(jnp.broadcast_arrays(*columns, scaled[1:, 2]), -1)


def as_compact(lidar: jax.Array) -> jax.Array:
    """Own speed and curvature, and then each sector's distance and relative velocity ahead."""
    scaled = normalized(lidar)
    return jnp.concatenate([scaled[0, 2:5:2], scaled[1:, 0:3:2].ravel()])


def _wrapped(angle: jax.Array) -> jax.Array:
    return (angle + math.pi) % math.tau - math.pi
