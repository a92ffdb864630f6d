"""A graph as steps in the order in which they run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

from ...core.tensors import Array
from ..model import Wire
from .alone import Alone
from .opsets import NodeCall


@dataclass(frozen=True, eq=False)
class Step:
    node: str
    call: NodeCall
    branches: tuple["Program", ...] = ()  # an If's then and else, or a loop's body
    alone: Alone | None = None  # for a backend to run, should no reference take the call
    opaque: str = ""  # why none does, if that is known from the node alone

    @cached_property
    def reads(self) -> set[str]:
        return {*self.call.inputs.values()}.union(*(branch.captured for branch in self.branches))


@dataclass(frozen=True, eq=False)
class Program:
    steps: Sequence[Step]
    constants: Mapping[str, Any]
    outputs: tuple[str, ...]
    parameters: tuple[str, ...] = ()  # of a loop's body
    empties: Mapping[str, Array] = field(default_factory=dict)  # its outputs, stacked no times

    @cached_property
    def captured(self) -> set[str]:
        """What it reads from the inputs, or from the graph around it."""
        read = set(self.outputs).union(*(step.reads for step in self.steps))
        made = (step.call.outputs for step in self.steps)
        return read.difference(self.constants, self.parameters, *made)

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

    def wiring(self) -> list[Wire]:
        """Return the tensors that the file has, and none that lies between one node's steps."""
        wires = []
        for node, group in groupby(self.steps, lambda step: step.node):
            *inner, last = steps = list(group)
            made = (step.call.outputs for step in inner)
            sources = tuple(sorted(set().union(*(step.reads for step in steps)).difference(*made)))
            op = steps[-2].call.op if inner else last.call.op  # the last only reshapes or casts
            wires += [Wire(name, node, op, sources) for name in filter(None, last.call.outputs)]
        return wires

    def giving(self, outputs: Sequence[str]) -> "Program":
        """Return it with these outputs, and without what none of them depends on."""
        needed, kept = set(outputs), []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.call.outputs):
                needed |= step.reads
                kept.append(step)
        constants = {name: x for name, x in self.constants.items() if name in needed}
        return replace(self, steps=kept[::-1], constants=constants, outputs=tuple(outputs))
