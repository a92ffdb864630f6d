"""From a GraphProto to a program: its nodes checked, ordered and read as registered calls."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np
import onnx
from onnx import defs, helper

from ...core import Array, as_tensor
from ...core.errors import UsageError
from ...core.results import SourceLine
from .alone import Alone, header_of
from .functions import every_graph, every_node
from .microsoft import PORTS, op_name
from .opsets import NodeCall, UnknownNode, calls_of, is_newer_than_registered
from .program import Program, Step
from .scratch import Scratch
from .setups import Setups
from .sources import source_of
from .weights import bits_of, dense, is_mapped, values_of

_STANDARD = ("", "ai.onnx")
_CONSTANT_DTYPES = {"float": np.float32, "int": np.int64, "string": object}
_BODIES = {"If": ("then_branch", "else_branch"), "Loop": ("body",), "Scan": ("body",)}


@dataclass(frozen=True)
class _Scope:
    """The names that a graph can read."""

    visible: frozenset[str]
    constants: set[str]


def standard_opset(model: onnx.ModelProto) -> int:
    return max((each.version for each in model.opset_import if each.domain in _STANDARD), default=0)


def read_graph(model: onnx.ModelProto, scratch: Scratch, stand_ins: Mapping[str, str]) -> Program:
    """Read a model's graph. `stand_ins` maps each replacement node to the original's name."""
    reader = _Reader(model, scratch, stand_ins)
    program = reader.program(model.graph, _Scope(frozenset(), set()))
    return replace(program, parameters=(), sources=reader.sources)


class _Reader:
    def __init__(
        self, model: onnx.ModelProto, scratch: Scratch, stand_ins: Mapping[str, str]
    ) -> None:
        self._opset, self._header = standard_opset(model), header_of(model)
        self._domains = {each.domain for each in model.opset_import}
        self._scratch, self._stand_ins = scratch, stand_ins
        self._names: Counter[str] = Counter()
        self.sources: dict[str, SourceLine] = {}
        self._setups = Setups(model, self._opset)

    def program(self, graph: onnx.GraphProto, outer: _Scope) -> Program:
        weights = {tensor.name: tensor for tensor in graph.initializer}
        weights |= {sparse.values.name: dense(sparse) for sparse in graph.sparse_initializer}
        given = {*weights, *(port.name for port in graph.input)}
        made = Counter(name for node in graph.node for name in node.output if name)
        for name, count in made.items():
            if count > 1 or name in given:
                raise UsageError(f"the tensor {name!r} is defined twice; export it again")
        scope = _Scope(outer.visible.union(given, made), outer.constants - given)
        constants: dict[str, Array] = {}

        def hold(name: str, value: onnx.TensorProto | Array) -> None:
            constants[name] = value if isinstance(value, np.ndarray) else self._values(value, name)
            scope.constants.add(name)
            self._setups.add_constant(name, constants[name])

        for name, tensor in weights.items():
            hold(name, tensor)
        steps: list[Step] = []
        for node in _ordered(graph.node):
            name = self._name(node)
            if source := source_of(node):
                self.sources[name] = source
            if absent := sorted(reads_of(node) - scope.visible):
                raise UsageError(f"the node {name!r} reads {absent[0]!r}, which nothing defines")
            try:
                if _is(node, "Constant"):
                    hold(node.output[0], _constant(node))
                else:
                    steps += self._steps(name, node, scope)
            except UsageError as error:
                raise UsageError(f"the node {name!r}: {error}") from None
        outputs = tuple(port.name for port in graph.output)
        if absent := [name for name in outputs if name not in scope.visible]:
            raise UsageError(f"nothing defines its output {absent[0]!r}; export it again")
        parameters = tuple(port.name for port in graph.input if port.name not in weights)
        empties = {port.name: _no_rounds(port) for port in graph.output}
        return Program(steps, constants, outputs, parameters, empties).giving(outputs)

    def _values(self, tensor: onnx.TensorProto, name: str) -> Array:
        is_packed = is_mapped(tensor) and bits_of(tensor.data_type) < 8
        return self._scratch.unpacked(tensor) if is_packed else values_of(tensor, name)

    def _name(self, node: onnx.NodeProto) -> str:
        """Return a name for a node that no other has. ONNX's own are optional."""
        if node.name in self._stand_ins:
            return self._stand_ins[node.name]
        name = node.name or next(filter(None, node.output), node.op_type)
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name} ({self._names[name]})"

    def _steps(self, name: str, node: onnx.NodeProto, scope: _Scope) -> list[Step]:
        if _is(node, *_BODIES):
            return [self._control(name, node, scope)]
        reads = tuple(sorted(reads_of(node)))
        held = frozenset(scope.constants.intersection(reads))
        alone = Alone(self._header, node.SerializeToString(), reads, held)
        try:
            calls = calls_of(node, self._opset)
        except UnknownNode as reason:
            op = op_name(node.domain, node.op_type)
            self._require_known(node, op)
            call = NodeCall(op, {source: source for source in reads}, tuple(node.output))
            self._setups.add_node(call, set(reads))
            return [Step(name, call, alone=alone, opaque=str(reason))]
        steps, is_newer = [], is_newer_than_registered(node, self._opset)
        for call in calls:
            placed = replace(call, setup=self._setups.of(call))
            self._setups.add_node(call, call.reads)
            steps.append(Step(name, placed, alone=None if calls[1:] else alone, is_newer=is_newer))
        return steps

    def _require_known(self, node: onnx.NodeProto, op: str) -> None:
        if node.domain not in (*_STANDARD, *self._domains):
            raise UsageError(f"{op} is of a domain that the model doesn't import; export it again")
        unofficial = op in PORTS or node.op_type.startswith("Memcpy")  # from ONNX Runtime's tools
        is_newer = self._opset > defs.onnx_opset_version()
        if node.domain in _STANDARD and not (defs.has(node.op_type) or unofficial or is_newer):
            raise UsageError(f"ONNX has no op {op}; export it again")

    def _control(self, name: str, node: onnx.NodeProto, scope: _Scope) -> Step:
        attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        bodies = tuple(self.program(attrs.pop(key), scope) for key in _BODIES[node.op_type])
        inputs = {str(index): source for index, source in enumerate(node.input) if source}
        return Step(name, NodeCall(node.op_type, inputs, tuple(node.output), attrs), bodies)


def _is(node: onnx.NodeProto, *ops: str) -> bool:
    return node.op_type in ops and node.domain in _STANDARD


def _ordered(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Return the nodes in the file's order, unless one there comes before what it reads."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {
        index: {makers[name] for name in reads_of(node) if name in makers}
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


def reads_of(node: onnx.NodeProto) -> set[str]:
    """Return the names of a node's inputs, and of what its subgraphs capture."""
    inner = list(every_node([node]))[1:]
    graphs = [g for each in node.attribute if each.HasField("g") for g in every_graph(each.g)]
    read = {port.name for graph in graphs for port in graph.output}.union(*(n.input for n in inner))
    own = {item.name for graph in graphs for item in (*graph.initializer, *graph.input)}
    return read.difference(own, *(each.output for each in inner)).union(node.input) - {""}


def _constant(node: onnx.NodeProto) -> onnx.TensorProto | Array:
    (attribute,) = node.attribute
    if attribute.name in ("value", "sparse_value"):
        return attribute.t if attribute.name == "value" else dense(attribute.sparse_tensor)
    kind = attribute.name.removeprefix("value_").removesuffix("s")
    return as_tensor(np.array(helper.get_attribute_value(attribute), _CONSTANT_DTYPES[kind]))


def _no_rounds(port: onnx.ValueInfoProto) -> Array:
    """Return what a loop that never runs gives for an output of its body."""
    tensor = port.type.tensor_type
    known = tensor.elem_type in helper.get_all_tensor_dtypes()
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if known else np.float32
    return np.zeros((0, *(max(size.dim_value, 0) for size in tensor.shape.dim)), dtype)
