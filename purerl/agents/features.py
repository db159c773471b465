"""What is imitated: the environment's own features, or else observations and actions."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.env import EnvSpec
from purerl.core.rollout import FEATURES, FEATURES_VALID, Rollout
from purerl.core.spaces import Box, Discrete, Space
from purerl.networks.inputs import network_input
from purerl.networks.views import MASK, choices
from purerl.ops.finite import finite_rows


class FeatureSource:
    """The policy's features and the expert's, in one layout.

    Attributes:
        spaces: Of one row: a Box, or a dict of "obs" and "action".
    """

    def __init__(self, spec: EnvSpec, demonstrations: Any, *, use_own: bool = True) -> None:
        self._has_own = use_own and FEATURES in spec.extras
        self._source = spec.demonstrations if demonstrations is None else demonstrations
        self.spaces: Any = {
            "obs": _without_mask(spec.observation_space),
            "action": spec.action_space,
        }
        if self._has_own:
            if FEATURES_VALID not in spec.extras:
                raise ValueError(f"env gives {FEATURES!r}; give {FEATURES_VALID!r} beside them.")
            own = spec.extras[FEATURES]
            self.spaces = jax.tree.map(lambda x: Box(-np.inf, np.inf, x.shape[1:]), own)

    def check(self) -> None:
        jax.eval_shape(lambda key: self.of_expert(key, 3), jax.eval_shape(jax.random.key, 0))

    def of_policy(self, rollout: Rollout) -> tuple[Any, jax.Array]:
        """Rows as `[T, N, K]`, for the K simulator steps of each action, and which are real."""
        if self._has_own:
            rows, valid = rollout[FEATURES], rollout[FEATURES_VALID].astype(bool)
        else:
            pairs = {"obs": _without_mask(rollout.obs), "action": rollout.action}
            rows, valid = jax.tree.map(lambda x: x[:, :, None], pairs), True
        shape = jax.tree.leaves(rows)[0].shape[:3]
        return rows, valid & finite_rows(rows, shape)

    def of_expert(self, key: jax.Array, count: int) -> Any:
        if self._source is None:
            raise ValueError(
                "demonstrations is None, and env has none of its own; give a dict of 'obs' and "
                "'action', an .npz file of those, or an expert's purerl.rollout."
            )
        if callable(self._source):
            rows = self._laid_out(self._source(key, count))
            if (given := len(jax.tree.leaves(rows)[0])) != count:
                raise ValueError(f"demonstrations(key, {count}) gives {given} rows; give {count}.")
            return rows
        rows = self._laid_out(self._source.rows)
        jax.tree.map_with_path(_check_categories, self.spaces, rows)
        chosen = jax.random.randint(key, (count,), 0, len(jax.tree.leaves(rows)[0]), jnp.int32)
        # The barrier keeps XLA from computing on all of the constants as it compiles.
        return jax.tree.map(lambda x: jax.lax.optimization_barrier(jnp.asarray(x))[chosen], rows)

    def as_input(self, row: Any, *, as_set: bool) -> jax.Array:
        """One array: categories one-hot, and the action after the observation or each row of it."""
        x = network_input(self.spaces, None, row)
        if not isinstance(x, dict):
            return x
        parts = [
            *jax.tree.leaves({k: x[k] for k in x if k != "action"}),
            *jax.tree.leaves(x.get("action")),
        ]
        if as_set and parts[0].ndim == 2:
            rest = [
                jnp.broadcast_to(part.ravel(), (len(parts[0]), part.size)) for part in parts[1:]
            ]
            return jnp.concatenate([parts[0], *rest], -1)
        return jnp.concatenate([part.ravel() for part in parts])

    def _laid_out(self, rows: Any) -> Any:
        if isinstance(rows, tuple) and len(rows) == 2:
            rows = {"obs": rows[0], "action": rows[1]}
        if isinstance(rows, Mapping) and "obs" in rows:
            rows = {**rows, "obs": _without_mask(rows["obs"])}
        elif isinstance(self.spaces, dict) and not isinstance(rows, Mapping):
            rows = self._split(rows)

        def fits(space: Space, x: Any) -> bool:
            return np.shape(x)[1:] == space.shape or math.prod(np.shape(x)[1:]) == 1 == math.prod(
                space.shape
            )

        is_alike = checks.same_structure(rows, self.spaces)
        if not (is_alike and jax.tree.all(jax.tree.map(fits, self.spaces, rows))):
            shapes = jax.tree.map(lambda x: np.shape(x)[1:], rows)
            raise ValueError(
                f"demonstrations has rows of shape {shapes}; "
                f"for this environment, give {jax.tree.map(lambda x: x.shape, self.spaces)}."
            )
        return jax.tree.map(lambda space, x: x.reshape(-1, *space.shape), self.spaces, rows)

    def _split(self, table: Any) -> Any:
        """Columns of the flat observation and then of the action, whose category may be one-hot."""
        obs, action = self.spaces.get("obs"), self.spaces.get("action")
        if not (isinstance(obs, Space) and isinstance(action, Space) and np.ndim(table) == 2):
            return table
        left, right = table[:, : math.prod(obs.shape)], table[:, math.prod(obs.shape) :]
        if isinstance(action, Discrete) and right.shape[1] == action.n > 1:
            right = right.argmax(1)[:, None]
        if right.shape[1] != math.prod(action.shape):
            return table
        return {"obs": left.reshape(-1, *obs.shape), "action": right.reshape(-1, *action.shape)}


def _without_mask(obs: Any) -> Any:
    return {k: x for k, x in obs.items() if k != MASK} if isinstance(obs, Mapping) else obs


def _check_categories(path: Any, space: Space, x: np.ndarray) -> None:
    if not isinstance(space, Box):
        for row in np.argwhere(
            (x < 0) | (x >= np.reshape(choices(space), space.shape)) | (x % 1 != 0)
        )[:1]:
            raise ValueError(
                f"demonstrations{jax.tree_util.keystr(path)} has {x[tuple(row)]} in row {row[0]}, "
                f"and the space is {space}; number the categories from 0."
            )
