"""Starting a run from a trained state: what was learned stays, and what is new starts afresh."""

from typing import Any

import jax.numpy as jnp

from purerl.core.agent import TrainState, check_single
from purerl.core.env import EnvSpec
from purerl.core.standard_spaces import split_action, standard_spec
from purerl.training.states import REMEDY, check_shapes

# A normaliser that only one network reads comes and goes with it.
_READERS = {"value": "critic", "reward": "critic", "features": "discriminator"}
_SAME_NETWORKS = (
    f"{REMEDY}. Of the built-in networks, only those of PPO, A2C, GAIL, AMP and behaviour cloning "
    "fit each other by default"
)


def as_warm_start(state: Any, fresh: TrainState) -> TrainState:
    """The part of `state` that a run like `fresh` takes. Refuses one that does not fit."""
    given = check_single(state).params
    _check_same_actions(state.spec, fresh.spec)
    acting = {"encoder", "actor" if "actor" in fresh.params else "critic"}
    if not acting & given.keys() & fresh.params.keys():  # Roles of a user's own algorithm.
        acting = given.keys() | fresh.params.keys()
    params = {role: given[role] for role in given if role in fresh.params or role in acting}
    wanted = {role: x for role, x in fresh.params.items() if role in given or role in acting}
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
    extras = fresh.extras | {name: jnp.bool_(True) for name in fresh.extras.keys() & {"is_warm"}}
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
    return isinstance(params.get("actor"), dict) and "log_deviation" in params["actor"]


def _without_deviation(params: dict[str, Any]) -> dict[str, Any]:
    if not _has_deviation(params):
        return params
    return params | {"actor": {k: x for k, x in params["actor"].items() if k != "log_deviation"}}
