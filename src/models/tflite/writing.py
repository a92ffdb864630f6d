"""A graph of calls as a `.tflite` file."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ...core import DTYPES, Array
from ...core.errors import Unsupported
from ...core.graph import CaseGraph, Node
from ...reference.tflite.layouts import (
    LEVELS,
    MEDIAPIPE_CONVOLUTION,
    RESULT,
    Layout,
    Quantization,
    layouts,
)
from .program import Entry, Port, Runnable
from .schema import (
    DTYPE_FIELDS,
    ENUMS,
    LARGEST_OLD_CODE,
    NATIVE_PADDINGS,
    VERSION,
    Buffer,
    attribute_of,
    number_of,
    packed,
    table,
)
from .sparsity import compressed
from .versions import version_of

_INT32 = DTYPES["int32"]


def write_graph(graph: CaseGraph, fed: Collection[str] = ()) -> Runnable:
    """Return the file of a graph that has the types of all its tensors. Raises Unsupported.

    Of the attributes that a file holds as tensors, those that are `fed` become inputs.
    """
    writer = _Writer(graph, fed)
    inputs = [Port(name, writer.index_of(name)) for name in sorted(graph.captured)]
    operators = list(map(writer.operator, graph.nodes))
    inputs += [Port(name, writer.index_of(name)) for name in writer.fixed]
    outputs = [Port(name, writer.index_of(name)) for name in graph.outputs]
    subgraph = table("SubGraph", tensors=list(writer.tensors.values()), operators=operators)
    subgraph.inputs, subgraph.outputs = ([x.index for x in side] for side in (inputs, outputs))
    model = table("Model", version=VERSION, subgraphs=[subgraph], buffers=writer.buffers)
    model.operatorCodes = [_code_of(*code) for code in writer.codes]
    return Runnable(packed(model), [Entry(inputs, outputs)], writer.fixed)


def graph_file(graph: CaseGraph, **options: Any) -> bytes:
    return write_graph(graph).data


def _code_of(name: str, version: int) -> Any:
    is_custom = name == MEDIAPIPE_CONVOLUTION
    number = number_of("BuiltinOperator", "CUSTOM" if is_custom else name)
    numbers = {"builtinCode": number, "deprecatedBuiltinCode": min(number, LARGEST_OLD_CODE)}
    return table("OperatorCode", customCode=name if is_custom else None, version=version, **numbers)


class _Writer:
    def __init__(self, graph: CaseGraph, fed: Collection[str]) -> None:
        self._types, self._constants, self._fed = {**graph.types}, {**graph.constants}, fed
        self._indices: dict[str, int] = {}
        self._quantization: dict[str, Quantization | None] = {}
        self.tensors: dict[str, Any] = {}
        self.buffers = [Buffer()]
        self.codes: list[tuple[str, int]] = []  # the name and version of each op
        self.fixed: dict[str, Array] = {}

    def index_of(self, name: str) -> int:
        if name not in self.tensors:
            dtype, shape = self._types[name]
            tensor = table("Tensor", name=name, shape=list(shape), hasRank=True)
            tensor.type = number_of("TensorType", dtype.upper())
            if name in self._constants:
                tensor.buffer = len(self.buffers)
                self.buffers.append(Buffer(self._constants[name]))
            self._indices[name], self.tensors[name] = len(self.tensors), tensor
        return self._indices[name]

    def operator(self, node: Node) -> Any:
        layout = layouts()[node.op]
        if (code := (layout.name, version_of(node, self._types))) not in self.codes:
            self.codes.append(code)
        names = {**node.inputs, **dict(self._parameters(node, layout))}
        names |= self._states(node, layout)
        names |= {"x": self._sparse(node)} if layout.name == "DENSIFY" else {}
        ports = layout.operands or list(node.inputs)
        inputs = [self.index_of(names[port]) if port in names else -1 for port in ports]
        if layout.name == "TRANSPOSE_CONV" and inputs[-1] < 0:  # as the converter writes it
            inputs.pop()
        operator = table("Operator", opcodeIndex=self.codes.index(code), inputs=inputs)
        operator.outputs = list(map(self.index_of, node.outputs))
        operands = ((port, names[port]) for port in node.inputs)
        for port, name in (*operands, *((RESULT, name) for name in node.outputs)):
            dtype = self._types[name][0]
            if dtype in LEVELS or (port == "bias" and dtype != "float32"):
                self._quantize(name, layout.quantization_of(port, node.attrs))
        is_depthwise = layout.name == "DEPTHWISE_CONV_2D"
        if is_depthwise and (own := self.tensors[names["filter"]].quantization):
            own.quantizedDimension = 3  # even with one scale, since a kernel counts them along it
        if layout.options:
            operator.builtinOptionsType = number_of("BuiltinOptions", f"{layout.options}Options")
            operator.builtinOptions = self._options(node, layout)
        if layout.name == MEDIAPIPE_CONVOLUTION:
            attrs = node.attrs
            native = [NATIVE_PADDINGS.index(attrs["padding"]), attrs["stride_w"], attrs["stride_h"]]
            operator.customOptions = np.array(native, "<i4").view(np.uint8)
        return operator

    def _parameters(self, node: Node, layout: Layout) -> Iterator[tuple[str, str]]:
        """Add a tensor for each attribute that a file holds as one, and yield its port and name."""
        for port in layout.parameters:
            name, wide = f"{node.outputs[0]}/{port}", np.array(node.attrs[port], np.int64)
            value = np.asarray(wide.clip(_INT32.lowest, _INT32.largest), np.int32)
            (self.fixed if port in self._fed else self._constants)[name] = value
            self._types[name] = "int32", value.shape
            yield port, name

    def _states(self, node: Node, layout: Layout) -> Iterator[tuple[str, str]]:
        """Add the tensors in which an LSTM keeps its output and its cell."""
        for place, port in enumerate(layout.states):
            (batch, _), sizes = (self._types[node.inputs[each]][1] for each in ("x", "r_f"))
            self._types[name := f"{node.outputs[0]}/{port}"] = "float32", (batch, sizes[1 - place])
            self.index_of(name)
            self.tensors[name].isVariable = True
            yield port, name

    def _sparse(self, node: Node) -> str:
        """Add a compressed copy of a node's constant, which other nodes may read as it is."""
        if (dense := node.inputs["x"]) not in self._constants:
            raise Unsupported("only a constant can be sparse")
        self._types[name := f"{node.outputs[0]}/sparse"] = self._types[dense]
        self._constants[name], sparsity = compressed(self._constants[dense], **node.attrs)
        self.index_of(name)
        self.tensors[name].sparsity = sparsity
        return name

    def _quantize(self, name: str, stated: Quantization | None) -> None:
        if self._quantization.setdefault(name, stated) != stated:
            raise Unsupported("a file can't give one tensor two quantisations")
        if stated:
            self.tensors[name].quantization = table(
                "QuantizationParameters",
                scale=np.array(stated.scales, np.float32),
                zeroPoint=np.full(len(stated.scales), stated.zero_point, np.int64),
                quantizedDimension=stated.axis,
            )

    def _options(self, node: Node, layout: Layout) -> Any:
        types = {port: self._types[name] for port, name in node.inputs.items()}
        values: dict[str, Any] = {"values_count": len(types), "pot_scale_int16": False}
        values |= dict.fromkeys(("num", "num_splits"), len(node.outputs))
        if layout.name == "DEPTHWISE_CONV_2D":
            values["depth_multiplier"] = types["filter"][1][3] // types["x"][1][3]
        if layout.name == "CAST":
            dtypes = {"in_data_type": types["x"][0], "out_data_type": node.attrs["dtype"]}
            values |= {key: number_of("TensorType", x.upper()) for key, x in dtypes.items()}
        values |= node.attrs
        options = table(f"{layout.options}Options")
        for field in vars(options):
            if (name := attribute_of(field)) in values:
                enum = "TensorType" if name in DTYPE_FIELDS else ENUMS.get(name)
                value = values[name]
                setattr(options, field, number_of(enum, value.upper()) if enum else value)
        return options
