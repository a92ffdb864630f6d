"""A `.tflite` file as graphs of named tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from ...core import Array, Shape
from ...core.graph import Graph
from ...reference.tflite.layouts import Quantization

# A stateful model's run starts from its first state, and invokes it so many times. The later ones
# read what an earlier one wrote.
INVOCATIONS = 3


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int  # in its subgraph
    dtype: str
    shape: Shape
    free_axes: frozenset[int] = frozenset()
    quantization: Quantization | None = None
    sparsity: Mapping[str, Any] = field(default_factory=dict)  # as attributes of DENSIFY
    is_variable: bool = False  # an op keeps its own state in it
    unknown: str = ""  # what it has that no reference takes


@dataclass(frozen=True, eq=False)
class Operator:
    node: str
    op: str  # as it would be registered
    inputs: tuple[str, ...]  # "" for one that is left out
    outputs: tuple[str, ...]
    options: Mapping[str, Any]
    changed: frozenset[str]  # the options that aren't at their defaults
    place: tuple[int, int]  # its subgraph, and its index there
    is_custom: bool = False

    @cached_property
    def reads(self) -> set[str]:
        return set(self.inputs) - {""}

    @property
    def subgraphs(self) -> list[int]:
        return [value for name, value in self.options.items() if name.endswith("subgraph_index")]


@dataclass(frozen=True, eq=False)
class Subgraph(Graph[Operator]):
    inputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Port:
    """An input or an output of an entry point."""

    name: str  # in kernelproof
    index: int  # of its tensor
    key: str = ""  # in its signature


@dataclass(frozen=True)
class Entry:
    """A signature, or in a file that has none its first subgraph."""

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    key: str = ""
    subgraph: int = 0


@dataclass(frozen=True)
class Runnable:
    """A file with all that a runtime's caller must know of it."""

    data: bytes
    entries: Sequence[Entry]
    fixed: Mapping[str, Array] = field(default_factory=dict)  # inputs that are attributes of a call
    is_stateful: bool = False
    invocations: int = 1


@dataclass(frozen=True, eq=False)
class Program:
    data: bytes
    subgraphs: Sequence[Subgraph]
    tensors: Mapping[str, Tensor]
    names: Sequence[Sequence[str]]  # of each subgraph's tensors
    entries: Sequence[Entry]

    @cached_property
    def operators(self) -> list[Operator]:
        """Those of the subgraphs that an entry point may reach."""
        reached = list(dict.fromkeys(entry.subgraph for entry in self.entries))
        for number in reached:  # which grows
            called = (n for node in self.subgraphs[number].nodes for n in node.subgraphs)
            reached += [n for n in dict.fromkeys(called) if n not in reached]
        return [node for number in reached for node in self.subgraphs[number].nodes]

    @cached_property
    def runnable(self) -> Runnable:
        has_variables = any(node.op == "tflite.VAR_HANDLE" for node in self.operators)
        # A node that runs alone can't be given the state that its op keeps, so that stays zero.
        has_own_state = any(tensor.is_variable for tensor in self.tensors.values())
        invocations = INVOCATIONS if has_variables and not has_own_state else 1
        return Runnable(self.data, self.entries, {}, has_variables or has_own_state, invocations)

    def name_in(self, invocation: int, node: Operator) -> str:
        """Return a node's name in an invocation. The last is the one whose tensors are exposed."""
        is_own = invocation == self.runnable.invocations or node.place[0]
        return node.node if is_own else f"{node.node} (invocation {invocation})"

    def giving(self, outputs: Sequence[str]) -> Self:
        """Return a program of one entry point with these outputs, and what they need."""
        (entry,), (graph, *others) = self.entries, self.subgraphs
        own = {port.name: port for port in entry.outputs}
        ports = [own.get(name) or Port(name, self.tensors[name].index) for name in outputs]
        names = tuple(self.names[0][port.index] for port in ports)
        is_whole = self.runnable.is_stateful  # a later invocation may need any node
        graph = replace(graph, outputs=names) if is_whole else graph.giving(names)
        return replace(self, subgraphs=[graph, *others], entries=[replace(entry, outputs=ports)])
