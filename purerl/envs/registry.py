"""From an id or a suite's object to an `Env`. A suite is imported only when it is asked for."""

import difflib
import functools
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any, cast

import jax

from purerl.core import checks
from purerl.core.config import Config
from purerl.core.env import BatchedEnv, Env, WrapperOption
from purerl.core.fingerprint import file_stamps, fingerprint
from purerl.core.frozen import Static
from purerl.envs import ids
from purerl.envs.batched import OneOfBatch
from purerl.envs.contract import CheckedEnv, checked
from purerl.envs.curricula import Stages, current_request, final_request, option_schedules
from purerl.envs.hosts import live
from purerl.envs.hosts.contract import CheckedHost
from purerl.envs.hosts.requests import Request
from purerl.envs.wrapping import RANDOMIZE, WRAPPER_OPTIONS, unfolded, varying, wrapped

_CORE = "brax", "gymnax", "playground", "purerl"  # The others would take seconds more to import.
_DRIVING = "purerl/Crossroads", "purerl/Roundabout"


def make_env(id: Any, **options: Any) -> Any:
    """An environment from an id such as "gymnax/CartPole-v1" or "brax/ant", or from an object.

    The object is an `Env`, a `BatchedEnv`, a suite's own environment, or the pair that gymnax's or
    XLand-MiniGrid's `make` returns. The options are the suite's own: the arguments of a constructor
    and the fields of a task's parameters. For an id from `register_env` or `register_suite` they
    are the arguments of its `make`. Any environment also takes the names of `purerl.wrappers`, such
    as `History=4`.

    A simulator outside JAX, such as "gymnasium/CartPole-v1", gives a `HostEnv` of `num_envs`
    environments, which is yours to close.
    """
    id, options = unfolded(id, options)
    return live.make_host(id, options) if live.is_host(id) else wrapped(_in_jax, id, options)


def _in_jax(id: Any, /, **options: Any) -> Env:
    if isinstance(id, WrapperOption):  # Within another of its kind.
        return make_env(id, **options)
    if isinstance(id, Env | BatchedEnv):
        ids.check_no_options(id, options)
        return id if isinstance(id, Env) else OneOfBatch(id)
    if not isinstance(id, str):
        return _adapter(_suite_of(id)).from_object(id, options)
    suite, _, name = id.partition("/")
    if (make := ids.maker(id)) is None:
        nearest = difflib.get_close_matches(
            id, [*ids.users_ids(), *([] if name else env_ids(_CORE))], 1, 0.4
        )
        advice = f"For the suite: {checks.suggest(suite, ids.suites())}"
        raise ValueError(
            f"env is {id!r}; write it as suite/name, such as 'gymnax/CartPole-v1'. "
            + (f"Did you mean {nearest[0]!r}?" if nearest else advice)
            + " If it is your own, import the module that registers it, or pass --import MODULE."
        )
    if ids.built_in(id) is None:
        if live.is_host(env := ids.made(id, options)):
            raise ValueError(
                f"env is {id!r}, whose make gives a simulator outside JAX only with options; "
                "give them defaults, or give make a parameter num_envs."
            )
        return make_env(env)
    ids.check_installed(id)
    return make(**options)


def options_for(id: Any, cfg: Config) -> dict[str, Any]:
    """Those of the config's that are meant for another id too: all, or else its wrappers."""
    own, options = final_request(cfg)
    if all(isinstance(x, str) and x in _DRIVING for x in (id, own)) or ids.in_one_suite(id, own):
        return options
    kept = set(WRAPPER_OPTIONS) - {RANDOMIZE} if isinstance(id, str) else ()
    return {name: x for name, x in options.items() if name in kept}


def env_ids(among: Iterable[str] | None = None) -> list[str]:
    """Of the installed suites in JAX, all of which it imports."""
    suites = [
        x for x in among or ids.suites() if x not in ids.missing_suites() and _is_ours_in_jax(x)
    ]
    return [f"{suite}/{name}" for suite in suites for name in sorted(_adapter(suite).names())]


def env_of(cfg: Config) -> CheckedEnv | CheckedHost:
    """At the end of any curriculum, which is where policies are evaluated."""
    env = described_env(*final_request(cfg), cfg.num_envs)
    if isinstance(env, CheckedHost) and env.num_envs != cfg.num_envs:
        raise ValueError(
            f"num_envs is {cfg.num_envs}, and env holds {env.num_envs}; "
            f"set num_envs={env.num_envs}."
        )
    return env


def jax_env_of(cfg: Config) -> CheckedEnv:
    return checked_env(*final_request(cfg))


def env_during(env: CheckedEnv, cfg: Config, iteration: Any, stages: Stages) -> CheckedEnv:
    """`env`, which is the config's, with the options that its schedules give that iteration."""
    if not (names := option_schedules(cfg)):
        return env
    id, options = current_request(cfg, iteration, stages)
    with varying(f"An option with a schedule, as {' and '.join(names)},"):
        return checked(make_env(id, **options))


def described_env(id: Any, options: Mapping[str, Any], num_envs: int) -> CheckedEnv | CheckedHost:
    """Of either kind. A simulator outside JAX is only for its spaces, as a run may be in it."""
    if live.is_host(id):
        return live.for_spaces(Request(*unfolded(id, options), num_envs))
    return checked_env(id, options)


def open_env(id: Any, options: Mapping[str, Any], num_envs: int) -> CheckedEnv | CheckedHost:
    """Of either kind, to play in at once. Only a simulator outside JAX needs `num_envs`."""
    if live.is_host(id):
        return live.for_playing(Request(*unfolded(id, options), num_envs))
    return checked_env(id, options)


def checked_env(id: Any, options: Mapping[str, Any]) -> CheckedEnv:
    """`make_env`, checked. A request gets the same object until something that it names changes."""
    if live.is_host(id):
        raise ValueError(
            f"env is {id!r}, a simulator outside JAX, and this needs one in JAX; "
            "step it with purerl.make_policy, and use its own viewer."
        )
    id, options = unfolded(id, options)
    if checks.is_traced((id, options)):
        return checked(make_env(id, **options))
    made_of = id, options, ids.registration_of(id)
    contents = fingerprint(made_of, with_files=True), file_stamps(made_of[1:])
    return _remembered(Static((id, options)), contents, jax.enable_x64.value)


@functools.lru_cache(maxsize=32)
def _remembered(request: Static, contents: Any, x64: bool) -> CheckedEnv:
    id, options = request.value
    return checked(make_env(id, **options))


def _built_in(suite: str) -> ids.BuiltIn:
    return cast(ids.BuiltIn, ids.suites()[suite])


def _adapter(suite: str) -> ModuleType:
    return _built_in(suite).module


def _is_ours_in_jax(suite: str) -> bool:
    return isinstance(make := ids.suites()[suite], ids.BuiltIn) and not make.is_host


def _suite_of(source: Any) -> str:
    if isinstance(source, type):
        raise ValueError(f"env is the class {source.__name__}; pass an instance of it.")
    env = source[0] if isinstance(source, tuple) and len(source) == 2 else source
    packages = {_built_in(x).package or x: x for x in ids.suites() if _is_ours_in_jax(x)}
    for ancestor in type(env).__mro__:
        if (package := ancestor.__module__.partition(".")[0]) in packages.keys() - {"purerl"}:
            return packages[package]
    raise ValueError(
        f"env is {source!r}; use an id such as 'gymnax/CartPole-v1', a subclass of purerl.Env, "
        "or an environment of one of the suites that `purerl list` shows."
    )
