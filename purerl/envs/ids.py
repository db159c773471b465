"""What the ids of environments stand for: the built-in suites, and whatever users register."""

import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, cast

import jax

from purerl.core.env import (
    BatchedEnv,
    Env,
    HostEnv,
    is_lab_task,
    is_of,
    is_of_a_host_suite,
    is_simulator,
    unwrapped_id,
)
from purerl.envs.hosts.launching import GPU_SUITES
from purerl.envs.roster import WORLD_STATE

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

    Attributes:
        package: What the suite needs beyond the core. The extra of the suite's name installs it.
    """

    module_name: str
    is_host: bool = False
    package: str | None = None

    @property
    def module(self) -> ModuleType:
        with jax.core.eval_context():  # A suite may make arrays as it is imported, within a trace.
            return importlib.import_module(f"purerl.envs.{self.module_name}")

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
    if not isinstance(id := unwrapped_id(id), str):
        return None
    if (suite := built_in(id)) is None:
        return maker(id)
    if id.partition("/")[0] in (*GPU_SUITES, *missing_suites()):
        return None
    look_up = getattr(suite.module, "registration", None)
    return look_up and look_up(id.partition("/")[2])


def missing_suites() -> list[str]:
    """Each comes with the extra of its name."""
    packages = {name: x.package for name, x in _suites.items() if isinstance(x, BuiltIn)}
    return [name for name, x in packages.items() if x and not importlib.util.find_spec(x)]


def installer(suite: str) -> str:
    return f'pip install "purerl[{suite}]"'


def check_installed(id: str) -> None:
    if (suite := id.partition("/")[0]) in missing_suites():
        raise ValueError(f"env is {id!r}, whose suite is not installed; run `{installer(suite)}`.")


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
        return issubclass(make, HostEnv) or is_of_a_host_suite(make)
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


register_suite("brax", BuiltIn("suites.brax"))
register_suite("gymnax", BuiltIn("suites.gymnax"))
register_suite("craftax", BuiltIn("suites.craftax", package="craftax"))
register_suite("jaxmarl", BuiltIn("suites.jaxmarl", package="jaxmarl"))
register_suite("jumanji", BuiltIn("suites.jumanji", package="jumanji"))
register_suite("playground", BuiltIn("suites.playground", package="mujoco_playground"))
register_suite("xminigrid", BuiltIn("suites.xminigrid", package="xminigrid"))
register_suite("purerl", BuiltIn("tasks"))
register_suite("gymnasium", BuiltIn("hosts.gymnasium", is_host=True))
register_suite("atari", BuiltIn("hosts.gymnasium.atari", is_host=True, package="ale_py"))
register_suite("envpool", BuiltIn("hosts.gymnasium.envpool", is_host=True, package="envpool"))
register_suite("pettingzoo", BuiltIn("hosts.pettingzoo", is_host=True, package="pettingzoo"))
register_suite("isaacgym", BuiltIn("hosts.isaacgym", is_host=True))
register_suite("isaaclab", BuiltIn("hosts.isaaclab", is_host=True))
register_suite("mjlab", BuiltIn("hosts.mjlab", is_host=True))


def is_host(id: Any) -> bool:
    if isinstance(id := unwrapped_id(id), str):
        return is_host_id(id)
    return isinstance(id, HostEnv) or suite_of(id) is not None


def in_one_suite(id: Any, other: Any) -> bool:
    """Whether both are ids of one simulator outside JAX."""
    are_ids = isinstance(id, str) and isinstance(other, str)
    return are_ids and is_host(id) and suite_of(id) == suite_of(other) is not None


def is_alone_in_process(id: Any) -> bool:
    return isinstance(unwrapped_id(id), str) and suite_of(id) == "isaaclab"


def is_under_isaac_sim(id: Any) -> bool:
    """Closing it ends the process, so it is launched only once."""
    return is_alone_in_process(id) and "omni.kit.app" in sys.modules


def adapted(id: Any, options: Mapping[str, Any]) -> HostEnv:
    """An id is launched, and an object is wrapped."""
    if isinstance(id, HostEnv):
        check_no_options(id, options)
        return id
    if not isinstance(id, str):
        return importlib.import_module(f"purerl.envs.hosts.{suite_of(id)}").from_object(id, options)
    if suite := built_in(id):
        check_installed(id)
        return suite(id.partition("/")[2], **options)
    return _users_host(id, dict(options))


def _users_host(id: str, options: dict[str, Any]) -> HostEnv:
    if takes_num_envs(id):
        if not is_simulator(env := made(id, options)):
            raise ValueError(
                f"env is {id!r}, whose make takes num_envs and returns a {type(env).__name__}; "
                "purerl batches an environment in JAX itself, so drop that parameter."
            )
        return adapted(env, {})
    num_envs = options.pop("num_envs", 1)
    takes = inspect.signature(cast(Make, maker(id))).parameters
    ours = {name: options.pop(name) for name in options.keys() & {WORLD_STATE} - takes.keys()}
    env = made(id, options)
    if (suite := suite_of(env)) not in ("gymnasium", "pettingzoo") or hasattr(env, "num_envs"):
        return adapted(env, ours)
    envs = [env, *(made(id, options) for _ in range(num_envs - 1))]
    if any(other.unwrapped is env.unwrapped for other in envs[1:]):
        raise ValueError(f"env is {id!r}, whose make returns one object again; make a new one.")
    return importlib.import_module(f"purerl.envs.hosts.{suite}").from_copies(envs, ours)


def check_no_options(env: Env | BatchedEnv | HostEnv, options: Mapping[str, Any]) -> None:
    if options:
        raise ValueError(
            f"env_options has {sorted(options)}, and env is a finished {type(env).__name__}; "
            "pass them to its constructor instead."
        )


def suite_of(id: Any) -> str | None:
    if isinstance(id := unwrapped_id(id), str):
        return id.partition("/")[0] if "/" in id else None
    if isinstance(id, Env | BatchedEnv | type):
        return None
    if is_lab_task(getattr(id, "unwrapped", None)):
        return "isaaclab"  # Also for mjlab.
    return next((x for x in ("gymnasium", "pettingzoo") if is_of(x, type(id))), None)
