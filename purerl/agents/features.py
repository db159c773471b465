"""What is imitated: the environment's own features, or else observations and actions."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.agents.demonstrations import PAIRS
from purerl.core import checks
from purerl.core.env import EnvSpec
from purerl.core.rollout import DEMONSTRATIONS, FEATURES, FEATURES_VALID, Rollout
from purerl.core.spaces import Box, Discrete, Space, category_range
from purerl.networks.inputs import network_input
from purerl.networks.views import MASK
from purerl.ops.actions import from_env_units
from purerl.ops.finite import finite_rows

# Of the action space's radius. A policy's unclipped draws stay within it, and other units do not.
_FARTHEST_ACTION = 10


class FeatureSource:
    """The policy's features and the expert's, in one layout.

    Attributes:
        spaces: Of one row: a Box, or a dict of "obs" and "action".
        has_own: Whether those are the environment's features.
        rows_an_action: One for each simulator step that an action may take.
    """

    def __init__(self, spec: EnvSpec, demonstrations: Any, *, use_own: bool = True) -> None:
        self.has_own = use_own and FEATURES in spec.extras
        self._is_given = demonstrations is not None
        self._source = spec.demonstrations if demonstrations is None else demonstrations
        self._is_in_rollouts = self.has_own and isinstance(self._source, str)
        self.spaces: Any = {
            "obs": _without_mask(spec.observation_space),
            "action": spec.action_space,
        }
        self.rows_an_action = 1
        if self.has_own:
            own, valid = spec.extras[FEATURES], spec.extras.get(FEATURES_VALID, False)
            if {x.shape[:1] for x in jax.tree.leaves(own)} != {np.shape(valid) or None}:
                raise ValueError(
                    f"env gives {FEATURES!r}; give them a first axis for the simulator steps of "
                    f"one action, and beside them {FEATURES_VALID!r}, with a flag for each."
                )
            self.rows_an_action = np.shape(valid)[0]
            self.spaces = jax.tree.map(lambda x: Box(-np.inf, np.inf, x.shape[1:]), own)

    def check(self) -> None:
        if self._is_in_rollouts:
            return
        jax.eval_shape(lambda key: self.of_expert(key, 3), jax.eval_shape(jax.random.key, 0))

    def of_policy(self, rollout: Rollout) -> tuple[Any, jax.Array]:
        """Rows as `[T, N, K]`, for the K simulator steps of each action, and which are real."""
        if self.has_own:
            rows, valid = rollout[FEATURES], rollout[FEATURES_VALID].astype(bool)
        else:
            pairs = {"obs": _without_mask(rollout.obs), "action": rollout.action}
            rows, valid = jax.tree.map(lambda x: x[:, :, None], pairs), True
        shape = jax.tree.leaves(rows)[0].shape[:3]
        return rows, valid & finite_rows(rows, shape)

    def of_expert(self, key: jax.Array, count: int, rollout: Rollout | None = None) -> Any:
        if self._is_in_rollouts:
            if rollout is None or DEMONSTRATIONS not in rollout.extras:
                raise ValueError(
                    "demonstrations is None, and this rollout has none from its simulator; in a "
                    "loop of your own, set demonstrations=env.demonstrations(key, 200_000)."
                )
            rows = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), rollout[DEMONSTRATIONS])
            return _draw(key, count, rows)
        if self._source is None or isinstance(self._source, str):
            raise ValueError(
                "demonstrations is None, and env has none of its own; give a dict of 'obs' and "
                "'action', an .npz file of those, or an expert's purerl.rollout."
            )
        if callable(self._source):
            rows = self._laid_out(self._source(key, count))
            if (given := len(jax.tree.leaves(rows)[0])) != count:
                raise ValueError(f"demonstrations(key, {count}) gives {given} rows; give {count}.")
            return rows
        if not self._is_given:
            raise ValueError("env.demonstrations is not a method; make it `(key, n) -> n rows`.")
        layouts = self._source.layouts
        use_pairs = PAIRS in layouts and not (self.has_own and FEATURES in layouts)
        rows = self._laid_out(layouts[PAIRS if use_pairs else FEATURES])
        rows = jax.tree.map_with_path(_with_whole_categories, self.spaces, rows)
        if not self.has_own and isinstance(space := self.spaces["action"], Box):
            rows["action"] = _within(space, rows["action"])
        # The barrier keeps XLA from computing on all of the constants as it compiles.
        return _draw(key, count, jax.lax.optimization_barrier(jax.tree.map(jnp.asarray, rows)))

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
            wanted = jax.tree.map(lambda x: x.shape, self.spaces)
            raise ValueError(
                f"demonstrations has rows of shape {shapes}; for this environment, give {wanted}."
                if self._is_given
                else f"The environment's demonstrations have rows of shape {shapes}, and this "
                f"algorithm needs {wanted}; give your own, or change env_options to match. "
                "For driving, that is observation='set' and target_speeds=None."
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


def _draw(key: jax.Array, count: int, rows: Any) -> Any:
    chosen = jax.random.randint(key, (count,), 0, len(jax.tree.leaves(rows)[0]), jnp.int32)
    return jax.tree.map(lambda x: x[chosen], rows)


def _without_mask(obs: Any) -> Any:
    return {k: x for k, x in obs.items() if k != MASK} if isinstance(obs, Mapping) else obs


def _within(space: Box, action: np.ndarray) -> np.ndarray:
    """Clipped as the policy's are, or the discriminator would know the expert by that alone."""
    is_far = space.bounded & (abs(np.asarray(from_env_units(space, action))) > _FARTHEST_ACTION)
    for row in np.argwhere(is_far)[:1]:
        raise ValueError(
            f"demonstrations['action'] has {action[tuple(row)]:g} in row {row[0]}, and the space "
            f"is {space}; give actions in the environment's units."
        )
    return np.clip(action, space.low, space.high, dtype=np.float32)


def _with_whole_categories(path: Any, space: Space, x: np.ndarray) -> np.ndarray:
    if isinstance(space, Box):
        return x
    is_wrong = (x < 0) | (x >= category_range(space)[1]) | (x % 1 != 0)
    for row in np.argwhere(is_wrong)[:1]:
        raise ValueError(
            f"demonstrations{jax.tree_util.keystr(path)} has {x[tuple(row)]} in row {row[0]}, "
            f"and the space is {space}; number the categories from 0."
        )
    return x.astype(np.int32)
