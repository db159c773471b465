"""Simulators outside JAX: telling them from the rest, and finding their adapters."""

import importlib
import sys
from collections.abc import Mapping
from typing import Any

from purerl.core.env import Env
from purerl.core.host_env import HostEnv, is_lab_task, is_of_gymnasium, is_simulator
from purerl.envs import ids


def is_host(id: Any) -> bool:
    if isinstance(id, str):
        return ids.is_host_id(id)
    return isinstance(id, HostEnv) or suite_of(id) is not None


def in_one_suite(id: Any, other: Any) -> bool:
    """Whether both are ids of one simulator outside JAX."""
    are_ids = isinstance(id, str) and isinstance(other, str)
    return are_ids and is_host(id) and suite_of(id) == suite_of(other) is not None


def is_alone_in_process(id: Any) -> bool:
    return isinstance(id, str) and suite_of(id) == "isaaclab"


def is_under_isaac_sim(id: Any) -> bool:
    """Closing it ends the process, so it is launched only once."""
    return is_alone_in_process(id) and "omni.kit.app" in sys.modules


def adapted(id: Any, options: Mapping[str, Any]) -> HostEnv:
    """An id is launched, and an object is wrapped."""
    if isinstance(id, HostEnv):
        check_no_options(id, options)
        return id
    if not isinstance(id, str):
        return importlib.import_module(f"purerl.adapters.{suite_of(id)}").from_object(id, options)
    if suite := ids.built_in(id):
        return suite(id.partition("/")[2], **options)
    return _users_host(id, dict(options))


def _users_host(id: str, options: dict[str, Any]) -> HostEnv:
    if ids.takes_num_envs(id):
        if not is_simulator(env := ids.made(id, options)):
            raise ValueError(
                f"env is {id!r}, whose make takes num_envs and returns a {type(env).__name__}; "
                "purerl batches an environment in JAX itself, so drop that parameter."
            )
        return adapted(env, {})
    num_envs = options.pop("num_envs", 1)
    env = ids.made(id, options)
    if suite_of(env) != "gymnasium" or hasattr(env, "num_envs"):
        return adapted(env, {})
    envs = [env, *(ids.made(id, options) for _ in range(num_envs - 1))]
    if any(other.unwrapped is env.unwrapped for other in envs[1:]):
        raise ValueError(f"env is {id!r}, whose make returns one object again; make a new one.")
    return importlib.import_module("purerl.adapters.gymnasium").from_copies(envs)


def check_no_options(env: Env | HostEnv, options: Mapping[str, Any]) -> None:
    if options:
        raise ValueError(
            f"env_options has {sorted(options)}, and env is a finished {type(env).__name__}; "
            "pass them to its constructor instead."
        )


def suite_of(id: Any) -> str | None:
    if isinstance(id, str):
        return id.partition("/")[0] if "/" in id else None
    if isinstance(id, Env | type):
        return None
    if is_lab_task(getattr(id, "unwrapped", None)):
        return "isaaclab"  # Also for mjlab.
    return "gymnasium" if is_of_gymnasium(type(id)) else None
