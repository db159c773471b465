"""An `EnvSpec` as plain data, so that a saved policy needs no environment."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.config import check_obs_groups
from purerl.core.env import EnvSpec
from purerl.core.rollout import FEATURES
from purerl.core.spaces import Box, Discrete, MultiDiscrete
from purerl.ops.keys import is_key


def spec_as_plain(spec: EnvSpec) -> dict[str, Any]:
    """Of the extras it keeps those that are one array, and the features."""
    return {
        "observation_space": _space_as_plain(spec.observation_space),
        "action_space": _space_as_plain(spec.action_space),
        "extras": {
            name: {"shape": list(x.shape), "dtype": x.dtype.name}
            for name, x in spec.extras.items()
            if isinstance(x, jax.ShapeDtypeStruct) and not is_key(x)
        },
        "features": _features_as_plain(spec.extras.get(FEATURES)),
        "has_duration": spec.has_duration,
        "obs_groups": dict(spec.obs_groups),
    }


def spec_from(plain: Mapping[str, Any]) -> EnvSpec:
    extras = {
        name: jax.ShapeDtypeStruct(tuple(x["shape"]), jnp.dtype(x["dtype"]))
        for name, x in plain["extras"].items()
    }
    if features := plain.get("features"):
        layout = _space_from(features)
        extras[FEATURES] = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), layout)
    spaces = _space_from(plain["observation_space"]), _space_from(plain["action_space"])
    groups = check_obs_groups("obs_groups", plain.get("obs_groups", {}))
    return EnvSpec(*spaces, extras, plain["has_duration"], dict(groups))


def _features_as_plain(features: Any) -> dict[str, Any] | None:
    if not isinstance(features, dict):
        return None
    return _space_as_plain(jax.tree.map(lambda x: Box(0, 0, x.shape, x.dtype), features))


def _space_as_plain(space: Any) -> dict[str, Any]:
    if isinstance(space, Discrete | MultiDiscrete):
        sizes: dict[str, Any]
        if isinstance(space, Discrete):
            sizes = {"kind": "discrete", "n": space.n}
        else:
            sizes = {"kind": "multi_discrete", "nvec": np.asarray(space.nvec).tolist()}
        return sizes | {"start": np.asarray(space.start).tolist(), "dtype": space.dtype.name}
    if isinstance(space, tuple):
        return {"kind": "tuple", "spaces": list(map(_space_as_plain, space))}
    if isinstance(space, Box):
        bounds = {"low": _bound_as_plain(space.low), "high": _bound_as_plain(space.high)}
        return {"kind": "box", **bounds, "shape": list(space.shape), "dtype": space.dtype.name}
    return {"kind": "dict", "spaces": {name: _space_as_plain(space[name]) for name in space}}


def _bound_as_plain(bound: np.ndarray) -> Any:
    """As text, since JSON has no infinity."""
    return (bound.flat[0] if np.all(bound == bound.flat[0]) else bound).astype(str).tolist()


def _space_from(plain: Mapping[str, Any]) -> Any:
    start, dtype = plain.get("start", 0), plain.get("dtype", "int32")  # Format 1 has neither.
    match plain["kind"]:
        case "discrete":
            return Discrete(plain["n"], start, dtype)
        case "multi_discrete":
            return MultiDiscrete(plain["nvec"], start, dtype)
        case "tuple":
            return tuple(map(_space_from, plain["spaces"]))
        case "box":
            low, high = (np.array(plain[side], np.float64) for side in ("low", "high"))
            return Box(low, high, plain["shape"], jnp.dtype(dtype))
    return {name: _space_from(space) for name, space in plain["spaces"].items()}
