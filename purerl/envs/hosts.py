"""Simulators outside JAX: telling them from the rest, and keeping them live between calls."""

import atexit
import contextlib
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax

from purerl.adapters.gpu_memory import GPU_SUITES
from purerl.core import checks
from purerl.core.env import Env
from purerl.core.host_env import HostEnv
from purerl.core.static import Static
from purerl.envs.checked_host import CheckedHost

# Each has a module in `adapters`, with `from_name`.
SUITES = ("gymnasium", *GPU_SUITES)

_TRACED = (
    "env is a simulator outside JAX, which cannot be traced; call this without jax.jit or "
    "jax.vmap. Acting and updating are still compiled, and train_seeds runs seeds in turn."
)
_MAX_LIVE = 8
_live: dict[Static, CheckedHost] = {}  # By (id, options, num_envs), the last used at the end.


def is_host(id: Any) -> bool:
    return isinstance(id, HostEnv) or _suite_of(id) in SUITES


def make_host(id: Any, options: Mapping[str, Any]) -> HostEnv:
    suite = _suite_of(id)
    adapter = importlib.import_module(f"purerl.adapters.{suite}")
    if not isinstance(id, str):
        return adapter.from_object(id, options)
    if suite in GPU_SUITES:  # Isaac Lab allows one in a process, and any of them may fill a GPU.
        _check_replaceable(id)
        _close_where(lambda other: in_one_suite(id, other))
    return adapter.from_name(id.partition("/")[2], options)


def live_host(
    id: Any, options: Mapping[str, Any], num_envs: int, make: Callable[..., HostEnv]
) -> CheckedHost:
    """The same request gets the same simulator, so that training and evaluation share it."""
    if checks.is_traced(dict(options)):
        raise ValueError(_TRACED)
    if "num_envs" in options:
        raise ValueError("env_options has num_envs; set the config's own num_envs instead.")
    is_ours = isinstance(id, str)
    request = Static((id, options, num_envs if is_ours else None))
    if request in _live and is_ours and _live[request].has_failed and _suite_of(id) != "isaaclab":
        _live.pop(request).env.close()
    for other, host in _live.items():
        if other != request and other.value[0] is id and not is_ours:
            host.position = None  # The same object, with other options, is about to move.

    if request not in _live:
        env = make(id, **options, **({"num_envs": num_envs} if is_ours else {}))
        with contextlib.ExitStack() as on_failure:
            if is_ours:
                on_failure.callback(env.close)
            _live[request] = CheckedHost(env)
            on_failure.pop_all()
        # Registered last, it runs first: before the simulator's own libraries shut down.
        atexit.unregister(_close_ours)
        atexit.register(_close_ours)
    _live[request] = host = _live.pop(request)
    if len(_live) > _MAX_LIVE:
        oldest = next(iter(_live))
        if isinstance(oldest.value[0], str):
            _live[oldest].env.close()
        del _live[oldest]
    return host


def close_host(id: Any) -> None:
    _close_where(lambda other: other == id if isinstance(id, str) else other is id)


def in_one_suite(id: Any, other: Any) -> bool:
    """Whether both are ids of one simulator outside JAX."""
    are_ids = isinstance(id, str) and isinstance(other, str)
    return are_ids and is_host(id) and _suite_of(id) == _suite_of(other)


def check_not_traced(arguments: Any) -> None:
    # The new array is a tracer inside any jit, even one that closes over its arguments.
    if checks.is_traced((arguments, jax.device_put(0))):
        raise ValueError(_TRACED)


def _check_replaceable(id: str) -> None:
    if id.startswith("isaaclab/") and "omni.kit.app" in sys.modules:
        for other, options, num_envs in (request.value for request in _live):
            if in_one_suite(id, other):
                raise ValueError(
                    f"Isaac Sim is running {other} with num_envs={num_envs} and {dict(options)}, "
                    "and closing it would end this process; keep those, or use another process."
                )


def _close_ours() -> None:
    _close_where(lambda id: isinstance(id, str))


def _close_where(is_chosen: Callable[[Any], bool]) -> None:
    for request in [request for request in _live if is_chosen(request.value[0])]:
        _live.pop(request).env.close()


def _suite_of(id: Any) -> str | None:
    if isinstance(id, str):
        return id.partition("/")[0] if "/" in id else None
    if isinstance(id, Env | type):
        return None
    task = getattr(id, "unwrapped", None)
    if all(hasattr(task, name) for name in ("cfg", "device", "num_envs")):
        return "isaaclab"  # Or mjlab, which steps alike.
    packages = {ancestor.__module__.partition(".")[0] for ancestor in type(id).__mro__}
    return "gymnasium" if "gymnasium" in packages else None
