"""Running a program on a machine, with its control flow and its variables."""

import pickle
from collections.abc import Generator, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from ...core import Array, Tensors
from ...core.errors import InvalidCall
from ...core.text import one_line
from ...reference.machine import Machine, Values
from ...reference.tflite.layouts import PREFIX, layouts
from ..model import OpaqueCall
from ..source import CONSTANT, FOLDED, IN_MODEL, ModelSource
from .calls import operands_of, registered_call
from .editing import alone
from .from_case import FED, IN_HALF
from .program import Operator, Program
from .schema import FORMAT

Results = Generator[str, None, Sequence[Any]]

_FOLDED_OPS = ("tflite.DEQUANTIZE", "tflite.DENSIFY")  # that a delegate computes as it loads


class Execution:
    """One run, from the model's first state."""

    def __init__(self, machine: Machine, program: Program) -> None:
        self._machine, self._program = machine, program
        self._variables: dict[Any, Array] = {}
        self._invocation = 1
        self._initialized: set[int] = set()
        # The constants, and the weights that are unpacked from them.
        self._held = {name for graph in program.subgraphs for name in graph.constants}
        self._from_half: set[str] = set()

    def run(self, feeds: Tensors) -> Generator[str, None, dict[str, Array]]:
        program, outputs = self._program, dict[str, Array]()
        invocations = range(1, program.runnable.invocations + 1)
        for self._invocation, entry in product(invocations, program.entries):
            graph, names = program.subgraphs[entry.subgraph], program.names[entry.subgraph]
            given = {names[port.index]: feeds[port.name] for port in entry.inputs}
            results = yield from self._call(entry.subgraph, [given[name] for name in graph.inputs])
            made = dict(zip(graph.outputs, results, strict=True))
            outputs |= {port.name: made[names[port.index]] for port in entry.outputs}
        return outputs

    def _call(self, subgraph: int, arguments: Sequence[Any]) -> Results:
        graph = self._program.subgraphs[subgraph]
        values = {**graph.constants, **dict(zip(graph.inputs, arguments, strict=True))}
        yield from self._machine.walk(graph.schedule, values, self._step)
        return [values[name] for name in graph.outputs]

    def _step(self, node: Operator, values: Values) -> Iterator[str]:
        yield self._program.name_in(self._invocation, node)
        given = [values[name] for name in node.inputs if name]
        if (results := (yield from self._control(node, given))) is None:
            results = list(map(self._machine.read, self._compute(node, values)))
        for name, result in zip(node.outputs, results, strict=True):
            values[name] = result
            self._machine.observe(name, result)

    def _control(
        self, node: Operator, given: list[Any]
    ) -> Generator[str, None, Sequence[Any] | None]:
        """Return the results of a node that calls a subgraph or uses a variable; else None."""
        options = node.options
        match "" if node.is_custom else node.op.removeprefix(PREFIX):
            case "IF":
                branch = "then_subgraph_index" if given[0].item() else "else_subgraph_index"
                return (yield from self._call(options[branch], given[1:]))
            case "WHILE":
                while (yield from self._call(options["cond_subgraph_index"], given))[0].item():
                    given = list((yield from self._call(options["body_subgraph_index"], given)))
                return given
            case "STABLEHLO_COMPOSITE":
                return (yield from self._call(options["decomposition_subgraph_index"], given))
            case "CALL_ONCE":
                if (subgraph := options["init_subgraph_index"]) not in self._initialized:
                    self._initialized.add(subgraph)
                    yield from self._call(subgraph, [])
                return []
            case "VAR_HANDLE":
                return [(options["container"] or b"", options["shared_name"] or b"")]
            case "READ_VARIABLE":
                if given[0] not in self._variables:
                    raise ValueError("it reads a variable that has no value")
                return [self._variables[given[0]]]
            case "ASSIGN_VARIABLE":
                self._variables[given[0]] = given[1]
                return []
        return None

    def _compute(self, node: Operator, values: Values) -> Sequence[Any]:
        tensors = self._program.tensors
        if node.op in _FOLDED_OPS and node.reads <= self._held:
            self._held.update(node.outputs)
            is_half = [tensors[x].dtype for x in (*node.inputs, *node.outputs)] == [
                "float16",
                "float32",
            ]
            self._from_half.update(node.outputs if is_half else ())
        try:
            inputs, attrs = registered_call(node, tensors, values)
            return self._machine.call(node.op, inputs, attrs, frozenset(self._setup(node, inputs)))
        except InvalidCall as error:
            if not error.may_be_valid:
                raise
            return self._machine.run_opaque(self._alone(node, values, one_line(error, 160)))

    def _setup(self, node: Operator, inputs: Mapping[str, Array]) -> Iterator[str]:
        yield IN_MODEL
        yield from [FOLDED] * (node.reads <= self._held)
        for port, name in operands_of(node).items():
            if name in self._held:
                yield from [CONSTANT + port] * (port in inputs)
                yield from [IN_HALF + port] * (name in self._from_half)
            elif port in layouts()[node.op].parameters:
                yield FED + port

    def _alone(self, node: Operator, values: Values, reason: str) -> OpaqueCall:
        constants = self._program.subgraphs[node.place[0]].constants
        fed = {name: values[name] for name in sorted(node.reads) if name not in constants}
        if any(isinstance(x, tuple) for x in fed.values()):
            raise ValueError(f"{node.op} takes a variable, and has no reference")
        runnable = alone(self._program, node, {name: x.shape for name, x in fed.items()})
        source = ModelSource(FORMAT, "alone", pickle.dumps(runnable), node.outputs)
        return OpaqueCall(self._machine.node, node.op, reason, source, fed)
