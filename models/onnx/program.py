"""A graph as steps in the order in which they run, and the loop that runs them."""

from collections import ChainMap
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..model import Machine
from .opsets import NodeCall


@dataclass(frozen=True, eq=False)
class Step:
    node: str
    call: NodeCall
    branches: tuple["Program", ...] = ()  # of an If: then, else

    @property
    def reads(self) -> set[str]:
        return {*self.call.inputs.values()}.union(*(branch.captured for branch in self.branches))


@dataclass(frozen=True, eq=False)
class Program:
    steps: Sequence[Step]
    constants: Mapping[str, Any]
    outputs: tuple[str, ...]

    @cached_property
    def captured(self) -> set[str]:
        """What it reads from the inputs, or from the graph around it."""
        read = set(self.outputs).union(*(step.reads for step in self.steps))
        return read.difference(self.constants, *(step.call.outputs for step in self.steps))

    @cached_property
    def last_reads(self) -> dict[str, Step]:
        last = {name: step for step in self.steps for name in step.reads}
        return {name: step for name, step in last.items() if name not in self.outputs}

    def nested(self) -> Iterator["Program"]:
        """Itself, then every branch within it."""
        yield self
        for step in self.steps:
            for branch in step.branches:
                yield from branch.nested()


class Execution:
    """One run, in which each step is a call of its `onnx.*` op."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def run(self, program: Program, outer: Mapping[str, Any]) -> Generator[str, None, list[Any]]:
        own = dict(program.constants)
        values = ChainMap(own, dict(outer))
        for step in program.steps:
            self.machine.node = step.node
            yield step.node
            inputs = {name: values[source] for name, source in step.call.inputs.items()}
            if step.branches:
                taken = step.branches[0 if self.truth(inputs["cond"]) else 1]
                results = yield from self.run(taken, {n: values[n] for n in taken.captured})
            else:
                results = self.apply(step.call, inputs)
            if len(results) < len(step.call.outputs):
                raise ValueError(f"it lists {len(step.call.outputs)} outputs of {len(results)}")
            own.update(zip(step.call.outputs, results, strict=False))
            for name in step.reads:
                if program.last_reads.get(name) is step:
                    own.pop(name, None)
        return [values[name] for name in program.outputs]

    def truth(self, condition: Any) -> bool:
        return bool(self.machine.read(condition).item())

    def apply(self, call: NodeCall, inputs: Mapping[str, Any]) -> list[Any]:
        return list(self.machine.call(call.op, {**inputs, **call.constants}, call.attrs))
