"""The reference on a graph: the value of every tensor, and whether the graph is valid."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import is_not
from typing import TypeAlias

import numpy as np

from ...core import Array, Case, all_of, dtype_name, dtype_of
from ...core.errors import InvalidCall, UsageError
from ...core.graph import MAX_TENSOR, CaseGraph, Node, types_of
from ..bounds import Bounded
from ..family import family_of
from ..machine import Machine, Values
from ..op import require
from ..registry import get_op

MAX_NODES = 500
_TOO_LARGE = f"gives more than {MAX_TENSOR:,} elements"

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
        """Return a graph of this node only, written as in the whole, but in no branch or loop."""
        whole, bare = self.graph, replace(node, guard="", loop="") if node.guard else node
        reads = sorted(bare.reads)
        constants = {name: whole.constants[name] for name in reads if name in whole.constants}
        inputs = {name: self.values[name] for name in reads if name not in constants}
        graph = CaseGraph([bare], constants, node.outputs, whole.types, whole)
        return replace(self.case, inputs=inputs, graph=graph)


def evaluate(case: Case, known: Memo | None = None) -> Evaluation:
    """Run a case's graph on the reference. Raises InvalidCall."""
    graph, machine = case.graph, Evaluator(known or {}, Memo())
    assert graph
    require(len(graph.nodes) <= MAX_NODES, f"graph.nodes: past the limit of {MAX_NODES}")
    require(case.inputs.keys().isdisjoint(graph.constants), "graph.constants: one is an input too")
    values = {**case.inputs, **graph.constants}
    for name, x in values.items():
        if x.size > MAX_TENSOR:
            raise InvalidCall(f"{name}: past a graph's limit of {MAX_TENSOR:,} elements")
    family = family_of(case.op).name
    for index, node in enumerate(graph.nodes):
        if family_of(node.op).name != family:
            raise InvalidCall(f"graph.nodes[{index}]: its op isn't of the family of the case's")
    try:
        list(machine.walk([(node, ()) for node in graph.nodes], values, machine.step))
    except UsageError as error:
        raise InvalidCall(f"graph.nodes[{len(machine.nodes)}]: {error}") from None
    made = values.keys() - case.inputs.keys() - graph.constants.keys()
    distinct = 0 < len(set(graph.outputs) & made) == len(graph.outputs)
    require(distinct, "graph.outputs: must name tensors that nodes make, each once")
    for name in case.inputs.keys() - graph.captured:
        raise InvalidCall(f"inputs.{name}: no node reads it; remove it")
    typed = CaseGraph(machine.nodes, graph.constants, graph.outputs, types_of(values))
    return Evaluation(Case(case.op, case.inputs, {}, case.setup, typed), values, machine.memo)


class Evaluator(Machine):
    """The reference on a graph's nodes. One that is `known` on the same operands is skipped."""

    def __init__(self, known: Memo, memo: Memo) -> None:
        self._known, self.memo = known, memo
        self.nodes: list[Node] = []  # those that it has run, with every attribute

    def run(self, case: Case) -> list[Array]:
        if rule := family_of(case.op).graph_rule:
            rule(case)
        return [_settled(output, case) for output in get_op(case.op).values_of(case, MAX_TENSOR)]

    def step(self, node: Node, values: Values) -> Iterable[str]:
        self.nodes.append(self.add(node, values))
        return ()

    def add(self, node: Node, values: Values) -> Node:
        """Add a node's outputs to `values`, and return the node with every attribute."""
        try:
            operands, guard = node.operands(values), node.guard and values[node.guard]
        except KeyError as absent:
            raise InvalidCall(f"no earlier node, input or constant gives {absent}") from None
        if node.guard or node.loop:
            _require_guard(node, guard)
        earlier, outputs = self._known.get(node, (None, ()))
        if earlier is None or any(map(is_not, earlier, operands.values())):
            call = Case(node.op, operands, node.attrs)
            if earlier is None:
                operands = dict((call := get_op(node.op).complete(call)).inputs)
                inputs = {name: node.inputs[name] for name in operands}
                control = {"guard": node.guard, "loop": node.loop}
                node = Node(node.op, inputs, node.outputs, call.attrs, **control)
            outputs = self.run(call)
            require(len(outputs) == len(node.outputs), f"outputs: the call has {len(outputs)}")
        self.memo[node] = list(operands.values()), outputs
        for name, output in zip(node.outputs, outputs, strict=True):
            require(name and name not in values, "outputs: each needs a name of its own")
            values[name] = output
        return node


def _require_guard(node: Node, guard: Array | str) -> None:
    require(node.guard, "guard: a loop needs its number of trips")
    is_count = np.shape(guard) == () and dtype_name(guard) == "int64"
    if node.loop:
        is_right = is_count and len(node.inputs) == 1 + 2 * int(guard)
        require(is_right, "guard: must be the number of trips, each of which has two inputs")
    is_flag = np.size(guard) == 1 and dtype_of(guard).is_bool
    require(is_flag or is_count, "guard: must be one boolean, or an int64 scalar")


def _settled(output: Bounded, call: Case) -> Array:
    """Return an output on which all correct backends agree, however they rewrite the graph."""
    for part in output.open:
        require(not np.any(part.where), f"its result is left open ({part.reason})")
    require(not output.any_shape and not output.following, "its result depends on rounding")
    require(output.value.size <= MAX_TENSOR, _TOO_LARGE)
    require(dtype_of(result := output.rounded()).is_numeric, "gives strings")
    if dtype_of(result).is_float and not all_of(np.isfinite(result)):
        # A mask may hold infinities. One that arises on the way depends on the order of the steps.
        given = any(dtype_of(x).is_float and np.isinf(x).any() for x in call.inputs.values())
        require(given and not np.isnan(result).any(), "gives NaN or overflows")
    return result
