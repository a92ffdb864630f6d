"""Running many small calls as the nodes of one model, since making a session costs the most."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import onnx

from ...core import Array, Case, all_identical
from ...core.errors import Unsupported
from ...core.graph import CaseGraph
from ..capabilities import Finished
from .one_node import OneNodeBackend, Session

_MOST_ELEMENTS = 2**15  # of a call. A larger one takes longer than its session
_MOST_NODES = 16  # in a session. With ops that expand to functions, its time grows as their square
_NODE_NUMBER = re.compile(r"\b(\d+)_node\b")  # in an error


@dataclass
class _Node:
    """Calls that differ only in the values that are fed."""

    model: onnx.ModelProto
    calls: list[Case] = field(default_factory=list)

    @property
    def setup(self) -> frozenset[str]:
        return self.calls[0].setup

    @property
    def modes(self) -> Hashable:
        """Its attributes that are words, on which a kernel's refusal to run mostly turns."""
        return tuple(value for value in self.calls[0].attrs.values() if isinstance(value, str))

    @cached_property
    def kind(self) -> Hashable:
        """What decides, with the setup, whether the runtime has a kernel for it."""
        op, tensors = self.calls[0].op, self.calls[0].inputs.values()
        return op, frozenset(x.dtype for x in tensors), all(x.size for x in tensors)


class RunsTogether(OneNodeBackend):
    """Runs a batch's calls in a few sessions. A call that raises is left to `run`.

    A call joins others only once one with its dtypes has run alone, and while none like it has
    raised. So a missing kernel, or a mode that is refused, spoils few sessions.
    """

    joins_graphs = True

    def __init__(self, weights: str) -> None:
        super().__init__(weights)
        self._proven: set[Hashable] = set()
        self._doubtful: set[Hashable] = set()
        self._written: dict[tuple[CaseGraph, frozenset[str]], onnx.ModelProto] = {}

    def joins_calls(self) -> bool:
        raise NotImplementedError

    def model_of(self, graph: CaseGraph, setup: frozenset[str]) -> onnx.ModelProto:
        return self._written.pop((graph, setup), None) or super().model_of(graph, setup)

    def run_ahead(self, calls: Sequence[Case], /) -> Finished:
        # Writing all the models first is a third faster, as the runtime's code fills the caches.
        self._written = {}
        for call in calls:
            if call.graph:
                with suppress(Unsupported):
                    self._written[call.graph, call.setup] = super().model_of(call.graph, call.setup)
        return self._run_all(self._nodes(calls)) if self.joins_calls() else {}

    def _nodes(self, calls: Sequence[Case]) -> list[_Node]:
        nodes: dict[Hashable, _Node] = {}
        for call in calls:
            if call.graph or call.size > _MOST_ELEMENTS:
                continue
            op, inputs, attrs = call.op, call.inputs, call.attrs
            self.set_up(call.setup)
            with suppress(Exception):
                if (key := self._key(op, inputs, attrs)) not in nodes:
                    nodes[key] = _Node(self._model(op, inputs, attrs, self._constants(op, inputs)))
                nodes[key].calls.append(call)
        return list(nodes.values())

    def _run_all(self, nodes: Sequence[_Node]) -> Finished:
        finished: dict[Case, Sequence[Array] | Unsupported] = {}
        groups: dict[Hashable, list[_Node]] = defaultdict(list)
        for node in nodes:
            if self._may_join(node):
                self.set_up(node.setup)
                groups[node.model.opset_import[0].version, self.threads].append(node)
            else:
                finished |= self._run_alone(node)
        for group in groups.values():
            count = math.ceil(len(group) / _MOST_NODES)
            for part in (group[first::count] for first in range(count)):
                finished |= self._run_together(part) if part[1:] else self._run_alone(part[0])
        return finished

    def _may_join(self, node: _Node) -> bool:
        doubts = (node.kind, node.setup), (node.kind, node.modes)
        return node.kind in self._proven and self._doubtful.isdisjoint(doubts)

    def _run_alone(self, node: _Node) -> Finished:
        self.set_up(node.setup)
        session = None
        try:
            session = self.prepare(node.model)
            outputs = dict(_outputs(session, [node], [""]))
        except Exception as error:
            self._doubtful.add((node.kind, node.modes if session else node.setup))
            reason = None if session else self.refusal(error)  # once loaded, it may turn on values
            return dict.fromkeys(node.calls, Unsupported(reason)) if reason else {}
        self._proven.add(node.kind)
        return outputs

    def _run_together(self, nodes: Sequence[_Node]) -> Finished:
        """Run nodes in one session. After an error, the node that it names runs alone, or all."""
        self.set_up(nodes[0].setup)
        prefixes = [f"{number}_" for number in range(len(nodes))]
        try:
            return dict(_outputs(self.prepare(_joined(nodes, prefixes)), nodes, prefixes))
        except Exception as error:
            named = _NODE_NUMBER.search(str(error))
        if not named:
            return {call: y for node in nodes for call, y in self._run_alone(node).items()}
        rest = list(nodes)
        return {**self._run_alone(rest.pop(int(named[1]))), **self._run_all(rest)}


def _outputs(
    session: Session, nodes: Sequence[_Node], prefixes: Sequence[str]
) -> Iterator[tuple[Case, Sequence[Array]]]:
    """Yield each call with its outputs, unless the session overwrites an input."""
    fed = [
        [(prefix + port.name, port.name) for port in node.model.graph.input]
        for node, prefix in zip(nodes, prefixes, strict=True)
    ]
    counts = [len(node.model.graph.output) for node in nodes]
    for turn in range(max(len(node.calls) for node in nodes)):
        calls = [node.calls[min(turn, len(node.calls) - 1)] for node in nodes]
        pairs = zip(calls, fed, strict=True)
        given = {port: call.inputs[name] for call, own in pairs for port, name in own}
        copies = {name: x.copy() for name, x in given.items()}
        outputs, start = session(copies), 0
        if not all_identical(given, copies):
            return
        for node, call, count in zip(nodes, calls, counts, strict=True):
            if turn < len(node.calls):
                yield call, outputs[start : start + count]
            start += count


def _joined(nodes: Sequence[_Node], prefixes: Sequence[str]) -> onnx.ModelProto:
    """Return one model with all the nodes, each with its prefix before its names."""
    model, own = onnx.ModelProto(), onnx.GraphProto()
    model.CopyFrom(nodes[0].model)
    model.ClearField("graph")
    for each, prefix in zip(nodes, prefixes, strict=True):
        own.CopyFrom(each.model.graph)
        (node,) = own.node
        for named in (node, *own.input, *own.output, *own.initializer):
            named.name = prefix + named.name
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
        model.graph.MergeFrom(own)
    return model
