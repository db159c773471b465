"""What the ids of environments stand for: the built-in suites, and whatever users register."""

import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax

from purerl.adapters.gpu_memory import GPU_SUITES
from purerl.core.host_env import HostEnv, is_of_gymnasium, is_simulator

Make = Callable[..., Any]

_envs: dict[str, Make] = {}
_suites: dict[str, Make] = {}


def register_env(id: str, make: Make) -> None:
    """Give an environment an id, which configs, config files and the command line then know.

    `make(**options)` gets the `env_options`, and returns anything that `make_env` takes but an id.
    For a simulator outside JAX it also gets `num_envs`, if it has such a parameter; a single
    Gymnasium environment is made that many times. Registering an id again replaces it.
    """
    if not isinstance(id, str) or not id or id != id.strip():
        raise ValueError(f"id is {id!r}; use a name such as 'mine/Maze'.")
    _check_not_built_in("id", id, id.partition("/")[0] if "/" in id else "")
    _envs[id] = _checked(make)


def register_suite(prefix: str, make: Make) -> None:
    """Give the ids `prefix/NAME` to `make(NAME, **options)`, which is as for `register_env`."""
    if not isinstance(prefix, str) or not prefix.strip() or "/" in prefix:
        raise ValueError(f"prefix is {prefix!r}; use a name with no slash, such as 'mine'.")
    _check_not_built_in("prefix", prefix, prefix)
    _suites[prefix] = _checked(make)


@dataclasses.dataclass(frozen=True)
class BuiltIn:
    """A suite of ours, whose module is imported only when it is asked for.

    The module has `from_name`, and may have `names`, `registration` and `from_object`. Those in JAX
    build under `ensure_compile_time_eval`, since what is made inside jit outlives the trace.
    """

    module_name: str
    is_host: bool = False

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"purerl.{self.module_name}")

    def __call__(self, name: str, /, **options: Any) -> Any:
        return self.module.from_name(name, options)


def suites() -> dict[str, Make]:
    return dict(_suites)


def users_ids() -> list[str]:
    own = (prefix for prefix, make in _suites.items() if not isinstance(make, BuiltIn))
    return [*_envs, *(f"{prefix}/NAME" for prefix in own)]


def built_in(id: str) -> BuiltIn | None:
    make = _suites.get(id.partition("/")[0]) if "/" in id else None
    return make if isinstance(make, BuiltIn) else None


def maker(id: str) -> functools.partial[Any] | None:
    """`(**options) -> environment`, or None for an id that nothing has registered."""
    prefix, slash, name = id.partition("/")
    if id in _envs:
        return functools.partial(_envs[id])
    return functools.partial(_suites[prefix], name) if slash and prefix in _suites else None


def made(id: str, options: dict[str, Any]) -> Any:
    """What a user's `make` returns. Options that it does not take are named."""
    make = maker(id)
    assert make is not None
    try:
        inspect.signature(make).bind(**options)
    except TypeError as error:
        takes = ", ".join(inspect.signature(make).parameters) or "none"
        raise ValueError(f"env is {id!r}: {error}. Its env_options are: {takes}.") from None
    with jax.ensure_compile_time_eval():
        env = make(**options)
    if env is None or isinstance(env, str | type):
        raise ValueError(f"env is {id!r}, whose make returns {env!r}; return an environment.")
    return env


def registration_of(id: Any) -> Any:
    """What an id stands for now, for a `fingerprint`. None for an object or a GPU simulator."""
    if not isinstance(id, str):
        return None
    if (suite := built_in(id)) is None:
        return maker(id)
    if id.partition("/")[0] in (*GPU_SUITES, *missing_suites()):
        return None
    return suite.module.registration(id.partition("/")[2])


def missing_suites() -> list[str]:
    """Each comes with the extra of its name."""
    return [] if importlib.util.find_spec("mujoco_playground") else ["playground"]


def takes_num_envs(id: str) -> bool:
    make = maker(id)
    return make is not None and "num_envs" in inspect.signature(make).parameters


def is_host_id(id: str) -> bool:
    if suite := built_in(id):
        return suite.is_host
    make = maker(id)
    return make is not None and _makes_a_host(id, make.func, len(make.args))


@functools.lru_cache(maxsize=256)
def _makes_a_host(id: str, make: Make, positional: int) -> bool:
    """By its class or its parameters where they tell, and otherwise by making one."""
    if isinstance(make, type) and not positional:
        return issubclass(make, HostEnv) or is_of_gymnasium(make)
    if takes_num_envs(id):
        return True
    with contextlib.suppress(Exception):  # It needs options, or making it will say what is wrong.
        if is_simulator(env := made(id, {})):
            env.close()
            return True
    return False


def _checked(make: Any) -> Make:
    if not callable(make):
        raise TypeError(f"make is {make!r}; pass a class, or a function that makes an environment.")
    return make


def _check_not_built_in(name: str, value: str, prefix: str) -> None:
    if isinstance(_suites.get(prefix), BuiltIn):
        raise ValueError(
            f"{name} is {value!r}, and {prefix} is a built-in suite; use another prefix."
        )


register_suite("brax", BuiltIn("envs.brax"))
register_suite("gymnax", BuiltIn("envs.gymnax"))
register_suite("playground", BuiltIn("envs.playground"))
register_suite("purerl", BuiltIn("envs.own"))
register_suite("gymnasium", BuiltIn("adapters.gymnasium", is_host=True))
register_suite("isaacgym", BuiltIn("adapters.isaacgym", is_host=True))
register_suite("isaaclab", BuiltIn("adapters.isaaclab", is_host=True))
register_suite("mjlab", BuiltIn("adapters.mjlab", is_host=True))
