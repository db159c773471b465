"""Quaternions as (w, x, y, z), rotation matrices, and three hinges on x, y and z."""

from typing import Any

import jax
import jax.numpy as jnp


def turn(matrix: Any, vector: Any) -> jax.Array:
    """`matrix @ vector`, over any leading axes. XLA fuses this form, and not a tiny product."""
    return jnp.asarray(sum(matrix[..., i] * vector[..., i, None] for i in range(3)))


def compose(outer: Any, inner: Any) -> jax.Array:
    return jnp.asarray(sum(outer[..., i, None] * inner[..., None, i, :] for i in range(3)))


def tangent_and_normal(matrix: Any) -> jax.Array:
    """The images of x and z: six numbers that, unlike angles, never jump."""
    return jnp.concatenate([matrix[..., 0], matrix[..., 2]], -1)


def slerp(start: jax.Array, end: jax.Array, share: Any) -> jax.Array:
    """On the shorter arc."""
    cosine = (start * end).sum(-1, keepdims=True)
    angle = jnp.maximum(jnp.arccos(jnp.minimum(abs(cosine), 1)), 1e-4)
    end = jnp.where(cosine < 0, -end, end)
    mixed = jnp.sin((1 - share) * angle) * start + jnp.sin(share * angle) * end
    return jax.lax.optimization_barrier(mixed / jnp.linalg.norm(mixed, axis=-1, keepdims=True))


def from_quaternion(quaternion: Any) -> jax.Array:
    w, x, y, z = jnp.unstack(quaternion, axis=-1)
    return 2 * _matrix(
        [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
    )


def from_hinges(angles: Any) -> jax.Array:
    (sa, sb, sc), (ca, cb, cc) = _sines_and_cosines(angles)
    return _matrix(
        [cb * cc, -cb * sc, sb],
        [ca * sc + sa * sb * cc, ca * cc - sa * sb * sc, -sa * cb],
        [sa * sc - ca * sb * cc, sa * cc + ca * sb * sc, ca * cb],
    )


def to_hinges(matrix: Any, low: Any, high: Any) -> jax.Array:
    """Of the two solutions, the one that is less far outside those ranges."""
    a = jnp.arctan2(-matrix[..., 1, 2], matrix[..., 2, 2])
    c = jnp.arctan2(-matrix[..., 0, 1], matrix[..., 0, 0])
    near = jnp.stack([a, jnp.arcsin(jnp.clip(matrix[..., 0, 2], -1, 1)), c], -1)
    near = jax.lax.optimization_barrier(near)
    far = (near - jnp.where(near > 0, jnp.pi, -jnp.pi)) * jnp.float32([1, -1, 1])
    excess = [abs(x - jnp.clip(x, low, high)).sum(-1, keepdims=True) for x in (near, far)]
    return jnp.where(excess[0] <= excess[1], near, far)


def spin_of_hinges(angles: Any, rates: Any) -> jax.Array:
    """The child's angular velocity, in its own frame."""
    (_, sb, sc), (_, cb, cc) = _sines_and_cosines(angles)
    da, db, dc = jnp.unstack(rates, axis=-1)
    return jnp.stack([da * cb * cc + db * sc, db * cc - da * cb * sc, dc + da * sb], -1)


def hinge_rates(angles: Any, spin: Any) -> jax.Array:
    """The inverse of `spin_of_hinges`, but bounded where the first and last axes line up."""
    (_, sb, sc), (_, cb, cc) = _sines_and_cosines(angles)
    x, y, z = jnp.unstack(spin, axis=-1)
    da = (x * cc - y * sc) * cb / jnp.maximum(cb * cb, 0.04)
    return jnp.stack([da, x * sc + y * cc, z - da * sb], -1)


def _sines_and_cosines(angles: Any) -> list[tuple[jax.Array, ...]]:
    """Behind a barrier, or XLA works them out again for each use."""
    both = jax.lax.optimization_barrier((jnp.sin(angles), jnp.cos(angles)))
    return [jnp.unstack(x, axis=-1) for x in both]


def _matrix(*rows: list[jax.Array]) -> jax.Array:
    return jnp.stack([jnp.stack(row, -1) for row in rows], -2)
