"""Whether an ONNX model acts as the policy that it was made from."""

import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.agent import TrainState
from purerl.core.space_values import as_numpy
from purerl.core.spaces import Space, array_dtype
from purerl.experiment.named_policy import Arrays, NamedPolicy
from purerl.ops.moments import Moments

_STEPS, _ROWS = 3, 64
# Looser than the usual difference, since rounding grows with a network's width and its inputs.
_TOLERANCE = 1e-4
# Rounding can also break a near tie between two actions the other way.
_SPARE_ROWS = 2


def check_same(model: bytes, named: NamedPolicy, state: TrainState) -> None:
    """Over a few steps of a batch in which episodes begin at different times."""
    session, policy = _session(model), named.policy
    observations = _observations(named.observation_space, state.normalizers.get("obs"))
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


def _session(model: bytes) -> Any:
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
