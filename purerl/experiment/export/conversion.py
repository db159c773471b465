"""Calling jax2onnx, and leaving the process as it was."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purerl.core.spaces import Box, Space, is_float
from purerl.experiment.export.flat_programs import as_function, batched
from purerl.experiment.export.named_policy import NamedPolicy

OPSET = 21


def convert(named: NamedPolicy) -> Any:
    """An `onnx.ModelProto`."""
    program = batched(named, list(named.inputs.values()))
    with _patches_undone(), _logs_held():
        import jax2onnx

        model = jax2onnx.to_onnx(
            as_function(program),
            [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in program.in_avals],
            model_name="policy",
            opset=OPSET,
            input_names=list(named.inputs),
            output_names=named.outputs,
        )
    _give_own_dtypes(model.graph, named.spaces)
    return model


def _give_own_dtypes(graph: Any, spaces: Mapping[str, Space]) -> None:
    """The program computes in 32 bits. Casts at its ends take and give the environment's types."""
    from onnx import helper, numpy_helper

    before, after = [], []
    for value in (*graph.input, *graph.output):
        if (space := spaces.get(value.name)) is None:
            continue
        own, tensor = helper.np_dtype_to_tensor_dtype(space.dtype), value.type.tensor_type
        if tensor.elem_type == own:
            continue
        _rename(graph, value.name, inner := f"{value.name}/32")
        if value.name.startswith("obs"):
            before.append(helper.make_node("Cast", [value.name], [inner], to=tensor.elem_type))
        elif isinstance(space, Box) and is_float(space):  # A bound such as 0.1 moves in float32.
            wide, above, low, high = (f"{value.name}/{x}" for x in ("64", "above", "low", "high"))
            for name, bound in ((low, space.low), (high, space.high)):
                graph.initializer.append(numpy_helper.from_array(bound.astype(space.dtype), name))
            after.append(helper.make_node("Cast", [inner], [wide], to=own))
            after.append(helper.make_node("Max", [wide, low], [above]))
            after.append(helper.make_node("Min", [above, high], [value.name]))
        else:
            after.append(helper.make_node("Cast", [inner], [value.name], to=own))
        tensor.elem_type = own
    for node in before:
        graph.node.insert(0, node)
    graph.node.extend(after)


def _rename(graph: Any, old: str, new: str) -> None:
    """Within the graph, whose own inputs and outputs keep their names."""
    for value in graph.value_info:
        value.name = new if value.name == old else value.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, old, new)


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
