"""Whether two vehicles touch. Their fields broadcast."""

import jax
import jax.numpy as jnp

from purerl.envs.driving.scene import Vehicles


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
