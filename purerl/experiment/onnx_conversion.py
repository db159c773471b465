"""Calling jax2onnx, and leaving the process as it was."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purerl.experiment.named_policy import NamedPolicy
from purerl.experiment.plain_programs import as_function, batched

OPSET = 21


def convert(named: NamedPolicy) -> Any:
    """An `onnx.ModelProto`."""
    program = batched(named, list(named.inputs.values()))
    with _patches_undone(), _logs_held():
        import jax2onnx

        return jax2onnx.to_onnx(
            as_function(program),
            [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in program.in_avals],
            model_name="policy",
            opset=OPSET,
            input_names=list(named.inputs),
            output_names=named.outputs,
        )


@contextlib.contextmanager
def _patches_undone() -> Iterator[None]:
    """jax2onnx undoes the others itself."""
    cumsum, attend = jnp.cumsum, nn.MultiHeadAttention.__call__
    try:
        yield
    finally:
        jnp.cumsum, nn.MultiHeadAttention.__call__ = cumsum, attend  # type: ignore[method-assign]


@contextlib.contextmanager
def _logs_held() -> Iterator[None]:
    """jax2onnx would set up the root logger if it had no handler, and warns of its own steps."""
    handler, noisy = logging.NullHandler(), logging.getLogger("onnx_ir")
    level = noisy.level
    logging.root.addHandler(handler)
    noisy.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        noisy.setLevel(level)
