"""A graph that is being built or changed."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

from ...core import Array, Case
from ...core.graph import CaseGraph, Node
from .evaluation import Evaluation, Memo


class Draft:
    """A graph that is being edited. `values` has its tensors as they were last computed."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self.inputs: dict[str, Array] = {}
        self.constants: dict[str, Array] = {}
        self.nodes: list[Node] = []
        self.outputs: list[str] = []
        self.values: dict[str, Array] = {}
        self.memo: Memo = {}

    def resume(self, evaluation: Evaluation) -> Self:
        graph, self._case = evaluation.graph, evaluation.case
        self.inputs, self.constants = dict(self._case.inputs), dict(graph.constants)
        self.nodes, self.outputs = list(graph.nodes), list(graph.outputs)
        self.values, self.memo = dict(evaluation.values), dict(evaluation.memo)
        return self

    def new_name(self, stem: str, taken: int = 0) -> str:
        number = len(self.values) + taken
        while f"{stem}{number}" in self.values:
            number += 100
        return f"{stem}{number}"

    @property
    def leaves(self) -> dict[str, Array]:
        return self.inputs | self.constants

    def set_leaf(self, name: str, value: Array, *, constant: bool | None = None) -> str:
        """Make a tensor an input or a constant with this value. By default it stays what it is."""
        constant = name in self.constants if constant is None else constant
        (self.inputs if constant else self.constants).pop(name, None)
        (self.constants if constant else self.inputs)[name] = self.values[name] = value
        return name

    def change(self, node: Node, **fields: Any) -> Node:
        self.nodes[self.nodes.index(node)] = changed = replace(node, **fields)
        return changed

    def rewire(self, node: Node, sources: Mapping[str, str]) -> Node:
        """Have a node read other tensors, by the names of its inputs."""
        return self.change(node, inputs={**node.inputs, **sources})

    def redirect(self, old: str, new: str, readers: list[Node] | None = None) -> None:
        """Have the outputs, and these nodes or else all, read `new` in place of `old`."""
        for node in list(self.nodes) if readers is None else readers:
            if ports := [port for port, source in node.inputs.items() if source == old]:
                self.rewire(node, dict.fromkeys(ports, new))
        self.outputs = list(dict.fromkeys(new if name == old else name for name in self.outputs))

    def case(self) -> Case:
        """Return the graph as a case, in running order and without what no output needs."""
        makers = {name: node for node in self.nodes for name in node.outputs}
        nodes, needed = dict[Node, None](), set[str]()
        _gather(self.outputs, makers, needed, nodes)
        inputs, constants = (
            {name: x for name, x in leaves.items() if name in needed}
            for leaves in (self.inputs, self.constants)
        )
        graph = CaseGraph(list(nodes), constants, tuple(self.outputs))
        return Case(self._case.op, inputs, {}, self._case.setup, graph)


def _gather(
    names: Iterable[str], makers: Mapping[str, Node], needed: set[str], nodes: dict[Node, None]
) -> None:
    """Add these tensors and all that they depend on to `needed`, and their makers to `nodes`."""
    for name in names:
        if name not in needed:
            needed.add(name)
            if node := makers.get(name):
                _gather((*node.inputs.values(), node.guard), makers, needed, nodes)
                nodes[node] = None
