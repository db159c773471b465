"""Playing a state in an environment whose spaces are not exactly those that it was trained in."""

import dataclasses
from functools import partial
from typing import Any

import jax
import numpy as np

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.env import EnvSpec
from purerl.core.spaces import Box, Space, float32_bounds, is_float
from purerl.envs.host_ids import is_host, suite_of

_NAMES = "observation_space", "action_space"


def for_spaces_of(spec: EnvSpec, state: TrainState) -> TrainState:
    """Refuses spaces in which the state's observations or actions would mean something else."""

    def meaning(part: Space, *, is_action: bool) -> Any:
        if not isinstance(part, Box):
            return part
        # Nothing depends on the bounds of an observation.
        bounds = [x.tolist() for x in float32_bounds(part)] if is_action else None
        return part.shape, is_float(part), bounds

    for name in _NAMES:
        theirs, ours = getattr(spec, name), getattr(state.spec, name)
        means = partial(meaning, is_action=name == "action_space")
        if jax.tree.map(means, theirs) != jax.tree.map(means, ours):
            raise ValueError(
                f"env has the {name} {theirs}; use one like the state's, which is {ours}."
            )
    return _with_spaces(state, {name: getattr(spec, name) for name in _NAMES})


def for_own_simulator(id: Any, spec: EnvSpec, state: TrainState) -> TrainState:
    """`for_spaces_of` the config's environment, of which a stored state may have kept less."""
    if not is_host(id):
        return for_spaces_of(spec, state)
    if suite_of(id) == "isaacgym":
        actions: Any = spec.action_space
        clipped = Box(-1, 1, actions.shape)
        if not actions.bounded.any() and state.spec.action_space == clipped:
            spec = dataclasses.replace(spec, action_space=clipped)  # It acts as it was trained to.
    completed = {}
    for name in _NAMES:
        theirs, ours = getattr(spec, name), getattr(state.spec, name)
        if checks.same_structure(theirs, ours):
            completed[name] = jax.tree.map(_with_start_of, theirs, ours)
    return for_spaces_of(spec, _with_spaces(state, completed))


def _with_start_of(theirs: Space, ours: Space) -> Space:
    """Categories that were stored with no start and no dtype load as int32, from 0."""
    if isinstance(ours, Box) or isinstance(theirs, Box) or theirs.dtype == np.int32:
        return ours
    is_bare = ours.dtype == np.int32 and dataclasses.replace(theirs, start=0) == ours
    return theirs if is_bare else ours


def _with_spaces(state: TrainState, spaces: dict[str, Any]) -> TrainState:
    return state.replace(spec=dataclasses.replace(state.spec, **spaces))
