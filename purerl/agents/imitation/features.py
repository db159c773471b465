"""What is imitated: the environment's own features, or else observations and actions."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from purerl.agents.imitation.axes import Misfit
from purerl.agents.imitation.demonstrations import check_demonstrations, named_records, paths_of
from purerl.agents.imitation.records import as_records
from purerl.agents.imitation.rows import RowReader
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.rollout import DEMONSTRATIONS, FEATURES, FEATURES_VALID, Rollout
from purerl.core.spaces import MASK, Box, Space
from purerl.core.standard_spaces import to_standard_action, to_standard_obs
from purerl.networks.observations import network_input
from purerl.ops.bad_numbers import finite_rows

_SAMPLE_SIZE = 251  # Of a function's rows, to check. A prime, which no axis of a space resembles.


class DemonstrationsConfig(Config):
    """The field of the algorithms that imitate.

    Attributes:
        demonstrations: The expert's steps: arrays, episodes, files, a Minari dataset, a
            `Rollout`, or `fn(key, n)`. None is the environment's own.
    """

    demonstrations: Annotated[Any, check_demonstrations] = None

    _imitates_features: ClassVar[bool] = True  # The environment's own, where it has them.
    _takes_teams = "never"

    def _reads_env_demonstrations(self) -> bool:
        return self._imitates_features and self.demonstrations is None

    def _files(self) -> Any:
        return super()._files(), paths_of(self.demonstrations)

    def _check_env(self, spec: EnvSpec) -> None:
        FeatureSource(spec, self.demonstrations, use_own=self._imitates_features).check()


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
        self.spaces: Any = _pair_of(spec)
        self._own_spaces = _pair_of(spec.origin or spec)
        self._obs_space, self.rows_an_action = spec.observation_space, 1
        if self.has_own:
            own, valid = spec.extras[FEATURES], spec.extras.get(FEATURES_VALID, False)
            if {x.shape[:1] for x in jax.tree.leaves(own)} != {np.shape(valid) or None}:
                raise ValueError(
                    f"env gives {FEATURES!r}; give them a first axis for the simulator steps of "
                    f"one action, and beside them {FEATURES_VALID!r}, with a flag for each."
                )
            self.rows_an_action = np.shape(valid)[0]
            self.spaces = jax.tree.map(lambda x: Box(-np.inf, np.inf, x.shape[1:]), own)
            self._own_spaces = self.spaces
        self._read = RowReader(self._own_spaces, of_features=self.has_own)

    def check(self) -> None:
        if self._is_in_rollouts:
            return
        jax.eval_shape(lambda key: self.of_expert(key, 3), jax.eval_shape(jax.random.key, 0))
        has_categories = not all(isinstance(x, Box) for x in jax.tree.leaves(self.spaces))
        if callable(self._source) and (self._is_given or has_categories):
            self._called(jax.random.key(0), _SAMPLE_SIZE)  # In training, its values are traced.

    def of_policy(self, rollout: Rollout) -> tuple[Any, jax.Array]:
        """Rows as `[T, N, K]`, for the K simulator steps of each action, and which are real."""
        if self.has_own:
            rows, valid = rollout[FEATURES], rollout[FEATURES_VALID].astype(bool)
        else:
            pairs = {"obs": _without_mask(rollout.obs), "action": rollout.action}
            rows, valid = jax.tree.map(lambda x: x[:, :, None], pairs), True
        shape = jax.tree.leaves(rows)[0].shape[:3]
        return rows, valid & finite_rows(rows, shape)

    def nonfinite_steps(self, rollout: Rollout) -> jax.Array:
        """As `[T, N]`, the actions with a row that happened and is not finite."""
        happened = rollout[FEATURES_VALID].astype(bool) if self.has_own else True
        return (happened & ~self.of_policy(rollout)[1]).any(-1)

    def of_expert(self, key: jax.Array, count: int, rollout: Rollout | None = None) -> Any:
        if self._is_in_rollouts:
            if rollout is None or DEMONSTRATIONS not in rollout.extras:
                raise ValueError(
                    "demonstrations is None, and this rollout has none from its simulator; in a "
                    "loop of your own, set demonstrations=env.demonstrations(key, 200_000)."
                )
            rows = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 3), rollout[DEMONSTRATIONS])
            return _draw(key, count, rows)
        if self._source is None or isinstance(self._source, str):
            raise ValueError(
                "demonstrations is None, and env has none of its own; give a dict of 'obs' and "
                "'action', an .npz file of those, or an expert's purerl.rollout."
            )
        if callable(self._source):
            return self._in_standard_form(self._called(key, count))
        if not self._is_given:
            raise ValueError("env.demonstrations is not a method; make it `(key, n) -> n rows`.")
        rows = jax.tree.map(jnp.asarray, self._read(named_records(self._source)))
        # The barrier keeps XLA from computing on all of the constants as it compiles.
        return self._in_standard_form(_draw(key, count, jax.lax.optimization_barrier(rows)))

    def pairs_of_expert(self, key: jax.Array, shape: tuple[int, ...]) -> tuple[Any, Any]:
        """Whole observations, in which any mask allows all, and their actions."""
        rows = self.of_expert(key, math.prod(shape))
        rows = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), rows)
        if not (isinstance(space := self._obs_space, Mapping) and MASK in space):
            return rows["obs"], rows["action"]
        allowed = jax.tree.map(lambda part: jnp.ones((*shape, *part.shape), bool), space[MASK])
        return rows["obs"] | {MASK: allowed}, rows["action"]

    def as_input(self, row: Any, *, as_set: bool) -> jax.Array:
        """One array: categories one-hot, and the action after the observation or each row of it."""
        x = network_input(self.spaces, None, row)
        if not isinstance(x, dict):
            return x
        parts = jax.tree.leaves([{k: x[k] for k in x if k != "action"}, x.get("action")])
        if as_set and parts[0].ndim == 2:
            rest = [
                jnp.broadcast_to(part.ravel(), (len(parts[0]), part.size)) for part in parts[1:]
            ]
            return jnp.concatenate([parts[0], *rest], -1)
        return jnp.concatenate([part.ravel() for part in parts])

    def _called(self, key: jax.Array, count: int) -> Any:
        name = f"{'env.' * (not self._is_given)}demonstrations(key, {count})"
        given = self._source(key, count)
        if self.has_own and isinstance(given, Mapping) and isinstance(self.spaces, dict):
            given = {FEATURES: given} if given.keys() >= self.spaces.keys() else given
        try:
            rows = self._read([(name, as_records(name, given))])
        except Misfit as misfit:
            if self._is_given:
                raise
            raise ValueError(
                f"The environment's demonstrations do not suit this algorithm. {misfit} Give your "
                "own, or change env_options to match. For driving, that is observation='set' and "
                "target_speeds=None."
            ) from None
        if (found := len(jax.tree.leaves(rows)[0])) != count:
            raise ValueError(f"{name} gives {found} rows; give {count}.")
        return jax.tree.map(jnp.asarray, rows)

    def _in_standard_form(self, rows: Any) -> Any:
        if self.has_own:
            return rows
        action = to_standard_action(self._own_spaces["action"], rows["action"])
        return {
            "obs": to_standard_obs(self._own_spaces["obs"], rows["obs"]),
            "action": jax.tree.map(_clipped, self.spaces["action"], action),
        }


def _pair_of(spec: EnvSpec) -> dict[str, Any]:
    return {"obs": _without_mask(spec.observation_space), "action": spec.action_space}


def _draw(key: jax.Array, count: int, rows: Any) -> Any:
    chosen = jax.random.randint(key, (count,), 0, len(jax.tree.leaves(rows)[0]), jnp.int32)
    return jax.tree.map(lambda x: x[chosen], rows)


def _without_mask(obs: Any) -> Any:
    return {k: x for k, x in obs.items() if k != MASK} if isinstance(obs, Mapping) else obs


def _clipped(part: Space, action: jax.Array) -> jax.Array:
    """As the policy's are, or the discriminator would know the expert by that alone."""
    return jnp.clip(action, part.low, part.high) if isinstance(part, Box) else action
