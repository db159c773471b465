"""Domain randomisation: one environment's draw from a function that draws a batch of models."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core import checks
from purerl.envs.contract import describe

OPTION = "domain_randomization"
Fields = dict[str, jax.Array]

_swapping = threading.RLock()


def check_randomization(options: Mapping[str, Any]) -> Any:
    value = options.get(OPTION, False)
    if not (callable(value) or value is None or isinstance(value, bool)):
        raise ValueError(
            f"{OPTION} is {value!r}; use True for the task's own randomiser, or a function, "
            "(model, rng) -> (model, in_axes)."
        )
    return value


class Randomizer:
    """Draws the fields of a task's model that `function` varies, and lends them to the task."""

    def __init__(self, task: Any, function: Callable[..., Any]) -> None:
        self._task, self._function, self._model = task.unwrapped, function, task.mjx_model
        if getattr(self._task, "_mjx_model", None) is not self._model:
            raise ValueError(
                f"{OPTION} replaces {type(self._task).__name__}._mjx_model, which is not its "
                "mjx_model; keep the model there, as Playground's tasks do."
            )

        def keep_the_rest(key: jax.Array) -> None:
            self._rest = self._split(key)[1]

        jax.eval_shape(keep_the_rest, jax.eval_shape(jax.random.key, 0))

    def draw(self, key: jax.Array) -> Fields:
        return self._split(key)[0]

    @contextlib.contextmanager
    def using(self, fields: Fields) -> Iterator[None]:
        """For tracing. A copy of the task would not do, since it holds methods bound to itself."""
        with _swapping:
            self._task._mjx_model = self._rest.tree_replace(fields)
            try:
                yield
            finally:
                self._task._mjx_model = self._model

    def _split(self, key: jax.Array) -> tuple[Fields, Any]:
        """The fields that depend on the key, and the model without them."""
        # Playground calls it outside any trace, so it may read the model's values.
        with jax.ensure_compile_time_eval():
            result = self._function(self._model, jax.random.split(key, 1))
        if not isinstance(result, tuple) or [type(x) for x in result] != [type(self._model)] * 2:
            raise ValueError(
                f"{OPTION} returns {describe(result)}; return `model, in_axes`, where in_axes is "
                "a model with 0 for each field that has a row for each key, and None elsewhere."
            )
        model, axes, originals = result[0], _by_name(result[1]), _by_name(self._model)
        fields = {}
        for name, value in _by_name(model).items():
            shape = jnp.shape(originals[name])
            axis = axes.get(name)
            wanted = shape if axis is None else (*shape[:axis], 1, *shape[axis:])
            if jnp.shape(value) != wanted:
                raise ValueError(
                    f"{OPTION} gives {name} the shape {jnp.shape(value)} for one key, with "
                    f"in_axes {axis}; give it {wanted}, or change its in_axes."
                )
            if axis is not None or checks.is_traced(value):
                fields[name] = jnp.reshape(value, shape)
        return fields, model.tree_replace(dict.fromkeys(fields))


def _by_name(model: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(model)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}
