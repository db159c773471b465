"""A `BatchedEnv` as an `Env`, whose `vmap` is one call on the whole batch.

Wrappers and the loop therefore need to know nothing of it.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.custom_batching import custom_vmap

from purerl.core import checks
from purerl.core.env import BatchedEnv, Env, TimeStep, Wrapper
from purerl.envs.contract import describe

_PASSED_ON = (
    *("observation_space", "action_space", "max_episode_steps"),
    *("obs_groups", "team", "score", "render_fps"),
)
_SIZES = 5, 7  # At which it is traced, to find each array's batch axis.


class Common(struct.PyTreeNode):
    """The arrays of a state that belong to the whole batch."""

    arrays: list[jax.Array]


def is_common(node: Any) -> bool:
    return isinstance(node, Common)


def batch_axes(state: Any) -> Any:
    """For `vmap` over environments with such a state."""
    if not any(map(is_common, jax.tree.leaves(state, is_common))):
        return 0
    return jax.tree.map(lambda x: None if is_common(x) else 0, state, is_leaf=is_common)


def with_common_unbatched(state: Any) -> Any:
    """Under that `vmap`. A wrapper that chooses between two states gives them the batch's axis."""
    return jax.tree.map(lambda x: _of_first(x) if is_common(x) else x, state, is_leaf=is_common)


def _of_first(common: Common) -> Common:
    same = custom_vmap(lambda x: x)
    same.def_vmap(lambda _, batched, x: (x[0] if batched[0] else x, False))
    return jax.tree.map(same, common)


def is_natively_batched(env: Env) -> bool:
    return is_natively_batched(env.env) if isinstance(env, Wrapper) else isinstance(env, OneOfBatch)


class OneOfBatch(Env):
    """Its state is a list of one environment's own arrays, and those that are `Common`."""

    def __init__(self, batch: BatchedEnv) -> None:
        self._batch, self._name = batch, type(batch).__name__
        vars(self).update({x: getattr(batch, x) for x in _PASSED_ON if hasattr(batch, x)})
        if hasattr(batch, "eval_level"):
            raise ValueError(
                f"{self._name} is a BatchedEnv, which takes no levels; keep them in its state."
            )
        self._shapes = functools.cache(self._shapes_for)
        small, large = (jax.tree.leaves_with_path(self._shapes(size)) for size in _SIZES)
        self._axes = [self._axis(*x, y[1]) for x, y in zip(small, large, strict=True)]
        if draw := getattr(batch, "render", None):
            self.render = lambda state: draw(self._joined(1, [x[None] for x in state[0]], state[1]))

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        def reset(size: int, key: jax.Array, *_: Any) -> Any:
            state, obs = self._batch.reset(key, size)
            return *self._parted(state), self._rows("reset", size, jax.tree.map(jnp.asarray, obs))

        own, common, obs = _natively(reset)(key, Common([]), ())
        return (own, common), obs

    def step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, TimeStep]:
        def step(size: int, key: jax.Array, common: Common, rows: Any) -> Any:
            result = self._batch.step(key, self._joined(size, rows[0], common), rows[1])
            if not (isinstance(result, tuple) and isinstance(result[-1], TimeStep)):
                raise ValueError(
                    f"{self._name}.step returns {describe(result)}; return `state, TimeStep`."
                )
            if not checks.same_structure(result[0], self._shapes(size)):
                raise ValueError(f"{self._name}.step and reset give states of other structures.")
            return *self._parted(result[0]), self._rows("step", size, result[1])

        own, common, timestep = _natively(step)(key, state[1], (state[0], action))
        return (own, common), timestep

    def _shapes_for(self, size: int) -> Any:
        key = jax.eval_shape(jax.random.key, 0)
        result = jax.eval_shape(lambda key: self._batch.reset(key, size), key)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ValueError(f"{self._name}.reset returns {describe(result)}; return `state, obs`.")
        self._rows("reset", size, jax.tree.map(lambda x: jnp.empty(x.shape[:1]), result[1]))
        return result[0]

    def _axis(self, path: Any, small: Any, large: Any) -> int | None:
        sizes = enumerate(zip(small.shape, large.shape, strict=True))
        growing = {axis: pair for axis, pair in sizes if pair[0] != pair[1]}
        if list(growing.values()) not in ([], [_SIZES]):
            raise ValueError(
                f"{self._name}.reset gives state{jax.tree_util.keystr(path)} the shape "
                f"{small.shape} for {_SIZES[0]} environments; give it one axis of num_envs, or a "
                "shape that does not depend on that."
            )
        return min(growing, default=None)

    def _parted(self, state: Any) -> tuple[list[jax.Array], Common]:
        pairs = list(zip(map(jnp.asarray, jax.tree.leaves(state)), self._axes, strict=True))
        own = [jnp.moveaxis(x, axis, 0) for x, axis in pairs if axis is not None]
        return own, Common([x for x, axis in pairs if axis is None])

    def _joined(self, size: int, own: list[jax.Array], common: Common) -> Any:
        rows, others = iter(own), iter(common.arrays)
        leaves = [next(others) if x is None else jnp.moveaxis(next(rows), 0, x) for x in self._axes]
        return jax.tree.unflatten(jax.tree.structure(self._shapes(size)), leaves)

    def _rows(self, method: str, size: int, tree: Any) -> Any:
        """One number stands for all."""

        def rows(path: Any, x: Any) -> jax.Array:
            if jnp.shape(x)[:1] not in ((), (size,)):
                raise ValueError(
                    f"{self._name}.{method} gives {jax.tree_util.keystr(path) or 'obs'} with "
                    f"{len(x)} rows for {size} environments; give a row for each, however many."
                )
            return jnp.broadcast_to(x, (size, *jnp.shape(x)[1:]))

        return jax.tree.map_with_path(rows, tree)


def _natively(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function(size, key, common, rows) -> (rows, common, rows)`, as a function of one row."""

    @custom_vmap
    def of_one(key: jax.Array, common: Common, row: Any) -> Any:
        own, common, outcome = function(1, key, common, jax.tree.map(lambda x: x[None], row))
        own, outcome = jax.tree.map(lambda x: x[0], (own, outcome))
        return own, common, outcome

    @of_one.def_vmap
    def of_all(size: int, batched: list[Any], key: jax.Array, common: Common, rows: Any) -> Any:
        key, common = jax.tree.map(lambda has, x: x[0] if has else x, batched[:2], [key, common])
        rows = jax.tree.map(
            lambda has, x: x if has else jnp.broadcast_to(x, (size, *x.shape)), batched[2], rows
        )
        result = function(size, key, common, rows)
        return result, tuple(
            jax.tree.map(lambda _, part=part: not is_common(part), part) for part in result
        )

    return of_one
