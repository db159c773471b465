"""The skeleton as a MuJoCo model."""

from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from purerl.envs.humanoid.skeleton import (
    BODIES,
    FOOT_CENTRE,
    FOOT_CORNERS,
    FOOT_DENSITY,
    FOOT_HALF_SIZE,
    Body,
    Joint,
    hinge_names,
)

# Bits of contype and conaffinity.
_WITH_FLOOR, _WITH_BODIES = 1, 2
_CORNER_RADIUS = 1e-3


def mjcf(timestep: float, self_collision: bool, *, for_mjx: bool = False) -> str:
    """MJX would stand a tilted box on its lowest corner alone, so there each gets a tiny sphere."""
    root = Element("mujoco", model="humanoid")
    options = _add(root, "option", timestep=timestep, integrator="implicitfast")
    options.attrib |= {"iterations": "6", "ls_iterations": "8", "tolerance": "1e-4"}
    world, actuators = _add(root, "worldbody"), _add(root, "actuator")
    _add(world, "geom", name="floor", type="plane", size=(0, 0, 1), friction=1, condim=3)

    # The floor's condim is what gives the feet their grip.
    contact = {"condim": 1, "friction": (1, 0.05, 0.05), "contype": _WITH_FLOOR | _WITH_BODIES}
    contact["conaffinity"] = _WITH_BODIES * self_collision
    contact |= {"solref": (0.015, 1), "solimp": (0.9, 0.99, 0.003)}
    elements: dict[str | None, Element] = {None: world}
    for body in BODIES:
        elements[body.name] = _add(elements[body.parent], "body", name=body.name, pos=body.offset)
        if body.parent is None:
            _add(elements[body.name], "freejoint")
        if body.joint:
            _add_joint(elements[body.name], actuators, body.joint)
        for shape in _rods(body) or _foot(for_mjx):
            _add(elements[body.name], "geom", **contact | shape)
    return tostring(root, "unicode")


def _add_joint(body: Element, actuators: Element, joint: Joint) -> None:
    axes = np.eye(3) if len(joint.ranges) == 3 else [(0, 1, 0)]
    # The damping is the joint's. Inside the actuator, the torque limit would cut it off.
    hinge = {"damping": joint.stiffness / 10, "armature": joint.armature}
    servo = {"kp": joint.stiffness, "forcerange": (-joint.torque, joint.torque)}
    for name, axis, limits in zip(hinge_names(joint), axes, joint.ranges, strict=True):
        _add(
            body, "joint", name=name, axis=axis, range=limits, solimplimit=(0, 0.99, 0.01), **hinge
        )
        _add(actuators, "position", name=name, joint=name, **servo)


def _rods(body: Body) -> list[dict[str, Any]]:
    return [
        {"size": radius, "density": density}
        | ({"type": "capsule", "fromto": start + end} if end else {"type": "sphere", "pos": start})
        for radius, density, start, end in body.rods
    ]


def _foot(with_corners: bool) -> list[dict[str, Any]]:
    box = {"type": "box", "pos": FOOT_CENTRE, "size": FOOT_HALF_SIZE, "density": FOOT_DENSITY}
    if not with_corners:
        return [box]
    sphere = {"size": _CORNER_RADIUS, "density": 0, "contype": _WITH_FLOOR, "conaffinity": 0}
    centres = FOOT_CORNERS - _CORNER_RADIUS * np.sign(FOOT_CORNERS - FOOT_CENTRE)
    return [box | {"contype": _WITH_BODIES}, *(sphere | {"pos": centre} for centre in centres)]


def _add(parent: Element, tag: str, **attributes: Any) -> Element:
    texts = {name: " ".join(map(str, np.ravel(value))) for name, value in attributes.items()}
    return SubElement(parent, tag, texts)
