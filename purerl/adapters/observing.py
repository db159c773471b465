"""Whether an Isaac Lab task may be observed twice in a step, as its final observations need."""

import collections
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

# The simulation has timestamps and caches, which no second look in one step moves.
_OF_THE_SIMULATION = {"assets", "scene", "sensors", "sim"}
_ENGINES = {"carb", "mujoco", "mujoco_warp", "newton", "omni", "pxr", "warp"}
_WITHOUT_STATE = type, types.ModuleType, types.FunctionType

Held = dict[tuple[Any, ...], Any]


@torch.no_grad()
def keeps_state(task: Any) -> bool:
    """As a frame stack, a filter or a counter does. Call it after a reset, and reset again.

    What one look writes is disturbed. If the next look repairs it all, none of it was state.
    """
    manager = getattr(task, "observation_manager", None)
    observe = manager.compute if manager else getattr(task, "_get_observations", None)
    if observe is None:
        return False
    before = _after_a_look(task, observe)
    versions = {path: (id(x), x._version) for path, x in before.items() if torch.is_tensor(x)}
    held = _after_a_look(task, observe)
    written = {
        id(x): x
        for path, x in held.items()
        if torch.is_tensor(x) and (id(x), x._version) != versions.get(path)
    }
    copies = {key: x.clone() for key, x in written.items()}
    try:
        for key, x in written.items():
            x.copy_(~copies[key] if x.dtype == torch.bool else copies[key] + 1)
        after = _after_a_look(task, observe)
        return after.keys() != held.keys() or not all(
            _are_equal(after[path], copies.get(id(x), x)) for path, x in held.items()
        )
    except RuntimeError:  # A tensor that cannot be written, so nothing is known.
        return True
    finally:
        for key, x in written.items():
            if not _are_equal(x, copies[key]):
                x.copy_(copies[key])


def _after_a_look(task: Any, observe: Callable[[], Any]) -> Held:
    """The tensors and numbers in the observation and in the task, by path."""
    torch.manual_seed(0)  # For the same noise each time.
    np.random.seed(0)
    held: Held = {}
    seen = {}
    waiting: Any = collections.deque([(("obs",), observe()), (("task",), task)])
    while waiting:
        path, value = waiting.popleft()
        if torch.is_tensor(value) or isinstance(value, int | float):
            held[path] = value
        elif isinstance(value, np.ndarray):
            held[path] = hash(value.tobytes())
        elif id(value) not in seen:
            seen[id(value)] = value
            waiting += [((*path, name), part) for name, part in _entries(value)]
    return held


def _entries(value: Any) -> Any:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple | collections.deque):
        return enumerate(value)
    package, _, within = type(value).__module__.partition(".")
    is_simulation = package.startswith("isaaclab") and within.split(".")[0] in _OF_THE_SIMULATION
    if is_simulation or package in _ENGINES or isinstance(value, _WITHOUT_STATE):
        return ()
    return getattr(value, "__dict__", {}).items()


def _are_equal(x: Any, y: Any) -> bool:
    if not (torch.is_tensor(x) and torch.is_tensor(y)):
        return type(x) is type(y) and repr(x) == repr(y)
    return x is y or (x.shape == y.shape and bool(((x == y) | ((x != x) & (y != y))).all()))
