"""The skeleton as a MuJoCo model."""

from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from purerl.envs.humanoid import skeleton
from purerl.envs.humanoid.skeleton import BODIES, Body, Joint, hinge_names


def mjcf(timestep: float, self_collision: bool) -> str:
    root = Element("mujoco", model="humanoid")
    options = _add(root, "option", timestep=timestep, integrator="implicitfast")
    options.attrib |= {"iterations": "6", "ls_iterations": "8", "tolerance": "1e-4"}
    world, actuators = _add(root, "worldbody"), _add(root, "actuator")
    _add(world, "geom", name="floor", type="plane", size=(0, 0, 1), friction=1, condim=3)

    # The floor's condim is what gives the feet their grip.
    contact = {"condim": 1, "friction": (1, 0.05, 0.05), "conaffinity": int(self_collision)}
    contact |= {"solref": (0.015, 1), "solimp": (0.9, 0.99, 0.003)}
    elements: dict[str | None, Element] = {None: world}
    for body in BODIES:
        elements[body.name] = _add(elements[body.parent], "body", name=body.name, pos=body.offset)
        if body.parent is None:
            _add(elements[body.name], "freejoint")
        if body.joint:
            _add_joint(elements[body.name], actuators, body.joint)
        for shape in _shapes(body):
            _add(elements[body.name], "geom", **shape, **contact)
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


def _shapes(body: Body) -> list[dict[str, Any]]:
    foot = {"type": "box", "pos": skeleton.FOOT_CENTRE, "size": skeleton.FOOT_HALF_SIZE}
    return [
        {"size": radius, "density": density}
        | ({"type": "capsule", "fromto": start + end} if end else {"type": "sphere", "pos": start})
        for radius, density, start, end in body.rods
    ] or [foot | {"density": skeleton.FOOT_DENSITY}]


def _add(parent: Element, tag: str, **attributes: Any) -> Element:
    texts = {name: " ".join(map(str, np.ravel(value))) for name, value in attributes.items()}
    return SubElement(parent, tag, texts)
