"""Parts of a model as files of their own: with inner tensors as outputs, or of one node."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...core import Shape
from .program import Entry, Operator, Port, Program, Runnable
from .reading import buffer_of
from .schema import Buffer, listed, packed, unpacked


def rewritten(program: Program) -> Runnable:
    """Return the file of a program that `Program.giving` has made."""
    (entry,), graph = program.entries, program.subgraphs[0]
    inputs = [port for port in entry.inputs if program.names[0][port.index] in graph.captured]
    edited = _with_main_graph(
        program, unpacked(program.data), graph.nodes, Entry(inputs, entry.outputs)
    )
    return replace(program.runnable, data=edited.data, entries=edited.entries)


def alone(program: Program, node: Operator, shapes: Mapping[str, Shape]) -> Runnable:
    """Return one node as a file. `shapes` are those of the tensors that it is fed."""
    model = unpacked(program.data)
    model.subgraphs = [model.subgraphs[node.place[0]]]
    for name, shape in shapes.items():
        model.subgraphs[0].tensors[program.tensors[name].index].shape = list(shape)
    inputs, outputs = (
        [Port(name, program.tensors[name].index) for name in side]
        for side in (shapes, node.outputs)
    )
    return _with_main_graph(program, model, [node], Entry(inputs, outputs))


def _with_main_graph(
    program: Program, model: Any, nodes: Sequence[Operator], entry: Entry
) -> Runnable:
    graph = model.subgraphs[0]
    graph.operators = [graph.operators[node.place[1]] for node in nodes]
    graph.inputs = [port.index for port in entry.inputs]
    graph.outputs = list(dict.fromkeys(port.index for port in entry.outputs))
    read = {*graph.outputs, *(index for each in graph.operators for index in listed(each.inputs))}
    for index, tensor in enumerate(graph.tensors):
        if index not in read:
            tensor.buffer, tensor.sparsity = 0, None
    used = {tensor.buffer for each in model.subgraphs for tensor in listed(each.tensors)}
    model.buffers = [
        Buffer(buffer_of(program.data, buffer) if number in used else None)
        for number, buffer in enumerate(model.buffers)
    ]
    model.signatureDefs = model.metadata = model.metadataBuffer = None
    return Runnable(packed(model), [entry])
