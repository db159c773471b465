"""Refusing a replay that cannot fit, before anything compiles."""

from typing import Any

import jax
from jax.custom_batching import custom_vmap

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.ops.packing import size_in_bytes
from purerl.training import memory

# Indices are int32, and look up to one iteration ahead.
_MAX_ROWS = 2**30


def check_replay_fits(
    state: TrainState, runs: int = 1, *, copied: bool = False, devices: int | None = None
) -> None:
    """`state` is one run's, and may hold shapes for arrays. Callbacks and saves get it `copied`.

    The runs must be on that many `devices` at once. With None, they may wait in the host's memory.
    """
    if not _has_replay(state):
        return
    rows = state.extras["replay"]["valid"].size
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
    if rows > _MAX_ROWS:
        raise ValueError(f"buffer_size is {rows:,}; lower it to at most {_MAX_ROWS:,}.")


def check_replay_fits_in_lanes(state: TrainState, devices: int, inputs: Any, runs: int = 1) -> Any:
    """Returns a run's `inputs`, and checks again for each `vmap` that is applied to them."""

    @custom_vmap
    def watched(inputs: Any) -> Any:
        return inputs

    @watched.def_vmap
    def in_lanes(lanes: int, batched: list[Any], inputs: Any) -> tuple[Any, Any]:
        check_replay_fits(state, runs * lanes, devices=devices)
        return check_replay_fits_in_lanes(state, devices, inputs, runs * lanes), batched[0]

    return watched(inputs) if _has_replay(state) and checks.is_traced(inputs) else inputs


def _has_replay(state: TrainState) -> bool:
    ring = state.extras.get("replay")
    return isinstance(ring, dict) and "valid" in ring


def _room(devices: int | None) -> tuple[str, int | None]:
    each = memory.device_memory()
    if each is None or devices == 1 or jax.default_backend() == "cpu":
        return "the device has", each
    if devices is not None:
        return f"{devices} devices have", devices * each
    return "the machine has", max(each, memory.host_memory() or 0)
