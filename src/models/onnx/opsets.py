"""From a node at any supported opset to calls of the registered ops, which follow opset 23."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from ...core import DTYPES, Array, Case, tensor_to_json
from ...core.errors import InvalidCall, UsageError
from ...core.graph import Node
from ...reference.op import Op
from ...reference.registry import all_ops
from ...reference.signature import REQUIRED
from .microsoft import PORTS, SCHEMAS, op_name

OLDEST, REGISTERED = 11, 23

# Attributes that a later opset made inputs, with the dtype of each.
_NOW_INPUTS = {"axes": "int64", "split": "int64", "ratio": "float32", "axis": "int64"}
_FLATTENING = ("Softmax", "LogSoftmax", "Hardmax")  # before opset 13
# (x + 0.5)/scale is half_pixel's coordinate plus a half, which another rounding takes up.
_HALF_PIXEL_FOR_NN = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}


class UnknownNode(UsageError):
    """No registered op covers the node. The model may well be valid."""


@dataclass(frozen=True, eq=False)
class NodeCall(Node):
    """A node as a file has it, with only the attributes that it sets."""

    constants: Mapping[str, Array] = field(default_factory=dict)  # inputs that were attributes
    setup: frozenset[str] = frozenset()  # how it stands in its model

    def case(self, tensors: Mapping[str, Array]) -> Case:
        return Case(self.op, self.operands(tensors) | dict(self.constants), self.attrs)


def calls_of(node: onnx.NodeProto, opset: int, rank: int | None = None) -> list[NodeCall]:
    """Return the calls that a node means: one, unless an old Softmax flattens its input.

    `opset` is that of the standard domain. `rank`, of the first input, lets that Softmax be one
    call too where its axis is the last.
    """
    op, schema = _declarations(node, opset)
    attrs = {attribute.name: _value(attribute) for attribute in node.attribute}
    if op.name in PORTS and (unhandled := attrs.keys() - op.signature.attrs.keys()):
        raise UnknownNode(f"{op.name}'s attribute {min(unhandled)} has no reference")
    if strange := attrs.keys() - schema.attributes.keys():
        raise UsageError(f"{node.op_type} has no attribute {min(strange)} at opset {opset}")
    constants = {}
    for name in attrs.keys() - op.signature.attrs.keys():
        value, default = attrs.pop(name), schema.attributes[name].default_value
        if name in _NOW_INPUTS and opset < REGISTERED:
            if value != []:  # which meant the same as leaving it out
                constants[name] = np.array(value, _NOW_INPUTS[name])
        elif not default.name or value != _value(default):
            raise UnknownNode(f"{node.op_type}'s attribute {name} is newer than opset {REGISTERED}")
    outputs = _outputs(op, node)
    if "outputs" in op.signature.attrs:
        attrs["outputs"] = len(outputs)
    call = NodeCall(op.name, _inputs(op, node), outputs, attrs, constants)
    if node.op_type in _FLATTENING and schema.since_version < 13:
        return _flattening(call, rank)
    if upgrade := _UPGRADES.get(node.op_type):
        call = upgrade(call, schema.since_version)
    _require_covered(op, call)
    return [call]


def is_newer_than_registered(node: onnx.NodeProto, opset: int) -> bool:
    """Say whether the node's op has changed since the version that its reference follows."""
    is_standard = node.domain in ("", "ai.onnx") and defs.has(node.op_type, opset)
    return is_standard and defs.get_schema(node.op_type, opset).since_version > REGISTERED


def _require_covered(op: Op, call: NodeCall) -> None:
    """Raise UnknownNode for a value, or a lack of an input, that the reference doesn't handle."""
    for name, value in call.attrs.items():
        try:
            op.signature.attrs[name].convert(value)
        except InvalidCall:
            raise UnknownNode(f"{op.name} with {name}={value!r:.40} has no reference") from None
    if op.name in PORTS:  # a reference may need what ONNX Runtime lets a node leave out
        for parameter in (*op.signature.inputs, *op.signature.attrs.values()):
            if parameter.default is REQUIRED and parameter.name not in {*call.inputs, *call.attrs}:
                raise UnknownNode(f"{op.name} without {parameter.name} has no reference")


def _declarations(node: onnx.NodeProto, opset: int) -> tuple[Op, defs.OpSchema]:
    name, registered = node.op_type, op_name(node.domain, node.op_type)
    if node.domain not in ("", "ai.onnx") and registered not in PORTS:
        raise UnknownNode(f"{registered} is not a standard ONNX op, and has no reference")
    if (op := all_ops().get(registered)) is None:
        raise UnknownNode(f"{registered} has no reference")
    if registered in SCHEMAS:
        return op, SCHEMAS[registered]
    if name == "LayerNormalization":  # ONNX Runtime's tools write it into older opsets too
        opset = max(opset, 17)
    if opset > defs.onnx_opset_version():
        raise UnknownNode(f"opset {opset} is newer than the onnx package; upgrade that")
    if opset < 1 or not defs.has(name, opset):
        raise UsageError(f"{name} doesn't exist at opset {opset}")
    schema = defs.get_schema(name, opset)
    if schema.since_version != defs.get_schema(name, max(opset, OLDEST)).since_version:
        raise UnknownNode(f"{name} at opset {opset} is too old; convert to {OLDEST} or later")
    if schema.deprecated:
        raise UnknownNode(f"{name} at opset {opset} is deprecated; export at opset {REGISTERED}")
    return op, schema


def _value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    if not isinstance(value, onnx.TensorProto):
        return value
    if value.data_location == onnx.TensorProto.EXTERNAL:
        raise UnknownNode(f"the attribute {attribute.name} has external data; load that first")
    if (tensor := numpy_helper.to_array(value)).dtype.name not in DTYPES:
        raise UnknownNode(f"the attribute {attribute.name} has the dtype {tensor.dtype}")
    return tensor_to_json(tensor)


def _inputs(op: Op, node: onnx.NodeProto) -> dict[str, str]:
    """Name a node's inputs by position, since opsets rename inputs but never reorder them."""
    handled = [parameter.name for parameter in op.signature.inputs]
    names = handled
    if op.signature.variadic:
        names = handled = [*handled, *map(str, range(len(node.input) - len(handled)))]
    elif op.name in PORTS:
        names = PORTS[op.name].inputs.split()
    if any(node.input[len(names) :]):
        raise UnknownNode(f"{node.op_type} has more than the {len(names)} inputs of its reference")
    inputs = {name: source for name, source in zip(names, node.input, strict=False) if source}
    if unhandled := inputs.keys() - handled:
        raise UnknownNode(f"{op.name}'s input {min(unhandled)} has no reference")
    return inputs


def _outputs(op: Op, node: onnx.NodeProto) -> tuple[str, ...]:
    """Return the names of the reference's outputs, up to the last that the node uses."""
    used = {place: name for place, name in enumerate(node.output) if name}
    places = PORTS[op.name].places if op.name in PORTS else range(len(node.output))
    if unhandled := used.keys() - places:
        raise UnknownNode(f"{op.name}'s output {min(unhandled)} has no reference")
    last = max(used, default=-1)
    return tuple(used.get(place, "") for place in places if place <= last)


def _flattening(call: NodeCall, rank: int | None) -> list[NodeCall]:
    """Upgrade a Softmax or its kin from before opset 13, which took all axes from `axis` on."""
    axis = call.attrs.get("axis", 1)
    if axis == -1 or axis + 1 == rank:
        return [replace(call, attrs={"axis": -1})]
    source = call.inputs.get("input", "")
    shape, rows, result = (f"{call.outputs[0]}:{step}" for step in ("shape", "rows", "result"))
    return [
        NodeCall("onnx.Shape", {"data": source}, (shape,)),
        NodeCall("onnx.Flatten", {"input": source}, (rows,), {"axis": axis}),
        NodeCall(call.op, {"input": rows}, (result,), {"axis": -1}),
        NodeCall("onnx.Reshape", {"data": result, "shape": shape}, call.outputs, {"allowzero": 1}),
    ]


def _split(call: NodeCall, version: int) -> NodeCall:
    """Upgrade a Split from before opset 18, whose outputs alone gave the number of parts."""
    if version >= 18 or "split" in {*call.inputs, *call.constants}:
        return call
    return replace(call, attrs={**call.attrs, "num_outputs": len(call.outputs)})


def _resize(call: NodeCall, version: int) -> NodeCall:
    attrs = dict(call.attrs)
    if attrs.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        rounding = _HALF_PIXEL_FOR_NN.get(attrs.get("nearest_mode", "round_prefer_floor"))
        if attrs.get("mode", "nearest") != "nearest" or not rounding:
            raise UnknownNode("this use of tf_half_pixel_for_nn has no form in later opsets")
        attrs |= {"coordinate_transformation_mode": "half_pixel", "nearest_mode": rounding}
    return replace(call, attrs=attrs)


def _batch_norm(call: NodeCall, version: int) -> NodeCall:
    """Refuse a BatchNormalization in training before opset 14, which had other outputs."""
    if len(call.outputs) > 1 and version < 14:
        raise UnknownNode("BatchNormalization in training has no reference before opset 14")
    return call


def _dft(call: NodeCall, version: int) -> NodeCall:
    """Upgrade a DFT from before opset 20, whose axis defaulted to 1."""
    if version >= 20:
        return call
    return replace(call, constants={"axis": np.array(1, np.int64), **call.constants})


def _grid_sample(call: NodeCall, version: int) -> NodeCall:
    """Upgrade a GridSample from before opset 20, whose modes were named for two dimensions."""
    if version >= 20 or "mode" not in call.attrs:
        return call
    return replace(call, attrs={**call.attrs, "mode": str(call.attrs["mode"]).removeprefix("bi")})


def _roi_align(call: NodeCall, version: int) -> NodeCall:
    """Upgrade a RoiAlign from before opset 16, which shifted no region by half a pixel."""
    unshifted = {"coordinate_transformation_mode": "output_half_pixel"}
    return call if version >= 16 else replace(call, attrs={**call.attrs, **unshifted})


def _hamming_window(call: NodeCall, version: int) -> NodeCall:
    """Upgrade a HammingWindow from opset 29 on, whose coefficients have other defaults."""
    return (
        call if version < 29 else replace(call, attrs={"alpha": 0.54, "beta": 0.46, **call.attrs})
    )


_UPGRADES: dict[str, Callable[[NodeCall, int], NodeCall]] = {
    "Split": _split,
    "Resize": _resize,
    "BatchNormalization": _batch_norm,
    "DFT": _dft,
    "GridSample": _grid_sample,
    "RoiAlign": _roi_align,
    "HammingWindow": _hamming_window,
}
