"""From the bytes of a `.tflite` file to its program."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ...core import DTYPES, NARROW, Array
from ...core.errors import UsageError, naming
from ...core.text import one_line
from ...reference.op import require
from ...reference.tflite.layouts import MEDIAPIPE_CONVOLUTION, PREFIX, Quantization
from ..model import MAX_NODES
from .program import Entry, Operator, Port, Program, Subgraph, Tensor
from .schema import (
    DTYPE_FIELDS,
    ENUMS,
    NATIVE_PADDINGS,
    VERSION,
    attribute_of,
    dtype_named,
    listed,
    names_in,
    unpacked,
)
from .sparsity import expanded

_LONGEST_NAME = 120
_DAMAGE = (
    struct.error,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    MemoryError,
)


class _Newer(UsageError):
    pass


def read_program(data: bytes) -> Program:
    """Return a file's program. Raises UsageError."""
    try:
        require(data[4:8] == b"TFL3", "it doesn't start as one does")
        model = unpacked(data)
        if model.version > VERSION:
            raise _Newer(
                f"its schema has version {model.version}, and kernelproof reads {VERSION}; "
                "run `pip install --upgrade kernelproof ai-edge-litert`"
            )
        return _Reader(data, model).program()
    except _Newer:
        raise
    except _DAMAGE as error:
        cause = (
            one_line(error, 160) if isinstance(error, UsageError) else "it is cut off or corrupt"
        )
        raise UsageError(
            f"not a whole .tflite model: {cause}; download or convert it again"
        ) from None


def buffer_of(data: bytes, buffer: Any) -> Array | None:
    """Return a buffer's bytes, which may lie after the flatbuffer; None if it has none."""
    if buffer.offset > 1:
        return np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
    return buffer.data if buffer.data is not None and len(buffer.data) else None


def custom_ops(data: bytes) -> list[str]:
    return [_text(code.customCode) for code in unpacked(data).operatorCodes if code.customCode]


def _text(name: bytes | None) -> str:
    return one_line((name or b"").decode(errors="replace"), _LONGEST_NAME)


class _Reader:
    def __init__(self, data: bytes, model: Any) -> None:
        self._data, self._model = data, model
        self._tensors: dict[str, Tensor] = {}
        self._taken = {""}

    def program(self) -> Program:
        graphs = listed(self._model.subgraphs)
        require(graphs, "it has no subgraph")
        count = sum(len(listed(graph.operators)) for graph in graphs)
        require(count <= MAX_NODES, f"it is past the limit of {MAX_NODES:,} nodes")
        entries = list(self._entries())
        ports = {
            (entry.subgraph, port.index): port.name
            for entry in entries[::-1]
            for port in (*entry.outputs, *entry.inputs)
        }
        names = [
            [
                ports.get((number, index)) or self._new_name(tensor.name, f"tensor_{index}")
                for index, tensor in enumerate(listed(graph.tensors))
            ]
            for number, graph in enumerate(graphs)
        ]
        subgraphs = [self._subgraph(number, names[number]) for number in range(len(graphs))]
        for entry in entries:
            graph, own = subgraphs[entry.subgraph], names[entry.subgraph]
            is_fed = {own[port.index] for port in entry.inputs} == set(graph.inputs)
            is_made = entry.outputs and {own[port.index] for port in entry.outputs} <= {
                *graph.outputs
            }
            require(
                is_fed and is_made, "an entry point doesn't fit its subgraph's inputs and outputs"
            )
        return Program(self._data, subgraphs, self._tensors, names, entries)

    def _new_name(self, given: bytes | None, otherwise: str, prefix: str = "") -> str:
        """Return a name that nothing else has. The converter joins fused ones with `;`."""
        name = stem = prefix + (_text(given).partition(";")[0] or otherwise)
        while name in self._taken:
            name = f"{stem}#{len(self._taken)}" if name == stem else f"{name}#"
        self._taken.add(name)
        return name

    def _entries(self) -> Iterator[Entry]:
        if not (signatures := listed(self._model.signatureDefs)):
            graph = self._model.subgraphs[0]
            inputs, outputs = (
                [
                    Port(self._new_name(graph.tensors[at].name, f"tensor_{at}"), at)
                    for at in listed(side)
                ]
                for side in (graph.inputs, graph.outputs)
            )
            yield Entry(inputs, outputs)
        for each in signatures:
            prefix = f"{_text(each.signatureKey)}/" if signatures[1:] else ""
            inputs, outputs = (
                [
                    Port(self._new_name(x.name, "tensor", prefix), x.tensorIndex, x.name.decode())
                    for x in listed(side)
                ]
                for side in (each.inputs, each.outputs)
            )
            yield Entry(inputs, outputs, each.signatureKey.decode(), each.subgraphIndex)

    def _subgraph(self, number: int, names: Sequence[str]) -> Subgraph:
        graph, constants = self._model.subgraphs[number], dict[str, Array]()

        def named(indices: Any) -> tuple[str, ...]:
            require(min(listed(indices), default=0) >= -1, "a tensor has a negative index")
            return tuple("" if index < 0 else names[index] for index in listed(indices))

        for index, (name, tensor) in enumerate(zip(names, listed(graph.tensors), strict=True)):
            with naming(f"the tensor {name!r}"):
                self._tensors[name], value = self._tensor(index, tensor)
            constants |= {} if value is None else {name: value}
        inputs, nodes = named(graph.inputs), list[Operator]()
        constants = {name: x for name, x in constants.items() if name not in inputs}
        known = {*inputs, *constants}
        for index, operator in enumerate(listed(graph.operators)):
            node = self._operator(
                operator, (number, index), named(operator.inputs), named(operator.outputs)
            )
            require(node.reads <= known, f"nothing gives an input of the node {node.node!r}")
            is_valid = all(0 <= n < len(self._model.subgraphs) for n in node.subgraphs)
            require(is_valid, f"the node {node.node!r} calls a subgraph that it lacks")
            known.update(node.outputs)
            nodes.append(node)
        require(known.issuperset(outputs := named(graph.outputs)), "no node makes an output")
        return Subgraph(nodes, constants, outputs, inputs)

    def _tensor(self, index: int, given: Any) -> tuple[Tensor, Array | None]:
        dtype, shape = dtype_named(given.type), tuple(listed(given.shape))
        require(min(shape, default=0) >= 0, "has a negative size")
        free = (axis for axis, size in enumerate(listed(given.shapeSignature)) if size < 0)
        tensor = Tensor(index, dtype, shape, frozenset(free), is_variable=bool(given.isVariable))
        if (stated := given.quantization) and (scales := listed(stated.scale)):
            zero_point, *others = set(listed(stated.zeroPoint)) or {0}
            axis = stated.quantizedDimension if scales[1:] else 0
            tensor = replace(tensor, quantization=Quantization(tuple(scales), zero_point, axis))
            tensor = replace(tensor, unknown="several zero points" if others else "")
        if stated and stated.detailsType:
            tensor = replace(tensor, unknown="block-wise or custom quantisation")
        if dtype not in DTYPES or dtype in NARROW or dtype == "string":
            tensor = replace(tensor, unknown=f"the dtype {dtype}")
        if getattr(given, "externalBuffer", 0):
            raise _Newer("its weights are in another file; convert the model with them inside")
        held = buffer_of(self._data, self._model.buffers[given.buffer]) if given.buffer else None
        if tensor.is_variable or (held is not None and tensor.unknown):
            return tensor, np.zeros(0)  # only a backend reads these, from the file
        if held is None:
            is_empty = 0 in shape and not tensor.unknown
            return tensor, np.zeros(shape, DTYPES[dtype].numpy) if is_empty else None
        values = held.view(DTYPES[dtype].numpy)
        if given.sparsity:
            dense, attrs = expanded(values, shape, given.sparsity)
            return replace(tensor, sparsity=attrs), dense
        require(values.size == math.prod(shape), f"has {values.size} elements for {list(shape)}")
        return tensor, np.require(values, requirements="A").reshape(shape)

    def _operator(
        self, given: Any, place: tuple[int, int], inputs: tuple[str, ...], outputs: tuple[str, ...]
    ) -> Operator:
        code = self._model.operatorCodes[given.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        name = names_in("BuiltinOperator").get(number, f"builtin {number}")
        if is_custom := name == "CUSTOM":
            name = _text(code.customCode) or name
        stated = given.builtinOptions or given.builtinOptions2
        fields, usual = (vars(stated), vars(type(stated)())) if stated else ({}, {})
        options = {
            attribute_of(field): _option(attribute_of(field), x) for field, x in fields.items()
        }
        changed = (field for field, x in fields.items() if np.any(x != usual[field]))
        if name == MEDIAPIPE_CONVOLUTION:
            with suppress(ValueError, IndexError, AttributeError):
                padding, width, height = given.customOptions[:12].view("<i4").tolist()
                options = {
                    "padding": NATIVE_PADDINGS[padding],
                    "stride_w": width,
                    "stride_h": height,
                }
                is_custom = False
        node = next(filter(None, outputs), "") or self._new_name(None, f"{name}_{place[1]}")
        names = frozenset(map(attribute_of, changed))
        return Operator(node, PREFIX + name, inputs, outputs, options, names, place, is_custom)


def _option(name: str, value: Any) -> Any:
    if name in ENUMS:
        return names_in(ENUMS[name]).get(value, value)
    if name in DTYPE_FIELDS:
        return dtype_named(value)
    return listed(value) if value is None or isinstance(value, np.ndarray) else value
