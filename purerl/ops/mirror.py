"""A task's symmetry: maps that turn an observation and an action into their mirror images."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks, spaces
from purerl.core.env import EnvSpec
from purerl.core.spaces import MASK, Box, Discrete
from purerl.ops.actions import from_env_units, unclipped_env_units

Map = Callable[[Any], Any]


class Mirror:
    """A config's `mirror`, for a spec in standard form.

    Attributes:
        obs: The map of one observation.
        action: That of one action, in the environment's units.
    """

    def __init__(self, maps: Mapping[str, Any], spec: EnvSpec) -> None:
        self._actions: Any = spec.action_space
        if not isinstance(self._actions, Box | Discrete):
            raise ValueError(
                f"mirror is set, and the actions are {self._actions}; it needs one Box or Discrete."
            )
        self.action = _map("mirror['action']", maps["action"], self._actions)
        space, of_obs = spec.observation_space, maps["obs"]
        if isinstance(space, Mapping) and MASK in space and isinstance(of_obs, Mapping):
            of_obs = {MASK: lambda mask: jax.tree.map(self.by_action, mask), **of_obs}
        self.obs = _map("mirror['obs']", of_obs, space)

    def draw(self, x: jax.Array) -> jax.Array:
        """Of an action on a policy's scale, where it may lie beyond the bounds."""
        if isinstance(self._actions, Discrete):
            return self.action(x)
        return from_env_units(self._actions, self.action(unclipped_env_units(self._actions, x)))

    def by_action(self, x: jax.Array) -> jax.Array:
        """Of an array with an entry for each discrete action."""
        return x[jax.vmap(self.action)(jnp.arange(len(x)))]


def _map(name: str, given: Any, space: Any) -> Map:
    if callable(given):
        return _checked_function(name, given, space)
    if not isinstance(given, Mapping):
        raise ValueError(
            f"{name} is {given!r}; use a function, or a dict such as "
            "{'order': [1, 0, 2], 'signs': [1, 1, -1]}."
        )
    known = list(space) if isinstance(space, Mapping) else ["order", "signs"]
    for key in given.keys() - set(known):
        raise ValueError(f"{name} has the unknown entry {key!r}. {checks.suggest(key, known)}")
    if not isinstance(space, Mapping):
        return _signed_permutation(name, given, space)
    for key in space.keys() - given.keys():
        raise ValueError(f"{name} lacks the entry {key!r}; give its map, or {{}} if it stays.")
    maps = {key: _map(f"{name}[{key!r}]", given[key], space[key]) for key in space}
    return lambda obs: {key: maps[key](obs[key]) for key in obs}


def _signed_permutation(name: str, given: Mapping[str, Any], space: Any) -> Map:
    """On the last axis, so that it also fits a history. Of categories, it renames them."""
    size = space.n if isinstance(space, Discrete) else (1, *space.shape)[-1]
    order, signs = np.asarray(given.get("order", range(size))), np.asarray(given.get("signs", 1))
    if order.dtype.kind not in "iu" or order.ndim != 1 or sorted(order) != list(range(size)):
        raise ValueError(f"{name}['order'] is {order.tolist()}; give each of 0 to {size - 1} once.")
    allowed = (-1, 1) if isinstance(space, Box) and space.dtype.kind in "if" else (1,)
    if signs.shape not in ((), (size,)) or not np.isin(signs, allowed).all():
        raise ValueError(
            f"{name}['signs'] is {signs.tolist()}, for {space}; give "
            f"{' or '.join(map(str, allowed))}, once or for each of the {size} entries."
        )
    if isinstance(space, Discrete):
        return lambda x: jnp.asarray(order, jnp.int32)[x]
    return lambda x: (jnp.atleast_1d(x)[..., order] * signs).astype(x.dtype).reshape(x.shape)


def _checked_function(name: str, function: Map, space: Any) -> Map:
    def checked(x: Any) -> Any:
        image, wanted = function(x), spaces.shapes(space)
        if not checks.same_structure(image, x) or jax.tree.map(jnp.shape, image) != wanted:
            found = jax.tree.map(jnp.shape, image)
            raise ValueError(f"{name} returns the shape {found}; return that of one, {wanted}.")
        return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), image, x)

    return checked
