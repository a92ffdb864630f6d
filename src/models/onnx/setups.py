"""How a node stands in its model, which decides the kernel that a runtime picks for it.

A node that is run alone carries this as the words of its setup.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress

import onnx
from onnx import defs, helper, shape_inference

from ...core import Array
from ...reference.family import short_name
from ...reference.noise import QUANTIZABLE
from ...reference.op import Kind
from ...reference.registry import is_kind
from ..source import CONSTANT, FOLDED, IN_MODEL
from .functions import every_graph
from .opsets import OLDEST, NodeCall

OPSET = "opset-"  # and a number
CONSTANT_WEIGHTS = "constant-weights"  # every input but the first
FREE = "free:"  # and an input's name, a colon and an axis, or ALL_BUT_LAST
ALL_BUT_LAST = "leading"

_SHAPE_SIZED = 64  # elements of a constant that shape inference may need


class Setups:
    """Follows a graph's nodes in order, as a runtime's constant folding does."""

    def __init__(self, model: onnx.ModelProto, opset: int) -> None:
        self._opset = opset
        self._constant: set[str] = set()
        self._quantized: set[str] = set()  # quantised weights, and what is computed from them alone
        self._dequantized: set[str] = set()  # activations that have been quantised already
        weights = {tensor.name for tensor in model.graph.initializer}
        fed = (port for port in model.graph.input if port.name not in weights)
        self._is_static = all(axes == [] for axes in map(_free_axes, fed))
        self._free = {} if self._is_static else _inferred_free_axes(model)

    def add_constant(self, name: str, value: Array) -> None:
        self._constant.add(name)
        if value.ndim > 1 and value.itemsize == 1:
            self._quantized.add(name)

    def add_node(self, call: NodeCall, reads: set[str]) -> None:
        is_measured = is_kind(call.op, Kind.MEASURES) and not any(map(self._free_axes, reads))
        if reads <= self._constant or is_measured:
            self._constant.update(call.outputs)
            self._quantized.update(() if reads.isdisjoint(self._quantized) else call.outputs)
        elif is_kind(call.op, Kind.DEQUANTIZES):
            self._dequantized.update(call.outputs)

    def of(self, call: NodeCall) -> frozenset[str]:
        return frozenset([IN_MODEL, *self._opsets(short_name(call.op)), *self._inputs(call)])

    def _opsets(self, op_type: str) -> Iterator[str]:
        """Yield the model's opset, and the first with this version of the op."""
        if self._opset >= OLDEST and defs.has(op_type, self._opset):
            since = max(defs.get_schema(op_type, self._opset).since_version, OLDEST)
            yield from (f"{OPSET}{self._opset}", f"{OPSET}{since}")

    def _inputs(self, call: NodeCall) -> Iterator[str]:
        held = {port: source in self._constant for port, source in call.inputs.items()}
        held |= dict.fromkeys(call.constants, True)
        yield from (CONSTANT + port for port in held if held[port])
        if all(held.values()):
            yield FOLDED
        if (later := list(held.values())[1:]) and all(later):
            yield CONSTANT_WEIGHTS
        for port, source in call.inputs.items():
            yield from (f"{FREE}{port}:{axis}" for axis in self._free_axes(source))
        if is_kind(call.op, Kind.MATRIX_PRODUCT | Kind.CONVOLUTION) and len(call.inputs) > 1:
            (first, data), (second, weights) = list(call.inputs.items())[:2]
            if data in self._dequantized:
                if weights in self._constant and weights not in self._quantized:
                    yield QUANTIZABLE + second
            elif weights in self._quantized and is_kind(call.op, Kind.MATRIX_PRODUCT):
                yield QUANTIZABLE + first

    def _free_axes(self, name: str) -> list[int] | list[str]:
        if self._is_static or name in self._constant:
            return []
        return [ALL_BUT_LAST] if (axes := self._free.get(name)) is None else axes


def free_axes_in(setup: frozenset[str], port: str, rank: int) -> set[int]:
    """Return the axes of an input that a setup leaves free."""
    if f"{FREE}{port}:{ALL_BUT_LAST}" in setup:
        return set(range(rank - 1))
    return {axis for axis in range(rank) if f"{FREE}{port}:{axis}" in setup}


def _free_axes(port: onnx.ValueInfoProto) -> list[int] | None:
    """Return the free axes of a tensor; None if not even its rank is known."""
    tensor = port.type.tensor_type
    free = [axis for axis, size in enumerate(tensor.shape.dim) if not size.dim_value > 0]
    return free if tensor.HasField("shape") else None


def _inferred_free_axes(model: onnx.ModelProto) -> Mapping[str, list[int] | None]:
    """Infer the shapes on a copy that has only the shapes of the weights."""
    graph = model.graph
    small = [x for x in graph.initializer if math.prod(x.dims) <= 2 * _SHAPE_SIZED]
    named = {port.name for port in graph.input} | {x.name for x in small}
    weights = (x for x in graph.initializer if x.name not in named)
    inputs = [helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in weights]
    bare = helper.make_graph(
        graph.node, "", [*graph.input, *inputs], graph.output, small, value_info=graph.value_info
    )
    with suppress(shape_inference.InferenceError, onnx.checker.ValidationError):
        light = helper.make_model(bare, opset_imports=model.opset_import)
        bare = shape_inference.infer_shapes(light, data_prop=True).graph
    ports = (port for g in every_graph(bare) for port in (*g.input, *g.value_info, *g.output))
    return {port.name: _free_axes(port) for port in ports}
