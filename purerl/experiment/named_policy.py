"""The greedy policy as a function of named arrays: the inputs and outputs of an exported model."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.spaces import array_dtype
from purerl.core.standard_spaces import standard_spec
from purerl.experiment.plain_programs import inputs_read, traced
from purerl.networks.views import MASK, View
from purerl.training.policy import make_policy

Arrays = dict[str, Any]


class NamedPolicy:
    """It leaves out what acting does not read: a critic's entries and memory, and noise.

    Attributes:
        policy: What `make_policy` gives.
        observation_space: The part that acting reads.
        inputs: The shape and dtype of each, for one row, as JAX holds them.
        outputs: Their names.
        spaces: By name, of the inputs and outputs that are observations and actions.
    """

    def __init__(self, cfg: Config, state: TrainState) -> None:
        self.policy = make_policy(cfg, state)
        space = state.spec.observation_space
        if isinstance(space, Mapping):
            read = (*View(cfg, standard_spec(state.spec)).entries("actor"), MASK)
            space = {name: part for name, part in space.items() if name in read}
        self.observation_space = space
        obs = jax.tree.map(_shape_of, space)
        self._first_memory = self.policy.init_memory()
        self._kept = self._memory_that_acts(obs)
        example = self.name_inputs(self._first_memory, obs, np.True_)
        self.inputs = {name: _shape_of(x) for name, x in example.items()}
        self.outputs = list(self.name_outputs(self._first_memory, state.spec.action_space))
        self.spaces = _named("obs", space) | _named("action", state.spec.action_space)

    def __call__(self, *inputs: Any) -> list[Any]:
        """Of one row, in the order of `inputs` and of `outputs`."""
        given = dict(zip(self.inputs, inputs, strict=True))
        parts = [given[name] for name in _named("obs", self.observation_space)]
        obs = jax.tree.unflatten(jax.tree.structure(self.observation_space), parts)
        leaves, structure = jax.tree.flatten(self._first_memory)
        for number, index in enumerate(self._kept):
            leaves[index] = given[f"memory.{number}"]
        memory, first = jax.tree.unflatten(structure, leaves), given.get("first", True)
        return list(self.name_outputs(*self.policy.step(memory, obs, first=first)).values())

    def name_inputs(self, memory: Any, obs: Any, first: Any) -> Arrays:
        named = _named("obs", obs)
        if self._kept:
            named |= self._name_memory("memory", memory) | {"first": first}
        return named

    def name_outputs(self, memory: Any, action: Any) -> Arrays:
        return _named("action", action) | self._name_memory("next_memory", memory)

    def _name_memory(self, prefix: str, memory: Any) -> Arrays:
        leaves = jax.tree.leaves(memory)
        return {f"{prefix}.{number}": leaves[index] for number, index in enumerate(self._kept)}

    def _memory_that_acts(self, obs: Any) -> list[int]:
        """The leaves that reach an action, now or at a later step."""
        if not (size := len(jax.tree.leaves(self._first_memory))):
            return []
        step = traced(
            lambda memory, obs, first: self.policy.step(memory, obs, first=first),
            [self._first_memory, obs, np.True_],
        )
        read = [False] * size
        for _ in range(size):
            read = inputs_read(step, [*read, True])[:size]
        return [index for index in range(size) if read[index]]


def _named(name: str, tree: Any) -> Arrays:
    return {
        ".".join([name, *(jax.tree_util.keystr((key,), simple=True) for key in path)]): x
        for path, x in jax.tree.leaves_with_path(tree)
    }


def _shape_of(x: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, array_dtype(x))
