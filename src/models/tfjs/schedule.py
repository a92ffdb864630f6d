"""The order in which a graph's nodes run, with each Enter/Exit loop as a frame of its own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias, TypeVar

from ...core.errors import UsageError
from ...core.text import first_few
from .nodes import Node

T = TypeVar("T")
_Path: TypeAlias = tuple[str, ...]  # the names of nested frames


@dataclass(eq=False)
class Frame:
    """The top level, or one iteration of a loop."""

    schedule: "list[tuple[Node | Frame, list[str]]]"  # as `Machine.walk` takes it

    def nodes(self, op: str) -> list[Node]:
        return [item for item, _ in self.schedule if isinstance(item, Node) and item.op == op]


def _ordered(needs: Mapping[T, Iterable[T]], roots: Iterable[T]) -> list[T]:
    """Order a graph with no cycle depth first, so that a value is made shortly before its use."""
    order: list[T] = []
    seen: set[T] = set()
    stack: list[tuple[T | None, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        item, pending = stack[-1]
        if (need := next((n for n in pending if n not in seen), None)) is not None:
            seen.add(need)
            stack.append((need, iter(needs[need])))
        else:
            stack.pop()
            order += [] if item is None else [item]
    return order


def _refuse_cycle(needs: Mapping[T, Iterable[T]]) -> None:
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = first_few([str(node) for node in error.args[1]], 6, " → ")
        raise UsageError(f"the graph is cyclic ({cycle}), so it cannot run") from None


def needed_nodes(nodes: Mapping[str, Node], outputs: Iterable[str]) -> dict[str, Node]:
    """Return the nodes that the outputs need, each after its inputs, but for back edges."""
    for node in nodes.values():
        for source in node.sources:
            if source not in nodes:
                raise UsageError(f"the node {node.name!r} reads {source!r}, which doesn't exist")
    forward = {
        name: [s for s in node.sources if (node.op, nodes[s].op) != ("Merge", "NextIteration")]
        for name, node in nodes.items()
    }
    _refuse_cycle(forward)
    needed = _ordered({name: node.sources for name, node in nodes.items()}, outputs)
    return {name: nodes[name] for name in _ordered(forward, needed)}


def schedule(nodes: Mapping[str, Node], kept: set[str]) -> Frame:
    """Return the top frame of the nodes from `needed_nodes`. The values of `kept` aren't freed."""
    homes: dict[str, _Path] = {}  # where a node runs
    results: dict[str, _Path] = {}  # where its value belongs
    for name, node in nodes.items():
        home = max((results[s] for s in node.sources if s in results), key=len, default=())
        homes[name] = home = (*home, node["frame_name"]) if node.op == "Enter" else home
        results[name] = home[:-1] if node.op == "Exit" else home
    return _frame((), list(nodes.values()), homes, results, kept)


def _frame(
    path: _Path,
    nodes: list[Node],
    homes: Mapping[str, _Path],
    results: Mapping[str, _Path],
    kept: set[str],
) -> Frame:
    def unit(name: str) -> str | _Path:
        return name if homes[name] == path else homes[name][: len(path) + 1]

    members: dict[str | _Path, list[Node]] = defaultdict(list)
    for node in nodes:
        members[unit(node.name)].append(node)
    inside = {node.name: node for node in nodes}
    reads = {
        key: [s for node in group for s in node.sources if s in inside and results[s] == path]
        for key, group in members.items()
    }
    needs = {
        key: [unit(s) for s in sources if inside[s].op != "NextIteration"]
        for key, sources in reads.items()
    }
    _refuse_cycle(needs)
    order = _ordered(needs, needs)
    items = [
        inside[key] if isinstance(key, str) else _frame(key, members[key], homes, results, kept)
        for key in order
    ]
    frame = Frame([(item, []) for item in items])
    last_use = {source: index for index, key in enumerate(order) for source in reads[key]}
    for source, index in last_use.items():
        if source not in kept and inside[source].op not in ("NextIteration", "LoopCond"):
            frame.schedule[index][1].append(source)
    return frame
