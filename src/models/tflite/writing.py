"""A generated call or graph as a `.tflite` file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core import Array, Case, Shape, dtype_name
from ...core.errors import Unsupported
from ...core.graph import CaseGraph, Node, types_of
from ...reference.tflite.layouts import (
    LEVELS,
    MEDIAPIPE_CONVOLUTION,
    RESULT,
    Layout,
    Quantization,
    layouts as layouts,
)
from ..source import CONSTANT, IN_MODEL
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

# Words of a setup, each before the name of an operand.
FED = "fed:"  # it is an input, although most models hold it
IN_HALF = "in-float16:"  # the model holds it in float16, and dequantises it

Type = tuple[str, Shape]


def setups_of(op: str) -> list[list[str]]:
    """Return, for each operand of an op, the word that makes it a constant or an input."""
    layout = layouts()[op]
    held = {*layout.weights, *layout.parameters}
    ports = layout.operands or ["0", "1"]
    if layout.states:  # it has so many weights that every case would have some fed
        return [[FED + port for port in layout.weights], [CONSTANT + "x"]]
    if layout.name == "DENSIFY" or not ports[1:]:
        return []
    fed = [[FED + port] for port in ports if port in held]
    return [*fed, [CONSTANT + port for port in ports if port not in held]]


def unshaped_results(case: Case) -> list[Type]:
    """Return the types of a call's results, with no axes where its kernel will resize them."""
    layout, attrs, inputs = layouts()[case.op], case.attrs, case.inputs
    lead = next(x for port, x in inputs.items() if port not in ("condition", "indices"))
    result: Type = attrs.get(layout.result, layout.result) or dtype_name(lead), ()
    match layout.name:
        case "SPLIT" | "SPLIT_V":
            return [result] * (attrs.get("num_splits") or len(attrs["sizes"]))
        case "UNPACK":
            return [result] * lead.shape[attrs["axis"]]
        case "TOPK_V2":
            return [result, ("int32", ())]
        case "SELECT":  # these two keep the stated shape of a single element
            return [(result[0], lead.shape)]
        case "SELECT_V2":
            return [(result[0], np.broadcast_shapes(*(x.shape for x in inputs.values())))]
    return [result]


def _held_inputs(case: Case) -> list[str]:
    """Return the inputs of a call that are constants in its file."""
    layout, setup = layouts()[case.op], case.setup
    if IN_MODEL in setup or layout.name == "DENSIFY":
        return [
            port for port in case.inputs if CONSTANT + port in setup or layout.name == "DENSIFY"
        ]
    usual = {port for port in layout.weights if FED + port not in setup}
    held = [port for port in case.inputs if CONSTANT + port in setup or port in usual]
    # The converter folds a call of constants alone.
    is_fed = len(held) < len(case.inputs) or any(FED + name in setup for name in layout.parameters)
    return held if is_fed else held[1:]


def write_call(case: Case, results: Sequence[Type]) -> Runnable:
    """Return the file of a call, with the constants that its setup gives it."""
    held, setup = _held_inputs(case), case.setup
    constants, nodes = {port: case.inputs[port] for port in held}, []
    outputs = tuple(f"{RESULT}{place}" for place in range(len(results)))
    for port in (port for port in held if IN_HALF + port in setup):
        with np.errstate(all="ignore"):
            half = constants[port].astype(np.float16)
        if np.array_equal(half, constants[port]):  # shrinking may have changed it
            constants[f"{port}16"] = half
            nodes.append(Node("tflite.DEQUANTIZE", {"x": f"{port}16"}, (port,)))
            del constants[port]
    nodes.append(Node(case.op, {port: port for port in case.inputs}, outputs, case.attrs))
    types = types_of({**case.inputs, **constants}) | dict(zip(outputs, results, strict=True))
    runnable = write_graph(CaseGraph(nodes, constants, outputs, types), setup)
    is_stateful = bool(layouts()[case.op].states)
    return replace(runnable, is_stateful=is_stateful, invocations=case.attrs.get("invocations", 1))


def write_graph(graph: CaseGraph, setup: frozenset[str] = frozenset()) -> Runnable:
    """Return the file of a graph that has the types of all its tensors. Raises Unsupported."""
    writer = _Writer(graph, setup)
    inputs = [Port(name, writer.index_of(name)) for name in sorted(graph.captured)]
    operators = list(map(writer.operator, graph.nodes))
    inputs += [Port(name, writer.index_of(name)) for name in writer.fixed]
    outputs = [Port(name, writer.index_of(name)) for name in graph.outputs]
    subgraph = table("SubGraph", tensors=list(writer.tensors.values()), operators=operators)
    subgraph.inputs, subgraph.outputs = ([x.index for x in side] for side in (inputs, outputs))
    model = table("Model", version=VERSION, subgraphs=[subgraph], buffers=writer.buffers)
    model.operatorCodes = list(map(_code_of, writer.ops))
    return Runnable(packed(model), [Entry(inputs, outputs)], writer.fixed)


def graph_file(graph: CaseGraph, **options: Any) -> bytes:
    return write_graph(graph).data


def call_file(case: Case, outputs: Sequence[Array]) -> bytes:
    return write_call(case, [(dtype_name(y), y.shape) for y in outputs]).data


def _code_of(name: str) -> Any:
    is_custom = name == MEDIAPIPE_CONVOLUTION
    number = number_of("BuiltinOperator", "CUSTOM" if is_custom else name)
    numbers = {"builtinCode": number, "deprecatedBuiltinCode": min(number, LARGEST_OLD_CODE)}
    numbers["version"] = 2 if name == "BROADCAST_TO" else 1  # the lowest that a runtime registers
    return table("OperatorCode", customCode=name if is_custom else None, **numbers)


class _Writer:
    def __init__(self, graph: CaseGraph, setup: frozenset[str]) -> None:
        self._types, self._constants, self._setup = {**graph.types}, {**graph.constants}, setup
        self._indices: dict[str, int] = {}
        self._quantization: dict[str, Quantization | None] = {}
        self.tensors: dict[str, Any] = {}
        self.buffers = [Buffer()]
        self.ops: list[str] = []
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
        self.ops += [] if layout.name in self.ops else [layout.name]
        names = {**node.inputs, **dict(self._parameters(node, layout))}
        names |= self._states(node, layout)
        names |= {"x": self._sparse(node)} if layout.name == "DENSIFY" else {}
        ports = layout.operands or list(node.inputs)
        inputs = [self.index_of(names[port]) if port in names else -1 for port in ports]
        if layout.name == "TRANSPOSE_CONV" and inputs[-1] < 0:  # as the converter writes it
            inputs.pop()
        operator = table("Operator", opcodeIndex=self.ops.index(layout.name), inputs=inputs)
        operator.outputs = list(map(self.index_of, node.outputs))
        operands = ((port, names[port]) for port in node.inputs)
        for port, name in (*operands, *((RESULT, name) for name in node.outputs)):
            dtype = self._types[name][0]
            if dtype in LEVELS or (port == "bias" and dtype != "float32"):
                self._quantize(name, layout.quantization_of(port, node.attrs))
        if layout.name == "DEPTHWISE_CONV_2D" and (
            own := self.tensors[names["filter"]].quantization
        ):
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
            value = np.clip(np.array(node.attrs[port], np.int64), -(2**31), 2**31 - 1).astype(
                np.int32
            )
            name = f"{node.outputs[0]}/{port}" if node.outputs else port
            (self.fixed if FED + port in self._setup else self._constants)[name] = np.asarray(value)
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
                enum, value = (
                    "TensorType" if name in DTYPE_FIELDS else ENUMS.get(name),
                    values[name],
                )
                setattr(options, field, number_of(enum, value.upper()) if enum else value)
        return options
