"""Writing a node that stands for a loop, with its body, as ONNX's Loop or Scan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from ...core import Array
from ...core.graph import CaseGraph, Node

_ASSOCIATIVE = ("onnx.Sum", "onnx.Max", "onnx.Min", "onnx.Concat")


def is_loop(node: Node, graph: CaseGraph) -> bool:
    """Say whether a node has the form of a loop. One that lost it in a mutation is written flat."""
    if not node.loop or node.op not in _ASSOCIATIVE or node.attrs.get("axis"):
        return False
    sources = list(node.inputs.values())
    is_alike = len({graph.types[name] for name in sources}) == 1
    return is_alike and len(set(sources[1::2])) <= 1 and all(graph.types[sources[0]][1])


def body_of(loop: Node, graph: CaseGraph) -> list[Node]:
    """Return the nodes under the loop's guard whose results nothing outside the loop needs."""
    body, outside = list[Node](), {*graph.outputs, *list(loop.inputs.values())[::2]}
    nodes = list(graph.nodes)
    for node in reversed(nodes):
        may_move = node.guard == loop.guard and not node.loop
        if may_move and nodes.index(node) < nodes.index(loop) and outside.isdisjoint(node.outputs):
            body.insert(0, node)
        elif node is not loop:
            outside |= node.reads
    return body


@dataclass
class LoopWriter:
    """Writes one loop. The functions are those of the writer of the whole graph."""

    loop: Node
    graph: CaseGraph
    hold: Callable[[str, Array], str]  # adds a constant
    declare: Callable[[onnx.ValueInfoProto, str], None]  # with the type of one of its tensors

    def __post_init__(self) -> None:
        self._initial, *others = self.loop.inputs.values()
        self._results, self._items = others[:1], others[1::2]
        self._shape = self.graph.types[self._initial][1]
        self._op = self.loop.op.removeprefix("onnx.")
        self._grows = self._op == "Concat"

    def _name(self, part: str) -> str:
        return f"{self.loop.outputs[0]}_{part}"

    def _node(
        self, target: onnx.GraphProto, op: str, inputs: Sequence[str], output: str, **attrs: Any
    ) -> str:
        target.node.append(helper.make_node(op, inputs, [output], f"to_{output}", **attrs))
        return output

    def _reshaped(self, target: onnx.GraphProto, x: str, first: Sequence[int], name: str) -> str:
        """Add a Reshape, which is the same in every opset. `first` replaces the first axis."""
        sizes = self.hold(self._name(f"{name}_shape"), np.array([*first, *self._shape[1:]], int))
        return self._node(target, "Reshape", [x, sizes], self._name(name))

    def _stacked_items(self, target: onnx.GraphProto) -> str:
        rows = [
            self._reshaped(target, x, (1, *self._shape[:1]), f"row{place}")
            for place, x in enumerate(self._items or [self._initial])
        ]
        stack = self._node(target, "Concat", rows, self._name("items"), axis=0)
        if self._items:
            return stack
        zero = self.hold(self._name("zero"), np.zeros(1, int))
        return self._node(target, "Slice", [stack, zero, zero], self._name("no_items"))

    def _gathered(self, body: onnx.GraphProto, operands: Sequence[str], output: str) -> str:
        return self._node(body, self._op, operands, output, **{"axis": 0} if self._grows else {})

    def _port(self, port: onnx.ValueInfoProto, *, any_length: bool = False) -> None:
        self.declare(port, self._initial)
        if any_length:
            port.type.tensor_type.shape.dim[0].Clear()

    def write(self, target: onnx.GraphProto, body: onnx.GraphProto) -> None:
        """Add the loop to `target`. `body` has the nodes of `body_of`."""
        body.name = self._name("body")
        if self.loop.loop == "scan" and (self._items or not self._grows):
            self._write_scan(target, body)
        else:
            self._write_loop(target, body)

    def _write_loop(self, target: onnx.GraphProto, body: onnx.GraphProto) -> None:
        trip, going, state = map(self._name, ("trip", "going", "state"))
        trips, goes_on = self.loop.guard, self._name("goes_on")
        for name, code in ((trip, TensorProto.INT64), (going, TensorProto.BOOL)):
            body.input.append(helper.make_tensor_value_info(name, code, []))
        self._port(body.input.add(name=state), any_length=self._grows)
        if self.loop.loop == "while":
            zero, one = (self.hold(self._name(f"trip{n}"), np.array(n)) for n in (0, 1))
            done = self._node(body, "Add", [trip, one], self._name("done"))
            self._node(body, "Less", [done, trips], goes_on)
            limits = ["", self._node(target, "Less", [zero, trips], self._name("starts"))]
        else:
            self._node(body, "Identity", [going], goes_on)
            limits = [trips, self.hold(self._name("true"), np.array(True))]
        item = state  # with no trips any body will do, but one that changes the state shows more
        if self._items:
            item = self._node(
                body, "Gather", [self._stacked_items(target), trip], self._name("item")
            )
        body.output.append(helper.make_tensor_value_info(goes_on, TensorProto.BOOL, []))
        after = self._gathered(body, [state, *self._results, item], self._name("next"))
        self._port(body.output.add(name=after), any_length=self._grows)
        self._node(target, "Loop", [*limits, self._initial], self.loop.outputs[0], body=body)

    def _write_scan(self, target: onnx.GraphProto, body: onnx.GraphProto) -> None:
        """A state can't grow in a Scan, so there a Concat gets the rows that it gives."""
        items, output = self._stacked_items(target), self.loop.outputs[0]
        state, item = [] if self._grows else [self._name("state")], self._name("item")
        for name in (*state, item):
            self._port(body.input.add(name=name))
        after = self._gathered(body, [*state, *self._results, item], self._name("next"))
        self._port(body.output.add(name=after), any_length=self._grows)
        scan = {"body": body, "num_scan_inputs": 1}
        if not self._grows:
            self._node(target, "Scan", [self._initial, items], output, **scan)
            return
        backwards = [len(self._items) % 2]  # on the way in and out, which leaves the order
        scan |= {"scan_input_directions": backwards, "scan_output_directions": backwards}
        rows = self._node(target, "Scan", [items], self._name("rows"), **scan)
        self._gathered(target, [self._initial, self._reshaped(target, rows, [-1], "flat")], output)
