"""The humanoid's bodies and joints, and their MuJoCo model. x is forward, y left and z up."""

import itertools
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

Vector = tuple[float, float, float]


# Bits of contype and conaffinity.
_WITH_FLOOR, _WITH_BODIES = 1, 2
_CORNER_RADIUS = 1e-3


class Rod(NamedTuple):
    """A capsule, or a sphere if it has no `end`."""

    radius: float
    density: float
    start: Vector
    end: Vector | None = None


class Joint(NamedTuple):
    """One hinge on y, or three on x, y and z, with a range in degrees for each."""

    name: str
    ranges: tuple[tuple[int, int], ...]
    stiffness: float
    torque: float
    armature: float


class Body(NamedTuple):
    """With no rods, it is a foot."""

    name: str
    parent: str | None
    offset: Vector
    joint: Joint | None
    rods: tuple[Rod, ...] = ()


FOOT_CENTRE, FOOT_HALF_SIZE, FOOT_DENSITY = (0.045, 0, -0.0225), (0.0885, 0.045, 0.0275), 1141
_SIGNS = np.array(list(itertools.product((-1, 1), repeat=3)))
FOOT_CORNERS = (FOOT_CENTRE + _SIGNS * FOOT_HALF_SIZE).astype(np.float32)


def _limb(radius: float, density: float, top: float, bottom: float) -> tuple[Rod]:
    return (Rod(radius, density, (0, 0, -top), (0, 0, -bottom)),)


def _clavicle(y: int) -> Rod:
    return Rod(
        0.045, 1100, (-0.0060125, y * 0.0457775, 0.2287955), (-0.016835, y * 0.128177, 0.2376182)
    )


def _arm(side: str, y: int) -> list[Body]:
    sideways = (-45, 180) if y > 0 else (-180, 45)
    shoulder = Joint(f"{side}_shoulder", (sideways, (-180, 60), (-90, 90)), 200, 70, 0.02)
    elbow = Joint(f"{side}_elbow", ((-160, 0),), 150, 60, 0.015)
    upper, lower = f"{side}_upper_arm", f"{side}_lower_arm"
    socket = -0.02405, y * 0.18311, 0.2435
    return [
        Body(upper, "torso", socket, shoulder, _limb(0.045, 982, 0.05, 0.23)),
        Body(lower, upper, (0, 0, -0.274788), elbow, _limb(0.04, 1056, 0.0525, 0.1875)),
        Body(f"{side}_hand", lower, (0, 0, -0.258947), None, (Rod(0.04, 1865, (0, 0, 0)),)),
    ]


def _leg(side: str, y: int) -> list[Body]:
    sideways, twist = ((-15, 60), (-35, 60)) if y > 0 else ((-60, 15), (-60, 35))
    hip = Joint(f"{side}_hip", (sideways, (-140, 60), twist), 300, 125, 0.02)
    knee = Joint(f"{side}_knee", ((0, 160),), 300, 100, 0.02)
    ankle = Joint(f"{side}_ankle", ((-30, 30), (-55, 55), (-40, 40)), 200, 50, 0.01)
    thigh, shin = f"{side}_thigh", f"{side}_shin"
    return [
        Body(thigh, "pelvis", (0, y * 0.084887, 0), hip, _limb(0.055, 1269, 0.06, 0.36)),
        Body(shin, thigh, (0, 0, -0.421546), knee, _limb(0.05, 1014, 0.045, 0.355)),
        Body(f"{side}_foot", shin, (0, 0, -0.40987), ankle),
    ]


_ABDOMEN = Joint("abdomen", ((-60, 60), (-60, 90), (-50, 50)), 600, 125, 0.025)
_NECK = Joint("neck", ((-50, 50), (-40, 60), (-45, 45)), 50, 20, 0.017)
_WAIST = Rod(0.09, 2226, (0, 0, 0.07)), Rod(0.07, 2226, (0, 0, 0.205))
_CHEST = Rod(0.11, 1794, (0, 0, 0.12)), _clavicle(-1), _clavicle(1)

BODIES = (
    Body("pelvis", None, (0, 0, 1), None, _WAIST),
    Body("torso", "pelvis", (0, 0, 0.236151), _ABDOMEN, _CHEST),
    Body("head", "torso", (0, 0, 0.223894), _NECK, (Rod(0.095, 1081, (0, 0, 0.175)),)),
    *_arm("right", -1),
    *_arm("left", 1),
    *_leg("right", -1),
    *_leg("left", 1),
)
BODY_NAMES = [body.name for body in BODIES]
FEET = np.array([BODY_NAMES.index(name) for name in ("right_foot", "left_foot")], np.int32)
HANDS = np.array([BODY_NAMES.index(name) for name in ("right_hand", "left_hand")], np.int32)


def hinge_names(joint: Joint) -> list[str]:
    return [f"{joint.name}_{axis}" for axis in "xyz"] if len(joint.ranges) == 3 else [joint.name]


JOINTS = [body.joint for body in BODIES if body.joint]
HINGE_NAMES = [name for joint in JOINTS for name in hinge_names(joint)]
LOW, HIGH = np.radians([x for joint in JOINTS for x in joint.ranges]).astype(np.float32).T

# Indices of hinges: [8, 3] for the joints with three, and [4] for the elbows and knees.
_BY_JOINT = [[HINGE_NAMES.index(name) for name in hinge_names(joint)] for joint in JOINTS]
TRIPLES = np.array([hinges for hinges in _BY_JOINT if len(hinges) == 3], np.int32)
SINGLES = np.array([hinges[0] for hinges in _BY_JOINT if len(hinges) == 1], np.int32)


def mjcf(
    timestep: float, self_collision: bool, damping_ms: int = 100, *, for_mjx: bool = False
) -> str:
    """`damping_ms` is each joint's damping over its stiffness.

    MJX would stand a tilted box on its lowest corner alone, so there each gets a tiny sphere.
    """
    root = Element("mujoco", model="humanoid")
    options = _add(root, "option", timestep=timestep, integrator="implicitfast")
    options.attrib |= {"iterations": "6", "ls_iterations": "8", "tolerance": "1e-4"}
    if not for_mjx:  # It finds the same forces in two thirds of the time, but MJX lacks it.
        options.attrib |= {"solver": "PGS", "iterations": "30", "tolerance": "1e-6"}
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
            _add_joint(elements[body.name], actuators, body.joint, damping_ms)
        for shape in _rods(body) or _foot(for_mjx):
            _add(elements[body.name], "geom", **contact | shape)
    return tostring(root, "unicode")


def _add_joint(body: Element, actuators: Element, joint: Joint, damping_ms: int) -> None:
    axes = np.eye(3) if len(joint.ranges) == 3 else [(0, 1, 0)]
    # The damping is the joint's. Inside the actuator, the torque limit would cut it off.
    hinge = {"damping": joint.stiffness * damping_ms / 1000, "armature": joint.armature}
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
