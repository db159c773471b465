"""The greedy policy as a function of named arrays, and whether an exported model acts like it."""

import os
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.spaces import MASK, Space, array_dtype, as_numpy
from purerl.experiment.export.flat_programs import inputs_read, traced
from purerl.experiment.export.with_history import WithHistory
from purerl.networks.observations import acting_entries
from purerl.ops.moments import Moments
from purerl.training.policy import make_policy

Arrays = dict[str, Any]


_STEPS, _ROWS = 3, 64
# Looser than the usual difference, since rounding grows with a network's width and its inputs.
_TOLERANCE = 1e-4
# Rounding can also break a near tie between two actions the other way.
_SPARE_ROWS = 2


class NamedPolicy:
    """It leaves out what acting does not read: a critic's entries and memory, and noise.

    Attributes:
        policy: What `make_policy` gives, within any `history`, which is a value of `History`.
        moments: The normaliser of its observations.
        observation_space: The part that acting reads.
        inputs: The shape and dtype of each, for one row, as JAX holds them.
        outputs: Their names.
        spaces: By name, of the inputs and outputs that are observations and actions.
    """

    def __init__(self, cfg: Config, state: TrainState, history: Any = None) -> None:
        self.policy: Any = make_policy(cfg, state)
        space, self.moments = state.spec.observation_space, state.normalizers.get("obs")
        if isinstance(space, Mapping):
            read = (*acting_entries(cfg, state.spec), MASK)
            space = {name: part for name, part in space.items() if name in read}
        if history is not None:
            self.policy = WithHistory(self.policy, space, history)
            space, self.moments = (
                self.policy.observation_space,
                self.policy.latest_moments(self.moments),
            )
        self.observation_space = space
        obs = jax.tree.map(_shape_of, space)
        self._first_memory = self.policy.init_memory()
        self._kept = self._memory_that_acts(obs)
        example = self.name_inputs(self._first_memory, obs, np.True_)
        self.inputs = {name: _shape_of(x) for name, x in example.items()}
        self.outputs = list(self.name_outputs(self._first_memory, state.spec.action_space))
        self.spaces = by_name("obs", space) | by_name("action", state.spec.action_space)

    def __call__(self, *inputs: Any) -> list[Any]:
        """Of one row, in the order of `inputs` and of `outputs`."""
        given = dict(zip(self.inputs, inputs, strict=True))
        parts = [given[name] for name in by_name("obs", self.observation_space)]
        obs = jax.tree.unflatten(jax.tree.structure(self.observation_space), parts)
        leaves, structure = jax.tree.flatten(self._first_memory)
        for number, index in enumerate(self._kept):
            leaves[index] = given[f"memory.{number}"]
        memory, first = jax.tree.unflatten(structure, leaves), given.get("first", True)
        return list(self.name_outputs(*self.policy.step(memory, obs, first=first)).values())

    def name_inputs(self, memory: Any, obs: Any, first: Any) -> Arrays:
        named = by_name("obs", obs)
        if self._kept:
            named |= self._name_memory("memory", memory) | {"first": first}
        return named

    def name_outputs(self, memory: Any, action: Any) -> Arrays:
        return by_name("action", action) | self._name_memory("next_memory", memory)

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


def by_name(name: str, tree: Any) -> Arrays:
    return {
        ".".join([name, *(jax.tree_util.keystr((key,), simple=True) for key in path)]): x
        for path, x in jax.tree.leaves_with_path(tree)
    }


def _shape_of(x: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, array_dtype(x))


def check_same(model: bytes, named: NamedPolicy) -> None:
    """Over a few steps of a batch in which episodes begin at different times."""
    session, policy = open_session(model), named.policy
    observations = _observations(named.observation_space, named.moments)
    memory = policy.init_memory(_ROWS)

    def in_own_dtypes(arrays: Arrays) -> Arrays:
        own = {
            name: as_numpy(named.spaces[name], arrays[name])
            for name in arrays.keys() & named.spaces
        }
        return jax.tree.map(np.asarray, arrays) | own

    for step in range(_STEPS):
        obs = jax.tree.map(lambda x, step=step: x[step], observations)
        first = np.arange(_ROWS) % (1 + step) == 0
        given = memory if step else jax.tree.map(np.zeros_like, memory)  # As a deployer starts.
        inputs = in_own_dtypes(named.name_inputs(given, obs, first))
        with jax.default_matmul_precision("highest"):  # A GPU would round to 10 bits.
            memory, action = policy.step(memory, obs, first=first)
        expected = in_own_dtypes(named.name_outputs(memory, action))
        _compare(session.run(None, inputs), named.outputs, expected)
    alone = [session.run(None, {k: x[[row]] for k, x in inputs.items()}) for row in range(_ROWS)]
    _compare([np.concatenate(rows) for rows in zip(*alone, strict=True)], named.outputs, expected)


def open_session(model: bytes) -> Any:
    # Otherwise onnxruntime reports its use to Microsoft. It reads this as it starts.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised as well.
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _observations(space: Any, moments: Any) -> Any:
    """`[steps, rows, ...]`: like those of training, where the normaliser says what they were."""
    random = np.random.default_rng(0)

    def draw(path: Any, part: Space) -> np.ndarray:
        seen = moments
        for entry in path:
            seen = seen and seen[entry.key]
        if isinstance(seen, Moments) and jnp.issubdtype(part.dtype, jnp.floating):
            draws = random.normal(seen.mean, seen.deviation, (_STEPS, _ROWS, *part.shape))
            return draws.astype(array_dtype(part))
        keys = jax.random.split(jax.random.key(random.integers(2**31)), (_STEPS, _ROWS))
        return np.asarray(jax.jit(jax.vmap(jax.vmap(part.sample)))(keys))

    return jax.tree.map_with_path(draw, space)


def _compare(outputs: list[np.ndarray], names: list[str], expected: Arrays) -> None:
    for name, found in zip(names, outputs, strict=True):
        wanted = expected[name]
        if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            raise ValueError(
                f"its {name} is {found.dtype}{list(found.shape)}, "
                f"and make_policy's is {wanted.dtype}{list(wanted.shape)}"
            )
        limit = _TOLERANCE * max(1, np.abs(wanted).max()) if wanted.dtype.kind == "f" else 0
        gaps = np.abs(found.astype(float) - wanted).reshape(_ROWS, -1).max(1)
        if (wrong := np.sum(~(gaps <= limit))) > _SPARE_ROWS:
            raise ValueError(
                f"its {name} differs from make_policy's by up to {gaps.max():.2g}, "
                f"on {wrong} of {_ROWS} observations"
            )
