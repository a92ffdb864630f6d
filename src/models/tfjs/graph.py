"""A TensorFlow.js graph model."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...core import Array, Tensors
from ...core.errors import UsageError
from ...reference.machine import Machine, Tensor
from ...reference.op import Kind
from ...reference.registry import kind_of
from ..model import MAX_NODES, InputSpec, Model, Steps, Wire
from ..source import ModelSource
from .lowering import LOWERINGS
from .nodes import Node, parse_edge, parse_nodes, parse_shape
from .ops import Ops
from .program import CALLS, CONTROL, Execution, Program

# TensorFlow.js runs a graph that has any of these only through `executeAsync`.
_DYNAMIC = (*CONTROL, "Where", "ListDiff", "NonMaxSuppression", "TensorList", "TensorArray")


class GraphModel(Model):
    def __init__(
        self, label: str, document: Any, weights: Mapping[str, Array], description: str, data: bytes
    ) -> None:
        topology = document["modelTopology"]
        if len(topology["node"]) > MAX_NODES:
            raise UsageError(f"it has more nodes than the limit of {MAX_NODES:,}")
        nodes = parse_nodes(topology["node"])
        metadata = document.get("userDefinedMetadata") or {}
        signature = metadata.get("signature") or document.get("signature") or {}
        outputs = _output_names(nodes, signature)
        self.label = label
        self._weights = weights
        self._main = Program(nodes, [parse_edge(name, {}) for name in outputs])
        if not outputs:
            raise UsageError("its graph has no outputs")
        self._functions = _functions(self._main, topology.get("library") or {})
        for node in self._nodes():
            if node.op == "Const" and node.name not in weights:
                raise UsageError(
                    f"the manifest disagrees with the graph: it has no weight for {node.name!r}; "
                    "export the model again"
                )
        self.inputs = [
            _input(node, signature.get("inputs") or {})
            for node in nodes.values()
            if node.op == "Placeholder" and node.name in self._main.nodes
        ]
        dynamic = any(node.op.startswith(_DYNAMIC) for node in self._nodes())
        self.source = ModelSource("tfjs-graph", description, data, outputs, dynamic)

    def _nodes(self) -> Iterator[Node]:
        for program in (self._main, *self._functions.values()):
            yield from program.nodes.values()

    def weights(self) -> Iterable[Array]:
        return self._weights.values()

    def conditional_ops(self) -> Iterator[tuple[str, str]]:
        for node in self._nodes() if self.source.dynamic else ():
            if lowering := LOWERINGS.get(node.op):
                yield from ((node.name, op) for op in lowering.kernels)

    def node_names(self) -> Iterator[str]:
        return (node.name for node in self._nodes() if node.op in LOWERINGS)

    def wiring(self) -> list[Wire]:
        nodes = self._main.nodes.values()
        return [Wire(n.name, n.name, n.op, tuple(n.sources), _kind(n.op)) for n in nodes]

    def exposing(self, wires: Mapping[str, Tensor], *, alone: bool = False) -> Model:
        outputs = tuple(dict.fromkeys([*(() if alone else self.source.outputs), *wires]))
        other = copy.copy(self)
        other._main = Program(self._main.nodes, [parse_edge(name, {}) for name in outputs])
        other.source = replace(self.source, outputs=outputs)
        return other

    def steps(self, machine: Machine, feeds: Tensors) -> Steps:
        execution = Execution(Ops(machine), self._weights, self._functions)
        results = yield from execution.run(self._main, feeds)
        return dict(zip(self.source.outputs, map(machine.read, results), strict=True))


def _kind(op: str) -> Kind:
    """Return the facts of a node's op, which are those of the one kernel that it calls."""
    if op in ("Shape", "Size"):
        return Kind.MEASURES
    kernels = LOWERINGS[op].kernels if op in LOWERINGS and not op.startswith(_DYNAMIC) else ()
    return kind_of(kernels[0] if len(kernels) == 1 else op)


def _output_names(nodes: Mapping[str, Node], signature: Any) -> tuple[str, ...]:
    """Return the outputs of the signature, or else the nodes that nothing reads."""
    if declared := signature.get("outputs"):
        names = (entry.get("name", key).removesuffix(":0") for key, entry in declared.items())
        return tuple(dict.fromkeys(names))
    read = {source for node in nodes.values() for source in node.sources}
    ends = [node for node in nodes.values() if node.name not in read and node.op != "NoOp"]
    computed = [node for node in ends if node.op not in ("Const", "Placeholder")]
    return tuple(node.name for node in computed or ends)


def _input(node: Node, declared: Mapping[str, Any]) -> InputSpec:
    entries = {
        key: entry
        for key, entry in declared.items()
        if entry.get("name", key).partition(":")[0] == node.name
    }
    suggested = next((parse_shape(entry.get("tensorShape")) for entry in entries.values()), None)
    aliases = (f"{node.name}:0", *entries)
    return InputSpec(node.name, node.get("dtype", "float32"), node.get("shape"), suggested, aliases)


def _functions(main: Program, library: Any) -> dict[str, Program]:
    """Return the functions of the library that the graph can reach."""
    entries = {entry["signature"]["name"]: entry for entry in library.get("function") or []}
    functions: dict[str, Program] = {}
    pending = [main]
    while pending:
        for node in pending.pop().nodes.values():
            for name in (node[attribute] for attribute in CALLS.get(node.op, ())):
                if name not in entries:
                    raise UsageError(f"the node {node.name!r} calls {name!r}, which doesn't exist")
                if name not in functions:
                    functions[name] = _function(entries[name])
                    pending.append(functions[name])
    return functions


def _function(entry: Any) -> Program:
    parameters = [argument["name"] for argument in entry["signature"].get("inputArg", [])]
    nodes = {name: Node(name, "Placeholder") for name in parameters}
    nodes |= parse_nodes(entry.get("nodeDef") or [])
    ops = {name: node.op for name, node in nodes.items()}
    returned = [entry["ret"][result["name"]] for result in entry["signature"].get("outputArg", [])]
    program = Program(nodes, [parse_edge(text, ops) for text in returned])
    program.parameters = parameters
    return program
