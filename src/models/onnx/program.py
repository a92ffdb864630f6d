"""A graph as steps in the order in which they run."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from ...core import Array, dtype_of
from ...core.graph import Graph
from ...core.results import SourceLine
from ...reference.op import Kind
from ...reference.registry import is_kind, kind_of
from ..model import Wire
from .alone import Alone
from .opsets import NodeCall

_MOST_TRIPS = 1000  # a larger number may be a count that no run should reach


@dataclass(frozen=True, eq=False)
class Step:
    node: str
    call: NodeCall
    branches: tuple["Program", ...] = ()  # an If's then and else, or a loop's body
    alone: Alone | None = None  # for a backend to run, should no reference take the call
    opaque: str = ""  # why none does, if that is known from the node alone
    is_newer: bool = False  # than the reference's version of its op, so it may take more forms

    @cached_property
    def reads(self) -> set[str]:
        return self.call.reads.union(*(branch.captured for branch in self.branches))

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.call.outputs


@dataclass(frozen=True, eq=False)
class Program(Graph[Step]):
    parameters: tuple[str, ...] = ()  # of a loop's body
    empties: Mapping[str, Array] = field(default_factory=dict)  # its outputs, stacked no times
    sources: Mapping[str, SourceLine] = field(default_factory=dict)  # by node, on every branch

    @cached_property
    def captured(self) -> set[str]:
        return super().captured.difference(self.parameters)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, step in enumerate(self.nodes) for name in step.outputs}

    def leading_to(self, name: str, known: Container[str]) -> "Program":
        """Return the steps that give a tensor from those `known`, with all that they make."""
        places, waiting = set[int](), [name]
        while waiting:
            place = None if (tensor := waiting.pop()) in known else self._places.get(tensor)
            if place is not None and place not in places:
                places.add(place)
                waiting += self.nodes[place].reads
        steps = [self.nodes[place] for place in sorted(places)]
        made = tuple(filter(None, (output for step in steps for output in step.outputs)))
        return Program(steps, {}, (name, *made))

    def nested(self) -> Iterator["Program"]:
        """Yield this program, and then every branch within it."""
        yield self
        for step in self.nodes:
            for branch in step.branches:
                yield from branch.nested()

    def steering(self, deciding: Sequence[str] = ()) -> tuple[set[str], list[float]]:
        """Return the tensors whose values reach a condition or a count, and their scalars."""
        needed = set(deciding)
        scalars: list[float] = []
        for step in reversed(self.nodes):
            ports = {"If": "0", "Loop": "01"}.get(step.call.op, "") if step.branches else ""
            needed.update(step.call.inputs[port] for port in ports if port in step.call.inputs)
            for branch in step.branches:
                ends_it = branch.outputs[:1] if step.call.op == "Loop" else ()
                names, numbers = branch.steering(ends_it)
                needed |= step.reads if names.intersection(branch.parameters[2:]) else names
                scalars += numbers
            if not needed.isdisjoint(step.outputs):
                needed |= set() if is_kind(step.call.op, Kind.MEASURES) else step.reads
        held = (self.constants[name] for name in sorted(needed.intersection(self.constants)))
        scalars += [x.item() for x in held if x.size == 1 and dtype_of(x).is_real]
        return needed, [number for number in scalars if abs(number) <= _MOST_TRIPS]

    def wiring(self) -> list[Wire]:
        """Return the tensors that the file has, and none that lies between one node's steps."""
        wires = []
        for node, group in groupby(self.nodes, lambda step: step.node):
            *inner, last = steps = list(group)
            made = (step.call.outputs for step in inner)
            sources = tuple(sorted(set().union(*(step.reads for step in steps)).difference(*made)))
            op = steps[-2].call.op if inner else last.call.op  # the last only reshapes or casts
            # ONNX Runtime has more quantised ops than the registry.
            kind = kind_of(op) or (Kind.REQUANTIZES if ".QLinear" in op else Kind.OTHER)
            wires += [
                Wire(name, node, op, sources, kind) for name in filter(None, last.call.outputs)
            ]
        return wires
