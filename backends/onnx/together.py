"""Running many small calls as the nodes of one model, since making a session costs the most."""

from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import onnx

from ...core import Array, Case, all_identical
from .one_node import OneNodeBackend

_MOST_ELEMENTS = 2**15  # of a call. A larger one takes longer than its session


@dataclass
class _Node:
    """Calls that differ only in the values that are fed."""

    key: Hashable
    setup: frozenset[str]
    model: onnx.ModelProto
    calls: list[Mapping[str, Array]] = field(default_factory=list)


class RunsTogether(OneNodeBackend):
    """Runs a block's calls in a few sessions. Any that raises leaves its calls to run alone.

    A call joins others only once one with its dtypes has run alone, and while none with its setup
    too has raised. So a missing kernel spoils few sessions.
    """

    def __init__(self, weights: str) -> None:
        super().__init__(weights)
        self._proven: set[Hashable] = set()
        self._doubtful: set[Hashable] = set()
        self._answers: dict[Hashable, deque[tuple[Mapping[str, Array], Sequence[Array]]]] = {}

    def joins_calls(self) -> bool:
        raise NotImplementedError

    def run(
        self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
    ) -> Sequence[Array]:
        ready = self._answers and self._answers.get(self._key(op, inputs, attrs))
        if ready and all_identical(ready[0][0], inputs):
            return ready.popleft()[1]
        kind = _kind(op, inputs)
        try:
            outputs = super().run(op, inputs, attrs)
        except Exception:
            self._doubtful.add((kind, self._setup))
            raise
        self._proven.add(kind)
        return outputs

    def run_ahead(self, calls: Sequence[Case], /) -> None:
        self._answers = {}
        groups: dict[Hashable, list[_Node]] = defaultdict(list)
        for node in self._nodes(calls) if self.joins_calls() else ():
            self.set_up(node.setup)
            groups[node.model.opset_import[0].version, self.threads].append(node)
        for nodes in (nodes for nodes in groups.values() if nodes[1:]):
            self.set_up(nodes[0].setup)
            with suppress(Exception):
                self._answers |= self._run_together(nodes)

    def _nodes(self, calls: Sequence[Case]) -> list[_Node]:
        nodes: dict[Hashable, _Node] = {}
        for call in calls:
            op, inputs, attrs = call.op, call.inputs, call.attrs
            kind = _kind(op, inputs)
            is_safe = kind in self._proven and (kind, call.setup) not in self._doubtful
            if not is_safe or call.size > _MOST_ELEMENTS:
                continue
            self.set_up(call.setup)
            with suppress(Exception):
                if (key := self._key(op, inputs, attrs)) not in nodes:
                    model = self._model(op, inputs, attrs, self._constants(op, inputs))
                    nodes[key] = _Node(key, call.setup, model)
                nodes[key].calls.append(inputs)
        return list(nodes.values())

    def _run_together(self, nodes: Sequence[_Node]) -> dict[Hashable, Any]:
        fed = [[port.name for port in node.model.graph.input] for node in nodes]
        counts = [len(node.model.graph.output) for node in nodes]
        session, answers = self.prepare(_joined(nodes)), defaultdict[Hashable, Any](deque)
        for turn in range(max(len(node.calls) for node in nodes)):
            calls = [node.calls[min(turn, len(node.calls) - 1)] for node in nodes]
            given = {f"{i}_{name}": calls[i][name] for i, own in enumerate(fed) for name in own}
            copies = {name: x.copy() for name, x in given.items()}
            outputs = iter(session(copies))
            if not all_identical(given, copies):
                return {}
            for node, call, count in zip(nodes, calls, counts, strict=True):
                own = [next(outputs) for _ in range(count)]
                if turn < len(node.calls):
                    answers[node.key].append((call, own))
        return answers


def _kind(op: str, inputs: Mapping[str, Array]) -> Hashable:
    return op, frozenset(x.dtype for x in inputs.values()), all(x.size for x in inputs.values())


def _joined(nodes: Sequence[_Node]) -> onnx.ModelProto:
    """Return one model with all the nodes, each with its number before its names."""
    for number, each in enumerate(nodes):
        graph = each.model.graph
        (node,) = graph.node
        for named in (node, *graph.input, *graph.output, *graph.initializer):
            named.name = f"{number}_{named.name}"
        for names in (node.input, node.output):
            names[:] = [name and f"{number}_{name}" for name in names]
        if number:
            nodes[0].model.graph.MergeFrom(graph)
    return nodes[0].model
