"""Running a GraphDef, or a function of its library, with TensorFlow's control flow."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...core import Array
from ...core.errors import UsageError
from ...reference.machine import Values
from . import lower_lists, lower_math, lower_shapes, lower_windows  # noqa: F401
from .lowering import LOWERINGS
from .nodes import Edge, Node
from .ops import Ops
from .schedule import Frame, needed_nodes, schedule

_WHILE = ("While", "StatelessWhile")
_IF = ("If", "StatelessIf")
CALLS = {
    **dict.fromkeys(_WHILE, ("cond", "body")),
    **dict.fromkeys(_IF, ("then_branch", "else_branch")),
}
_PASSES = ("Enter", "Exit", "NextIteration", "LoopCond")
CONTROL = {*CALLS, *_PASSES, "Switch", "Merge"}
SOURCES = ("Const", "Placeholder", "PlaceholderWithDefault")

# A node's outputs. None stands for a dead one: that of a branch that wasn't taken.
_Outputs: TypeAlias = Sequence[Any] | None
_Running: TypeAlias = Generator[str, None, list[Any]]


class Program:
    def __init__(self, nodes: Mapping[str, Node], results: Sequence[Edge]) -> None:
        for edge in results:
            if edge.node not in nodes:
                raise UsageError(f"its output {edge.node!r} is not among its nodes")
        self.results = results
        self.nodes = needed_nodes(nodes, [edge.node for edge in results])
        unknown = {
            node.op: node.name
            for node in self.nodes.values()
            if node.op not in LOWERINGS and node.op not in (*CONTROL, *SOURCES)
        }
        if unknown:
            listed = ", ".join(f"{op} (node {name!r})" for op, name in list(unknown.items())[:8])
            raise UsageError(
                f"unknown op {listed}; kernelproof has no reference for it, so export the model "
                "without it"
            )
        self.frame = schedule(self.nodes, {edge.node for edge in results})
        self.parameters: Sequence[str] = ()  # of a function


class Execution:
    """One run of a model."""

    def __init__(
        self, ops: Ops, weights: Mapping[str, Array], functions: Mapping[str, Program]
    ) -> None:
        self._ops = ops
        self._weights = weights
        self._functions = functions
        self._top: Frame | None = None

    def run(self, program: Program, feeds: Mapping[str, Any]) -> _Running:
        values: dict[str, _Outputs] = {name: [value] for name, value in feeds.items()}
        self._top = self._top or program.frame
        yield from self._pass(program.frame, values, first=True)
        results = [_take(values, edge) for edge in program.results]
        for edge, result in zip(program.results, results, strict=True):
            if result is None:
                raise UsageError(f"the output {edge.node!r} is on a branch that wasn't taken")
        return results

    def _pass(self, frame: Frame, values: Values, *, first: bool) -> Iterator[str]:
        def step(item: Node | Frame, values: Values) -> Iterator[str]:
            if isinstance(item, Frame):
                yield from self._loop(item, values)
            elif item.op == "Enter" and not first and not item.get("is_constant"):
                values[item.name] = None
            elif not (item.op.startswith("Placeholder") and item.name in values):
                values[item.name] = outputs = yield from self._node(item, values)
                if frame is self._top and outputs and item.op in LOWERINGS:
                    self._ops.machine.observe(item.name, outputs[0])

        return self._ops.machine.walk(frame.schedule, values, step)

    def _loop(self, frame: Frame, values: Values) -> Iterator[str]:
        carried, conditions = frame.nodes("NextIteration"), frame.nodes("LoopCond")
        going, first = True, True
        while going:
            yield from self._pass(frame, values, first=first)
            tests = [values.get(node.name) for node in conditions]
            going = any(values[node.name] for node in carried) and all(
                test and self._ops.scalar(test[0]) for test in tests
            )
            first = False
        for node in carried:
            values.pop(node.name, None)

    def _node(self, node: Node, values: Mapping[str, _Outputs]) -> Generator[str, None, _Outputs]:
        inputs = [_take(values, edge) for edge in node.inputs]
        if node.op == "Merge":
            # After the first iteration the value from Enter is dead.
            live = [index for index, value in enumerate(inputs) if value is not None]
            return [inputs[live[0]], np.array(live[0], np.int32)] if live else None
        if any(value is None for value in (*inputs, *map(values.get, node.after))):
            return None
        if node.op == "Const":
            return [self._weights[node.name]]
        if node.op in (*_PASSES, "PlaceholderWithDefault"):
            return inputs
        yield node.name
        if node.op == "Switch":
            return [None, inputs[0]] if self._ops.scalar(inputs[1]) else [inputs[0], None]
        if node.op in _IF:
            branch = "then_branch" if self._ops.scalar(inputs[0]) else "else_branch"
            return (yield from self._call(node[branch], inputs[1:]))
        if node.op in _WHILE:
            while self._ops.scalar((yield from self._call(node["cond"], inputs))[0]):
                inputs = yield from self._call(node["body"], inputs)
            return inputs
        outputs = LOWERINGS[node.op].lower(self._ops, node, *inputs)
        return outputs if isinstance(outputs, list) else [outputs]

    def _call(self, name: str, arguments: Sequence[Any]) -> _Running:
        function = self._functions[name]
        return self.run(function, dict(zip(function.parameters, arguments, strict=True)))


def _take(values: Mapping[str, _Outputs], edge: Edge) -> Any:
    if (outputs := values.get(edge.node)) is None:
        return None
    if not 0 <= edge.output < len(outputs):
        raise UsageError(f"the node {edge.node!r} has no output {edge.output}")
    return outputs[edge.output]
