"""A model's file with some of its inner tensors made outputs."""

from collections.abc import Mapping
from pathlib import Path

import onnx
from onnx import helper

from ...reference.machine import Tensor
from ..source import ModelSource
from .graph import reads_of
from .protos import prepared


def with_outputs(
    source: ModelSource, wires: Mapping[str, Tensor], *, alone: bool
) -> onnx.ModelProto:
    """Return the model with inner tensors as outputs. `alone` cuts away everything else."""
    model, _ = prepared(Path(source.path) if source.path else source.data)
    graph = model.graph
    if alone:
        del graph.output[:]
        needed = set(wires)
        for index, node in reversed(list(enumerate(graph.node))):
            if needed.isdisjoint(node.output):
                del graph.node[index]
            else:
                needed |= reads_of(node)
    present = {port.name for port in graph.output}
    for name, like in wires.items():
        if name not in present:
            code = helper.np_dtype_to_tensor_dtype(like.dtype)
            graph.output.append(helper.make_tensor_value_info(name, code, [None] * len(like.shape)))
    return model
