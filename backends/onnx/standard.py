"""Any module or class that implements `onnx.backend.base.Backend`, as a kernelproof backend."""

import sys
from typing import Any
from unittest import SkipTest

import onnx

from ...core import Array
from ...core.errors import Unavailable, Unsupported
from ...core.text import one_line
from ...models.source import ModelSource
from ..base import Device, LoadedModel
from .models import LoadedOnnx, proto_of
from .one_node import OneNodeBackend, Session, stated_types
from .refusals import ONNXRUNTIME, OPENVINO


class StandardBackend(OneNodeBackend):
    """Adapts an `onnx.backend`. That lists no ops, so one that it lacks is uncovered."""

    refusals = (*ONNXRUNTIME, *OPENVINO)  # many such backends wrap one of these
    model_formats = frozenset({"onnx"})

    def __init__(self, implementation: Any, device: str = "CPU", weights: str = "both") -> None:
        super().__init__(weights)
        self.name = implementation.__name__
        self.numeric_model = getattr(implementation, "numeric_model", self.numeric_model)
        self.extra_dtypes = getattr(implementation, "extra_dtypes", self.extra_dtypes)
        self._implementation = implementation
        self._device = device
        if not self._asks("supports_device", device):
            raise Unavailable(f"it doesn't support the device {device}; name another with device=")

    def _asks(self, question: str, *arguments: Any) -> bool:
        """Call a yes-or-no method of the interface. A module that lacks it answers yes."""
        method = getattr(self._implementation, question, None)
        return method is None or bool(method(*arguments))

    def refusal(self, error: Exception) -> str | None:
        # ONNX's own test runner skips on SkipTest, from which its "not supposed to" error derives.
        if isinstance(error, NotImplementedError | SkipTest):
            return one_line(error) or type(error).__name__
        return super().refusal(error)

    def prepare(self, model: onnx.ModelProto) -> Session:
        is_typed = all(output.HasField("type") for output in model.graph.output)
        return self._session(model if is_typed else _with_output_types(model))

    def load_model(self, source: ModelSource) -> LoadedModel:
        return LoadedOnnx(lambda: self._session(proto_of(source)), self.refusal)

    def _session(self, model: onnx.ModelProto) -> Session:
        if not self._asks("is_compatible", model, self._device):
            raise Unsupported("is_compatible says no")
        prepared = self._implementation.prepare(model, self._device)
        names = [port.name for port in model.graph.input]

        def session(inputs: dict[str, Array]) -> list[Array]:
            outputs = prepared.run([inputs[name] for name in names if name in inputs])
            if not isinstance(outputs, list | tuple):
                raise TypeError(f"run must return a tuple of arrays, not {type(outputs).__name__}")
            return list(outputs)

        return session

    def device(self) -> Device:
        module = getattr(self._implementation, "__module__", self.name)
        package = module.partition(".")[0]
        versions = {"onnx": onnx.__version__}
        if version := getattr(sys.modules.get(package), "__version__", None):
            versions[package] = version
        return Device(self._device, versions, details=self.details)


def _with_output_types(model: onnx.ModelProto) -> onnx.ModelProto:
    """Give each output a dtype and a shape, which the interface's checker requires."""
    (node,) = model.graph.node
    if not node.domain and not onnx.defs.has(node.op_type):
        raise Unsupported("ONNX's checker rejects this op in the standard domain")
    model = onnx.shape_inference.infer_shapes(model)
    inferred = {value.name: value.type for value in model.graph.value_info}
    for name, (element, rank) in stated_types(model).items():
        inferred[name] = onnx.helper.make_tensor_type_proto(element, [None] * rank)
    for output in model.graph.output:
        output.type.CopyFrom(inferred.get(output.name, output.type))
        if not output.type.tensor_type.HasField("shape"):
            raise Unsupported("ONNX's shape inference finds no rank for an output")
        for size in output.type.tensor_type.shape.dim:
            size.Clear()  # the sizes are the backend's to work out
    del model.graph.value_info[:]
    return model
