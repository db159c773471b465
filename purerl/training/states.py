"""Fitting a trained state to a config: for a policy, for a warm start, or for other spaces."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.agent import TrainState, check_single
from purerl.core.env import EnvSpec
from purerl.core.spaces import Box, Space, float32_bounds, is_float
from purerl.core.standard_spaces import split_action, standard_spec
from purerl.envs.ids import is_host, suite_of

REMEDY = "use the spaces, networks and normalize_ settings that the state was trained with"


# A normaliser that only one network reads comes and goes with it.
_READERS = {"value": "critic", "reward": "critic", "features": "discriminator"}
_READERS["largest_return"] = "critic"
_SAME_NETWORKS = (
    f"{REMEDY}. Of the built-in networks, only those of PPO, A2C, GAIL, AMP, cloning and "
    "distillation fit each other by default"
)


_DEVIATIONS = {"log_deviation", "deviation"}
_NAMES = "observation_space", "action_space"


def check_fit(state: Any, expected: TrainState) -> None:
    """Refuse a state whose parameters and normalisers are not shaped like `expected`'s."""
    for field in ("params", "normalizers"):
        trees = getattr(check_single(state), field), getattr(expected, field)
        check_shapes(f"state.{field}", *trees, REMEDY)


def check_shapes(name: str, tree: Any, expected: Any, remedy: str) -> None:
    have, need = _shapes(tree), _shapes(expected)
    for path in sorted(have.keys() | need.keys()):
        if have.get(path) != need.get(path):
            raise ValueError(
                f"{name}{path} is {have.get(path, 'missing')}, and for this config it must be "
                f"{need.get(path, 'absent')}; {remedy}."
            )


def _shapes(tree: Any) -> dict[str, str]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path): f"of shape {np.shape(leaf)}" for path, leaf in leaves}


def as_warm_start(state: Any, fresh: TrainState, roles: tuple[str, ...] | None) -> TrainState:
    """The part of `state` that a run like `fresh` takes. Refuses one that does not fit."""
    given = check_single(state).params
    acting = {"encoder", "actor" if "actor" in fresh.params else "critic"}
    if roles is not None:
        for role in set(roles) - (shared := given.keys() & fresh.params.keys() - {"target"}):
            raise ValueError(
                f"warm_networks has {role!r}, which the warm start or this run lacks. "
                f"{checks.suggest(role, shared)}"
            )
        given, acting = {role: given[role] for role in roles}, set(roles)
    elif not acting & given.keys() & fresh.params.keys():  # Roles of a user's own algorithm.
        acting = given.keys() | fresh.params.keys()
    if roles is None or "actor" in roles:
        _check_same_actions(state.spec, fresh.spec)
    params = {role: given[role] for role in given if role in fresh.params or role in acting}
    wanted = {role: x for role, x in fresh.params.items() if role in given or role in acting}
    params = _with_deviation_like(params, wanted)
    if _has_deviation(params) != _has_deviation(wanted) and "target" not in given | fresh.params:
        params, wanted = _without_deviation(params), _without_deviation(wanted)
    check_shapes("state.params", params, wanted, _SAME_NETWORKS)

    def is_taken(name: str) -> bool:
        return name not in _READERS or _READERS[name] in params

    normalizers, wanted = (
        {name: x for name, x in tree.normalizers.items() if is_taken(name)}
        for tree in (state, fresh)
    )
    check_shapes("state.normalizers", normalizers, wanted, REMEDY)
    return TrainState(fresh.spec, params, {}, normalizers, state.iteration)


def warm_started(fresh: TrainState, warm: TrainState) -> TrainState:
    """`warm` is from `as_warm_start`."""
    params = fresh.params | warm.params
    if _has_deviation(fresh.params):
        params["actor"] = {**fresh.params["actor"], **params["actor"]}
    if "target" in params and "target" not in warm.params:
        params["target"] = {role: params[role] for role in params["target"]}
    extras = fresh.extras | {
        name: jnp.ones_like(x) for name, x in fresh.extras.items() if name == "is_warm"
    }
    normalizers = fresh.normalizers | warm.normalizers
    return fresh.replace(params=params, normalizers=normalizers, extras=extras)


def _check_same_actions(trained: EnvSpec, new: EnvSpec) -> None:
    """Two logits are shaped like two means."""
    old_choices, new_choices = (
        split_action(standard_spec(x).action_space)[0] for x in (trained, new)
    )
    if old_choices != new_choices:
        raise ValueError(
            f"state was trained for the actions {trained.action_space}, and this config has "
            f"{new.action_space}; {REMEDY}."
        )


def _has_deviation(params: dict[str, Any]) -> bool:
    """A learned one, where `fixed_deviation` is off."""
    return isinstance(params.get("actor"), dict) and bool(_DEVIATIONS & params["actor"].keys())


def _without_deviation(params: dict[str, Any]) -> dict[str, Any]:
    if not _has_deviation(params):
        return params
    return params | {"actor": {k: x for k, x in params["actor"].items() if k not in _DEVIATIONS}}


def _with_deviation_like(params: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """In the `deviation_form` of `wanted`."""
    if not (_has_deviation(params) and _has_deviation(wanted)):
        return params
    ours, theirs = (min(_DEVIATIONS & x["actor"].keys()) for x in (params, wanted))
    if ours == theirs:
        return params
    x = params["actor"][ours]
    x = jnp.exp(x) if theirs == "deviation" else jnp.log(jnp.maximum(x, 1e-6))
    return params | {"actor": _without_deviation(params)["actor"] | {theirs: x}}


def for_spaces_of(spec: EnvSpec, state: TrainState) -> TrainState:
    """Refuses spaces in which the state's observations or actions would mean something else."""

    def meaning(part: Space, *, is_action: bool) -> Any:
        if not isinstance(part, Box):
            return part
        # Nothing depends on the bounds of an observation.
        bounds = [x.tolist() for x in float32_bounds(part)] if is_action else None
        return part.shape, is_float(part), bounds

    if (spec.team is None) != (state.spec.team is None):
        raise ValueError(
            f"env has the team {spec.team}, and the state {state.spec.team}; use one like it."
        )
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
