"""Refusing a run that cannot fit in memory, by the name of its setting and before it compiles.

Each estimate is a lower bound, so that nothing is refused that would have run.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
from jax.custom_batching import custom_vmap
from jax.extend import core as jex

from purerl.core import checks, machine
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.env import unwrapped_id
from purerl.fast.packing import size_in_bytes

# Indices are int32, and look up to one iteration ahead.
_MAX_REPLAY_ROWS = 2**30
_BYTES_A_TRANSITION, _BYTES_A_LOG_POINT, _BYTES_A_SEED, _BYTES_A_PYTHON_ENV = 20, 24, 1_000, 2_000

# These cost time, and no memory, or else have a check of their own.
_NO_SIZES = (
    *("total_timesteps", "learning_starts", "buffer_size", "num_logs", "num_devices"),
    *("num_minibatches", "policy_delay", "n_step"),
)
# XLA fuses most operations, but holds the inputs and the results of these.
_UNFUSED = ("conv_general_dilated", "dot_general", "qr", "scan", "sort", "while")


def check_room(needed: int, settings: Mapping[str, Any], devices: int | None = 1) -> None:
    """`needed` bytes must be on that many `devices` at once. With None, the host may help."""
    holder, available = _room(devices)
    if available is not None and needed > available:
        raise ValueError(
            f"{_listed(settings)}, which needs at least {needed / 1e9:,.1f} GB, and {holder} "
            f"{available / 1e9:,.1f} GB; lower {' or '.join(settings)}."
        )


def check_seed_count(count: int) -> None:
    check_room(count * _BYTES_A_SEED, {"seeds": count}, devices=None)


def check_settings_fit(cfg: Config) -> None:
    """What can be told before the environment is made, which may itself take all the memory."""
    rollout = {"num_envs": cfg.num_envs, "num_steps": cfg.num_steps}
    check_room(cfg.num_envs * cfg.num_steps * _BYTES_A_TRANSITION, rollout, cfg.num_devices)
    if isinstance(id := unwrapped_id(cfg.env), str) and id.startswith("gymnasium/"):
        is_python = cfg.env_options.get("vectorization_mode") != "vector_entry_point"
        check_room(is_python * cfg.num_envs * _BYTES_A_PYTHON_ENV, {"num_envs": cfg.num_envs}, None)
    logs = min(cfg.num_logs, cfg.num_iterations)
    check_room(logs * _BYTES_A_LOG_POINT, {"num_logs": cfg.num_logs})


@contextlib.contextmanager
def naming_overflows(settings: Callable[[], Mapping[str, Any]]) -> Iterator[None]:
    """A size beyond 32 bits fails as it is traced, before it can be weighed."""
    try:
        yield
    except (OverflowError, MemoryError) as error:
        named = settings()
        raise ValueError(
            f"{_listed(named)}, which is too large ({error}); lower {' or '.join(named)}."
        ) from None


def largest_settings(cfg: Config) -> dict[str, Any]:
    """The sizes that are furthest above their defaults."""

    def magnitude(value: Any) -> int:
        return max([x for x in jax.tree.leaves(value) if type(value) in (int, tuple)], default=0)

    factors = {}
    for field in dataclasses.fields(cfg):
        value = getattr(cfg, field.name)
        is_size = all(type(x) is int for x in jax.tree.leaves(value))
        if is_size and field.name not in _NO_SIZES:
            factors[field.name] = magnitude(value) / (magnitude(field.default) or 64)
    highest = max(factors.values())
    names = [name for name, factor in factors.items() if factor > max(highest**0.5, 1)]
    return {name: getattr(cfg, name) for name in names or ("num_envs", "num_steps")}


def working_bytes(jaxpr: jex.Jaxpr) -> int:
    """The most that any one operation of a traced program holds."""
    sizes = [working_bytes(inner) for inner in jex.subjaxprs(jaxpr)]
    for equation in jaxpr.eqns:
        if equation.primitive.name in _UNFUSED:
            inputs, outputs = (
                size_in_bytes([x.aval for x in arrays if hasattr(x.aval, "dtype")])
                for arrays in (equation.invars, equation.outvars)
            )
            is_in_place = equation.primitive.name in ("scan", "while")
            sizes.append(max(inputs, outputs) if is_in_place else inputs + outputs)
    return max(sizes, default=0)


def check_replay_fits(
    state: TrainState, runs: int = 1, *, copied: bool = False, devices: int | None = None
) -> None:
    """`state` is one run's, and may hold shapes for arrays. Callbacks and saves get it `copied`."""
    ring = state.extras.get("replay")
    if not (isinstance(ring, dict) and "valid" in ring):
        return
    rows = ring["valid"].size
    needed = (1 + copied) * runs * size_in_bytes(state.extras)
    holder, available = _room(devices)
    if available is not None and needed > available:
        each = f" for each of {runs:,} runs" if runs > 1 else ""
        each += ", with a copy for callbacks and checkpoints" if copied else ""
        raise ValueError(
            f"buffer_size is {rows:,}{each}, so the replay needs {needed / 1e9:,.1f} GB, and "
            f"{holder} {available / 1e9:,.1f} GB; lower buffer_size to well under "
            f"{rows * available // needed:,}{', or train fewer at once' if runs > 1 else ''}."
        )
    if rows > _MAX_REPLAY_ROWS:
        raise ValueError(f"buffer_size is {rows:,}; lower it to at most {_MAX_REPLAY_ROWS:,}.")


def check_under_vmap(check: Callable[[int], None], inputs: Any, runs: int = 1) -> Any:
    """Calls `check(runs)` for each `vmap` that is applied to a run's `inputs`."""

    @custom_vmap
    def watched(inputs: Any) -> Any:
        return inputs

    @watched.def_vmap
    def in_lanes(lanes: int, batched: list[Any], inputs: Any) -> tuple[Any, Any]:
        check(runs * lanes)
        return check_under_vmap(check, inputs, runs * lanes), batched[0]

    return watched(jax.lax.stop_gradient(inputs)) if checks.is_traced(inputs) else inputs


def _listed(settings: Mapping[str, Any]) -> str:
    return " and ".join(
        f"{name} is {value:,}" if isinstance(value, int) else f"{name} is {value}"
        for name, value in settings.items()
    )


def _room(devices: int | None) -> tuple[str, int | None]:
    each = machine.device_memory()
    if each is None or devices == 1 or jax.default_backend() == "cpu":
        return "the device has", each
    if devices is not None:
        return f"{devices} devices have", devices * each
    return "the machine has", max(each, machine.host_memory() or 0)
