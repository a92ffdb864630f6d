"""A graph: calls of registered ops on named tensors, in an order in which they can run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Generic, Protocol, Self, TypeVar

from .dtypes import dtype_name
from .formats.records import attrs_to_json, one_of, read_record
from .tensors import Array, Shape, StoredArray, tensor_to_json

LOOPS = ("for", "while", "scan")
MAX_TENSOR = 2**16  # elements in a generated graph; a verdict may take dozens of reference runs


class Part(Protocol):
    @property
    def reads(self) -> set[str]: ...

    @property
    def outputs(self) -> tuple[str, ...]: ...


N = TypeVar("N", bound=Part)


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: Mapping[str, str]  # from the op's input to a tensor's name
    outputs: tuple[str, ...]  # "" for one that the node skips
    attrs: Mapping[str, Any] = field(default_factory=dict)
    # A boolean tensor: the node stands in both branches of an If on it. Or an int64 scalar: the
    # node stands in the body of the loop that has so many trips. Neither changes its result.
    guard: str = field(default="", kw_only=True)
    # The form of the loop that the node stands for. Its inputs are the first state, and then for
    # each trip the body's result and an item. Each trip applies the op to the state and those two.
    loop: Annotated[str, one_of("", *LOOPS)] = field(default="", kw_only=True)

    @cached_property
    def reads(self) -> set[str]:
        return {*self.inputs.values(), self.guard} - {""}

    def operands(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {name: tensors[source] for name, source in self.inputs.items()}

    def to_json(self) -> dict[str, Any]:
        data = {"op": self.op, "inputs": dict(self.inputs), "outputs": list(self.outputs)}
        more = {"attrs": attrs_to_json(self.attrs), "guard": self.guard, "loop": self.loop}
        return data | {key: value for key, value in more.items() if value}


@dataclass(frozen=True, eq=False)
class Graph(Generic[N]):
    nodes: Sequence[N]
    constants: Mapping[str, Any]
    outputs: tuple[str, ...]

    @cached_property
    def captured(self) -> set[str]:
        """The tensors that the graph reads from its inputs, or from the graph around it."""
        read = set(self.outputs).union(*(node.reads for node in self.nodes))
        return read.difference(self.constants, *(node.outputs for node in self.nodes))

    @cached_property
    def schedule(self) -> list[tuple[N, list[str]]]:
        """Each node, with the tensors that nothing after it needs."""
        last = {name: node for node in self.nodes for name in node.reads.difference(self.outputs)}
        return [(n, sorted(name for name in n.reads if last.get(name) is n)) for n in self.nodes]

    def giving(self, outputs: Sequence[str]) -> Self:
        """Return the graph with these outputs, and without what none of them depends on."""
        needed, kept = set(outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed |= node.reads
                kept.append(node)
        constants = {name: x for name, x in self.constants.items() if name in needed}
        return replace(self, nodes=kept[::-1], constants=constants, outputs=tuple(outputs))


@dataclass(frozen=True)
class _Written:
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, StoredArray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class CaseGraph(Graph[Node]):
    """The graph of a case. Its file holds none of these fields."""

    # The dtype and shape of every tensor, which a model declares. The reference fills them in.
    types: Mapping[str, tuple[str, Shape]] = field(default_factory=dict)
    whole: "CaseGraph | None" = None  # that it is cut from, and whose opset it keeps
    disabled: tuple[str, ...] = ()  # the optimiser's passes to turn off, as in `ModelSource`

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the derived parts that a worker doesn't need."""
        return {key: x for key, x in vars(self).items() if key not in ("identity", "schedule")}

    @cached_property
    def size(self) -> int:
        return len(self.nodes) + sum(x.size for x in self.constants.values())

    @cached_property
    def identity(self) -> bytes:
        nodes = [(n.op, n.inputs, n.outputs, n.attrs, n.guard + n.loop) for n in self.nodes]
        layout = [(name, dtype_name(x), x.shape) for name, x in self.constants.items()]
        values = (x.tobytes() for x in self.constants.values())
        return b"".join([ascii((nodes, layout, self.outputs)).encode(), *values])

    def to_json(self) -> dict[str, Any]:
        return {
            "constants": {name: tensor_to_json(x) for name, x in self.constants.items()},
            "nodes": [node.to_json() for node in self.nodes],
            "outputs": list(self.outputs),
        }

    @classmethod
    def from_json(cls, data: Any, path: str = "") -> Self:
        written = read_record(_Written, data, path)
        return cls(written.nodes, written.constants, written.outputs)


def types_of(tensors: Mapping[str, Array]) -> dict[str, tuple[str, Shape]]:
    return {name: (dtype_name(x), x.shape) for name, x in tensors.items()}
