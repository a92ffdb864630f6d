"""From a GraphProto to a program: its nodes checked, ordered and read as registered calls."""

from collections import Counter
from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from graphlib import CycleError, TopologicalSorter

import numpy as np
import onnx
from onnx import helper

from ...core.errors import UsageError
from ...core.tensors import Array, as_tensor
from ...core.text import first_few
from .functions import every_node
from .opsets import OLDEST, REGISTERED, NodeCall, UnknownNode, calls_of
from .program import Program, Step
from .weights import values_of

_LISTED = 5  # unknown nodes, in a message
_CONSTANT_DTYPES = {"float": np.float32, "int": np.int64, "string": object}


def read_graph(graph: onnx.GraphProto, opset: int) -> Program:
    reader = _Reader(opset)
    program = reader.program(graph, frozenset())
    if unknown := list(reader.unknown.items()):
        listed = first_few([f"{cause} (node {name!r})" for cause, name in unknown], _LISTED, "; ")
        raise UsageError(
            f"unknown op: {listed}; export the model with "
            f"other standard ops, at opset {OLDEST} to {REGISTERED}"
        )
    return program


class _Reader:
    def __init__(self, opset: int) -> None:
        self.unknown: dict[str, str] = {}  # the first node for each cause
        self._opset = opset
        self._names: Counter[str] = Counter()

    def program(self, graph: onnx.GraphProto, outer: AbstractSet[str]) -> Program:
        if graph.sparse_initializer:
            raise UsageError("it has sparse initializers; export it with dense ones")
        constants = {tensor.name: values_of(tensor, tensor.name) for tensor in graph.initializer}
        given = {*constants, *(port.name for port in graph.input)}
        made = Counter(name for node in graph.node for name in node.output if name)
        for name, count in made.items():
            if count > 1 or name in given:
                raise UsageError(f"the tensor {name!r} is defined twice; export it again")
        visible, steps = {*outer, *given, *made}, []
        for node in _ordered(graph.node):
            name = self._name(node)
            if absent := [source for source in node.input if source and source not in visible]:
                raise UsageError(f"the node {name!r} reads {absent[0]!r}, which nothing defines")
            try:
                if _is(node, "Constant"):
                    constants[node.output[0]] = _constant(node)
                elif _is(node, "If"):
                    steps.append(self._branching(name, node, visible))
                else:
                    steps += [Step(name, call) for call in calls_of(node, self._opset)]
            except UnknownNode as error:
                self.unknown.setdefault(str(error), name)
            except UsageError as error:
                raise UsageError(f"the node {name!r}: {error}") from None
        outputs = tuple(port.name for port in graph.output)
        if absent := [name for name in outputs if name not in visible]:
            raise UsageError(f"nothing defines its output {absent[0]!r}; export it again")
        return _pruned(steps, constants, outputs)

    def _name(self, node: onnx.NodeProto) -> str:
        """Names are optional in ONNX, and a finding needs one that no other node has."""
        name = node.name or next(filter(None, node.output), node.op_type)
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name} ({self._names[name]})"

    def _branching(self, name: str, node: onnx.NodeProto, visible: AbstractSet[str]) -> Step:
        graphs = {attribute.name: attribute.g for attribute in node.attribute}
        branches = tuple(self.program(graphs[f"{b}_branch"], visible) for b in ("then", "else"))
        return Step(name, NodeCall("If", {"cond": node.input[0]}, tuple(node.output)), branches)


def _is(node: onnx.NodeProto, op: str) -> bool:
    return node.op_type == op and node.domain in ("", "ai.onnx")


def _ordered(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The file's order, unless a node there comes before what it reads."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {
        index: {makers[name] for name in _reads(node) if name in makers}
        for index, node in enumerate(nodes)
    }
    if all(max(earlier, default=-1) < index for index, earlier in needs.items()):
        return list(nodes)
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        node = nodes[error.args[1][0]]
        raise UsageError(
            f"its graph has a cycle, through the node {node.name or node.output[0]!r}; "
            "export it again"
        ) from None


def _reads(node: onnx.NodeProto) -> set[str]:
    """Its inputs, and what its subgraphs take from around them."""
    inner = list(every_node([node]))[1:]
    graphs = [attribute.g for each in (node, *inner) for attribute in each.attribute]
    read = {port.name for graph in graphs for port in graph.output}.union(*(n.input for n in inner))
    own = {tensor.name for graph in graphs for tensor in graph.initializer}
    return read.difference(own, *(each.output for each in inner)).union(node.input)


def _constant(node: onnx.NodeProto) -> Array:
    (attribute,) = node.attribute
    if attribute.name == "value":
        return values_of(attribute.t, node.output[0])
    kind = attribute.name.removeprefix("value_").removesuffix("s")
    if kind not in _CONSTANT_DTYPES:
        raise UnknownNode(f"Constant's attribute {attribute.name} has no reference")
    return as_tensor(np.array(helper.get_attribute_value(attribute), _CONSTANT_DTYPES[kind]))


def _pruned(steps: list[Step], constants: dict[str, Array], outputs: tuple[str, ...]) -> Program:
    """Without what no output depends on."""
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.call.outputs):
            needed |= step.reads
            kept.append(step)
    return Program(kept[::-1], {n: x for n, x in constants.items() if n in needed}, outputs)
