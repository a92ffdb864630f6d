"""The reference on a graph: the value of every tensor, and whether the graph is valid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import is_not
from typing import TypeAlias

import numpy as np

from ...core.case import Case
from ...core.dtypes import dtype_of
from ...core.errors import InvalidCall, UsageError
from ...core.graph import CaseGraph, Node, types_of
from ...core.tensors import Array
from ..bounds.bounded import Bounded
from ..op import family_of, require
from ..registry import get_op

MAX_NODES = 500
MAX_TENSOR = 2**16  # elements; a verdict may take dozens of runs of the reference
_TOO_LARGE = f"gives more than {MAX_TENSOR:,} elements"
_SCALARS = {"min", "max", "constant_value", "ratio", "start", "limit", "delta"}

# For each node that has every attribute, its operands and its results.
Memo: TypeAlias = dict[Node, tuple[Sequence[Array], Sequence[Array]]]


@dataclass(frozen=True, eq=False)
class Evaluation:
    case: Case  # its nodes have every attribute, and its graph has its types
    values: Mapping[str, Array]
    memo: Memo  # for a graph that shares nodes with this one

    @property
    def graph(self) -> CaseGraph:
        assert self.case.graph
        return self.case.graph

    @property
    def outputs(self) -> list[Array]:
        return [self.values[name] for name in self.graph.outputs]

    def call(self, node: Node) -> Case:
        return Case(node.op, node.operands(self.values), node.attrs)

    def alone(self, node: Node) -> Case:
        """Return a graph of this node only, written as it is in the whole."""
        whole, reads = self.graph, sorted(node.reads)
        constants = {name: whole.constants[name] for name in reads if name in whole.constants}
        inputs = {name: self.values[name] for name in reads if name not in constants}
        graph = CaseGraph([node], constants, node.outputs, whole.types, whole)
        return replace(self.case, inputs=inputs, graph=graph)


def evaluate(case: Case, known: Memo | None = None) -> Evaluation:
    """Run a case's graph on the reference. Raises InvalidCall."""
    graph, family, memo, nodes = case.graph, family_of(case.op), Memo(), []
    assert graph
    require(len(graph.nodes) <= MAX_NODES, f"graph.nodes: past the limit of {MAX_NODES}")
    require(case.inputs.keys().isdisjoint(graph.constants), "graph.constants: one is an input too")
    values = {**case.inputs, **graph.constants}
    for name, x in values.items():
        if x.size > MAX_TENSOR:
            raise InvalidCall(f"{name}: past a graph's limit of {MAX_TENSOR:,} elements")
    for index, node in enumerate(graph.nodes):
        try:
            require(family_of(node.op) == family, "its op isn't of the family of the case's")
            nodes.append(compute(node, values, known or {}, memo))
        except UsageError as error:
            raise InvalidCall(f"graph.nodes[{index}]: {error}") from None
    made = values.keys() - case.inputs.keys() - graph.constants.keys()
    distinct = 0 < len(set(graph.outputs) & made) == len(graph.outputs)
    require(distinct, "graph.outputs: must name tensors that nodes make, each once")
    for name in case.inputs.keys() - graph.captured:
        raise InvalidCall(f"inputs.{name}: no node reads it; remove it")
    typed = CaseGraph(nodes, graph.constants, graph.outputs, types_of(values))
    return Evaluation(Case(case.op, case.inputs, {}, case.setup, typed), values, memo)


def compute(node: Node, values: dict[str, Array], known: Memo, memo: Memo) -> Node:
    """Add a node's outputs to `values`, and return it with every attribute."""
    try:
        operands, guard = node.operands(values), node.guard and values[node.guard]
    except KeyError as absent:
        raise InvalidCall(f"no earlier node, input or constant gives {absent}") from None
    if not isinstance(guard, str):
        require(guard.size == 1 and dtype_of(guard).is_bool, "guard: must be one boolean")
    earlier, outputs = known.get(node, (None, ()))
    if earlier is None or any(map(is_not, earlier, operands.values())):
        op, call = get_op(node.op), Case(node.op, operands, node.attrs)
        if earlier is None:
            operands = dict((call := op.complete(call)).inputs)
            inputs = {name: node.inputs[name] for name in operands}
            node = Node(node.op, inputs, node.outputs, call.attrs, guard=node.guard)
        _require_strict(call)
        outputs = [_settled(output, call) for output in op.values_of(call, MAX_TENSOR)]
        require(len(outputs) == len(node.outputs), f"outputs: the call has {len(outputs)}")
    memo[node] = list(operands.values()), outputs
    for name, output in zip(node.outputs, outputs, strict=True):
        require(name and name not in values, "outputs: each needs a name of its own")
        values[name] = output
    return node


def _require_strict(call: Case) -> None:
    """Refuse what the references take, though ONNX forbids it, or no public op makes it."""
    require(call.op != "Transpose" or call.inputs["x"].ndim > 1, "inputs.x: must have two axes")
    require(call.op != "Softmax" or call.attrs["dim"] >= 0, "attrs.dim: must not be negative")
    both = call.attrs.get("auto_pad", "NOTSET") != "NOTSET" and call.attrs["pads"] is not None
    require(not both, "attrs.pads: can't go with auto_pad")
    for name in _SCALARS.intersection(call.inputs):
        require(not call.inputs[name].ndim, f"inputs.{name}: must be a scalar")


def _settled(output: Bounded, call: Case) -> Array:
    """Return an output on which all correct backends agree, however they rewrite the graph."""
    for part in output.open:
        require(not np.any(part.where), f"its result is left open ({part.reason})")
    require(not output.any_shape and not output.following, "its result depends on rounding")
    require(output.value.size <= MAX_TENSOR, _TOO_LARGE)
    require(dtype_of(result := output.rounded()).is_numeric, "gives strings")
    if dtype_of(result).is_float and not np.isfinite(result).all():
        # A mask may hold infinities. One that arises on the way depends on the order of the steps.
        given = any(dtype_of(x).is_float and np.isinf(x).any() for x in call.inputs.values())
        require(given and not np.isnan(result).any(), "gives NaN or overflows")
    return result
