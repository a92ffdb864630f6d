"""A finding in ONNX ops as Python, which builds the model that the backend was given."""

import base64
from dataclasses import dataclass

import onnx
from onnx import helper, numpy_helper

from ...backends.capabilities import THREADED, THREADS
from ...backends.onnx.one_node import OneNodeBackend, Session, stated_types
from ...core import Array, Case
from ...core.results import BackendInfo
from ...models.source import IN_MODEL
from .finding import Reproduction, model_file
from .python import py, python_script


@dataclass(frozen=True)
class NodeSource:
    op_type: str
    domain: str
    inputs: list[str]
    outputs: list[str]
    attributes: list[str]  # expressions
    constants: list[str]  # the inputs that are initializers
    opset: int
    ir_version: int
    threads: int
    added: dict[str, Array]  # initializers that an older opset requires
    types: dict[str, tuple[int, int]]  # element type and rank, of outputs that ONNX can't infer
    shapes: dict[str, list[int | None]]  # of the inputs that are fed; None is a free axis

    @property
    def has_free_axes(self) -> bool:
        return any(None in shape for shape in self.shapes.values())


class _Recorder(OneNodeBackend):
    """A backend that only keeps its model, so that a script's is the same as the real one."""

    def prepare(self, model: onnx.ModelProto) -> Session:
        self.model = model
        return lambda inputs: []


def node_model(case: Case, weights: str, info: BackendInfo) -> onnx.ModelProto:
    recorder, newest = _Recorder(weights), info.details.get("opset")
    recorder.newest_opset = newest if isinstance(newest, int) else recorder.newest_opset
    if isinstance(preferred := info.details.get("preferred_opset"), int):
        recorder.preferred_opset = preferred
    recorder.set_up(case.setup)
    recorder.run(case.op, case.inputs, case.attrs)
    return recorder.model


def onnx_script(of: Reproduction) -> tuple[str, str] | None:
    weights, files = of.spec.options.get("weights", "fed"), []
    for call in of.calls:
        if not (file := model_file(call, of.info)) and call.graph:
            return None
        files.append(base64.b64encode(file[1]).decode() if file else "")
    models = [call.graph or _node_source(call, weights, of.info) for call in of.calls]
    return python_script(
        of,
        "onnx.py.jinja",
        models=models,
        files=files,
        in_model=IN_MODEL in of.calls[-1].setup,
        has_free_axes=any(getattr(model, "has_free_axes", False) for model in models),
    )


def _node_source(case: Case, weights: str, info: BackendInfo) -> NodeSource:
    model = node_model(case, weights, info)
    (node,) = model.graph.node
    return NodeSource(
        node.op_type,
        node.domain,
        list(node.input),
        list(node.output),
        list(map(_attribute, node.attribute)),
        [tensor.name for tensor in model.graph.initializer],
        model.opset_import[0].version,
        model.ir_version,
        THREADS if THREADED in case.setup else 1,
        {
            tensor.name: numpy_helper.to_array(tensor)
            for tensor in model.graph.initializer
            if tensor.name not in case.inputs
        },
        stated_types(model),
        {
            port.name: [
                axis.dim_value if axis.HasField("dim_value") else None
                for axis in port.type.tensor_type.shape.dim
            ]
            for port in model.graph.input
        },
    )


def _attribute(attribute: onnx.AttributeProto) -> str:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        text = f"numpy_helper.from_array({py(numpy_helper.to_array(value))})"
    else:
        text = py(value)
    untold = f", attr_type={attribute.type}" if text == "[]" else ""
    return f"helper.make_attribute({attribute.name!r}, {text}{untold})"
