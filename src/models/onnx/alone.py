"""A node that has no reference, as a model of its own for a backend to run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from ..source import ModelSource

_FIRST_WITH_PLAIN_WEIGHTS = 4  # before this IR version, an initializer had to be an input too


@dataclass(frozen=True)
class Alone:
    """One node as a model of its own. It is serialised, so as not to keep the file in memory."""

    header: bytes  # a model with the opsets, and no graph
    node: bytes
    reads: tuple[str, ...]
    constants: frozenset[str]  # those of `reads` that are weights

    def model(self, values: Mapping[str, Any]) -> onnx.ModelProto:
        """Return the model for these values of the node's inputs. Its outputs have no type."""
        model: onnx.ModelProto = onnx.ModelProto.FromString(self.header)
        model.ir_version = max(model.ir_version, _FIRST_WITH_PLAIN_WEIGHTS)
        graph = model.graph
        graph.name = "node"
        graph.node.append(onnx.NodeProto.FromString(self.node))
        for name in self.reads:
            if name in self.constants:
                graph.initializer.append(numpy_helper.from_array(values[name], name))
            else:
                graph.input.append(helper.make_value_info(name, _type_of(values[name], values)))
        for name in filter(None, graph.node[0].output):
            graph.output.add(name=name)
        return model

    def is_valid(self, values: Mapping[str, Any]) -> bool:
        """Say whether ONNX's own rules for types and shapes accept the node."""
        try:
            shape_inference.infer_shapes(self.model(values), check_type=True, strict_mode=True)
        except (shape_inference.InferenceError, onnx.checker.ValidationError):
            return False
        return True

    def loadable(self, values: Mapping[str, Any]) -> tuple[ModelSource, dict[str, Any]]:
        """Return what a runtime loads, and the inputs that it is then fed."""
        model = shape_inference.infer_shapes(self.model(values))  # some runtimes want the types
        outputs = tuple(port.name for port in model.graph.output)
        fed = {port.name: values[port.name] for port in model.graph.input}
        return ModelSource("onnx", "", model.SerializeToString(), outputs), fed


def header_of(model: onnx.ModelProto) -> bytes:
    header = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    return bytes(header.SerializeToString())


def _type_of(value: Any, others: Mapping[str, Any]) -> onnx.TypeProto:
    if not isinstance(value, list):
        array = np.asarray(value)
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_type_proto(code, array.shape)
    # An empty sequence is about to get its first tensor.
    tensors = (*value, *(x for x in others.values() if isinstance(x, np.ndarray)))
    code = helper.np_dtype_to_tensor_dtype(tensors[0].dtype if tensors else np.dtype("float32"))
    return helper.make_sequence_type_proto(helper.make_tensor_type_proto(code, None))
