"""From MuJoCo's `qpos` and `qvel` to where the bodies are, and to what networks see.

`qpos` is the pelvis's position and quaternion, then the hinges. `qvel` is its velocity in the
world, its angular velocity in its own frame, then the hinges' rates.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier

from purerl.envs.tasks.humanoid.skeleton import (
    BODIES,
    BODY_NAMES,
    FEET,
    FOOT_CORNERS,
    HANDS,
    HINGE_NAMES,
    SINGLES,
    TRIPLES,
    Body,
    hinge_names,
)

FRAME_SIZE = 105

_IN_HINGE_ORDER = np.concatenate([TRIPLES.ravel(), SINGLES]).argsort().astype(np.int32)
_PARENTS = np.array([BODY_NAMES.index(body.parent or body.name) for body in BODIES])
_OFFSETS = np.array([body.offset for body in BODIES], np.float32)


def _three_hinges(body: Body) -> list[int]:
    """Indices on x, y and z. Where the body lacks a hinge, that of an appended zero."""
    own = [HINGE_NAMES.index(name) for name in hinge_names(body.joint)] if body.joint else []
    absent = [len(HINGE_NAMES)] * ((4 - len(own)) // 2)
    return (absent + own + absent)[:3]


def _generations() -> Iterator[np.ndarray]:
    """The pelvis's children, then theirs, and so on."""
    bodies = np.zeros(1, int)
    while len(bodies := 1 + np.flatnonzero(np.isin(_PARENTS[1:], bodies))):
        yield bodies


_HINGES = np.array([_three_hinges(body) for body in BODIES], np.int32)


def by_hinge(triples: Any, singles: Any) -> jax.Array:
    return jnp.concatenate([triples.ravel(), singles])[_IN_HINGE_ORDER]


def body_poses(qpos: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each body's position and rotation matrix, in the world."""
    joints, order = _joint_rotations(qpos), [0]
    positions, matrices = qpos[None, :3], from_quaternion(qpos[None, 3:7])
    for bodies in _generations():
        parents = np.array([order.index(parent) for parent in _PARENTS[bodies]])
        # Without a barrier, XLA works out each ancestor again for every entry of a descendant.
        origins, frames = optimization_barrier((positions[parents], matrices[parents]))
        positions = jnp.concatenate([positions, origins + turn(frames, _OFFSETS[bodies])])
        matrices = jnp.concatenate([matrices, compose(frames, joints[bodies])])
        order += bodies.tolist()
    return optimization_barrier((positions[np.argsort(order)], matrices[np.argsort(order)]))


def sole_height(qpos: jax.Array) -> jax.Array:
    """Of the lowest corner of either foot."""
    positions, matrices = body_poses(qpos)
    return (positions[FEET, None] + turn(matrices[FEET, None], FOOT_CORNERS))[..., 2].min()


def heading(qpos: jax.Array) -> jax.Array:
    """Where the pelvis faces, in radians from the world's x towards its y."""
    x, y = from_quaternion(qpos[3:7])[:2, 0]
    return jnp.arctan2(y, x)


def posture(qpos: jax.Array) -> jax.Array:
    """Each body's position from the pelvis, with the heading taken out."""
    return _ahead(qpos, body_poses(qpos)[0] - qpos[:3])


def frame(
    qpos: jax.Array, qvel: jax.Array, spins: jax.Array | None = None, *, local_root: bool = False
) -> jax.Array:
    """Isaac Gym's 105 numbers. The simulator and the clips both come through here.

    Any difference in convention between the two would let the discriminator win for free.
    """
    root, angles, rates = from_quaternion(qpos[3:7]), qpos[7:], qvel[6:]
    six = tangent_and_normal(_joint_rotations(qpos))
    joints = [
        six[index] if len(body.joint.ranges) == 3 else angles[_HINGES[index, 1], None]
        for index, body in enumerate(BODIES)
        if body.joint
    ]
    if spins is None:
        spins = spin_of_hinges(angles[TRIPLES], rates[TRIPLES])
    return jnp.concatenate(
        [
            qpos[2:3],
            tangent_and_normal(_ahead(qpos, root.T).T if local_root else root),
            _ahead(qpos, qvel[:3]),
            _ahead(qpos, turn(root, qvel[3:6])),
            *joints,
            by_hinge(spins, rates[SINGLES]),
            posture(qpos)[np.concatenate([HANDS, FEET])].ravel(),
        ]
    )


def _joint_rotations(qpos: jax.Array) -> jax.Array:
    """Of each body against its parent."""
    return optimization_barrier(from_hinges(jnp.pad(qpos[7:], (0, 1))[_HINGES]))


def _ahead(qpos: jax.Array, vectors: jax.Array) -> jax.Array:
    """From the world's axes to those of the pelvis's heading."""
    root = from_quaternion(qpos[3:7])
    cosine, sine = optimization_barrier(root[:2, 0] / (jnp.linalg.norm(root[:2, 0]) + 1e-9))
    x, y, z = jnp.unstack(vectors, axis=-1)
    return jnp.stack([cosine * x + sine * y, cosine * y - sine * x, z], -1)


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
