"""Writing small ONNX graphs, for the built-in model and for tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class OnnxBuilder:
    def __init__(self, opset: int = 17) -> None:
        self.graph = helper.make_graph([], "graph", [], [])
        self._opset = opset

    def input(self, name: str, shape: Sequence[int | str | None], dtype: str = "float32") -> str:
        self.graph.input.append(_port(name, shape, dtype))
        return name

    def output(self, name: str, shape: Sequence[int | str | None], dtype: str = "float32") -> None:
        self.graph.output.append(_port(name, shape, dtype))

    def weight(self, values: Any) -> str:
        """Add an initializer. Doubles, which is what Python's floats are, become float32."""
        array, name = np.asarray(values), f"weight{len(self.graph.initializer)}"
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def add(self, op: str, *inputs: Any, name: str = "", **attrs: Any) -> str:
        """Add a node, whose output has its name. An input is a name or a weight's values."""
        name = name or f"{op}{len(self.graph.node)}"
        sources = [x if isinstance(x, str) else self.weight(x) for x in inputs]
        self.graph.node.append(helper.make_node(op, sources, [name], name, **attrs))
        return name

    def proto(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", self._opset)]
        ir_version = max(helper.find_min_ir_version_for(opsets), 8)
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=ir_version)


def _port(name: str, shape: Sequence[int | str | None], dtype: str) -> onnx.ValueInfoProto:
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, code, shape)
