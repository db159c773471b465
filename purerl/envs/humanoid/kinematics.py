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

from purerl.envs.humanoid import rotations
from purerl.envs.humanoid.rotations import turn
from purerl.envs.humanoid.skeleton import (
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
    positions, matrices = qpos[None, :3], rotations.from_quaternion(qpos[None, 3:7])
    for bodies in _generations():
        parents = np.array([order.index(parent) for parent in _PARENTS[bodies]])
        # Without a barrier, XLA works out each ancestor again for every entry of a descendant.
        origins, frames = optimization_barrier((positions[parents], matrices[parents]))
        positions = jnp.concatenate([positions, origins + turn(frames, _OFFSETS[bodies])])
        matrices = jnp.concatenate([matrices, rotations.compose(frames, joints[bodies])])
        order += bodies.tolist()
    return optimization_barrier((positions[np.argsort(order)], matrices[np.argsort(order)]))


def sole_height(qpos: jax.Array) -> jax.Array:
    """Of the lowest corner of either foot."""
    positions, matrices = body_poses(qpos)
    return (positions[FEET, None] + turn(matrices[FEET, None], FOOT_CORNERS))[..., 2].min()


def posture(qpos: jax.Array) -> jax.Array:
    """Each body's position from the pelvis, with the heading taken out."""
    return _ahead(qpos, body_poses(qpos)[0] - qpos[:3])


def frame(qpos: jax.Array, qvel: jax.Array, spins: jax.Array | None = None) -> jax.Array:
    """Isaac Gym's 105 numbers. The simulator and the clips both come through here.

    Any difference in convention between the two would let the discriminator win for free.
    """
    root, angles, rates = rotations.from_quaternion(qpos[3:7]), qpos[7:], qvel[6:]
    six = rotations.tangent_and_normal(_joint_rotations(qpos))
    joints = [
        six[index] if len(body.joint.ranges) == 3 else angles[_HINGES[index, 1], None]
        for index, body in enumerate(BODIES)
        if body.joint
    ]
    if spins is None:
        spins = rotations.spin_of_hinges(angles[TRIPLES], rates[TRIPLES])
    return jnp.concatenate(
        [
            qpos[2:3],
            rotations.tangent_and_normal(root),
            _ahead(qpos, qvel[:3]),
            _ahead(qpos, turn(root, qvel[3:6])),
            *joints,
            by_hinge(spins, rates[SINGLES]),
            posture(qpos)[np.concatenate([HANDS, FEET])].ravel(),
        ]
    )


def _joint_rotations(qpos: jax.Array) -> jax.Array:
    """Of each body against its parent."""
    return optimization_barrier(rotations.from_hinges(jnp.pad(qpos[7:], (0, 1))[_HINGES]))


def _ahead(qpos: jax.Array, vectors: jax.Array) -> jax.Array:
    """From the world's axes to those of the pelvis's heading."""
    root = rotations.from_quaternion(qpos[3:7])
    cosine, sine = optimization_barrier(root[:2, 0] / (jnp.linalg.norm(root[:2, 0]) + 1e-9))
    x, y, z = jnp.unstack(vectors, axis=-1)
    return jnp.stack([cosine * x + sine * y, cosine * y - sine * x, z], -1)
