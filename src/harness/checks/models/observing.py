"""A run of a model in the harness, with a sketch of each tensor along the way."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from ....core.case import Case
from ....core.tensors import Array
from ....models.model import Machine, Model, OpaqueCall, Tensor, Tensors
from .opaque import SecondOpinions
from .sketches import BUCKETS, Sketch


@dataclass(frozen=True)
class Observed:
    outputs: Tensors
    sketches: dict[str, Sketch]  # by wire

    @property
    def wires(self) -> Tensors:
        return {name: sketch.values for name, sketch in self.sketches.items()}


class Observer(Machine):
    buckets = BUCKETS

    def __init__(self) -> None:
        self.reached: set[str] = set()
        self.opaque: dict[str, tuple[str, str]] = {}  # by node: its op, and why it has no reference
        self._taken: dict[str, list[tuple[int, str, Array]]] = {}  # by node: place, wire, values
        self._sketches: dict[str, Sketch] = {}
        self._opinions: SecondOpinions | None = None

    @property
    def gives_up(self) -> bool:
        return False

    def follow(
        self, model: Model, feeds: Tensors, opinions: SecondOpinions | None
    ) -> Observed | None:
        """Run the model. Return None if this machine gives up."""

        def stop() -> bool:
            self.reached.add(self.node)
            return self.gives_up

        self._opinions = opinions
        outputs = model.evaluate(self, feeds, stop)
        self.reached.discard("")
        return None if outputs is None else Observed(outputs, self._sketches)

    def go_on_from(self, taken: Tensors, model: Model) -> None:
        """Put these values in place of what it computes for their wires."""
        for node, wires in groupby(model.wiring() if taken else (), lambda wire: wire.node):
            named = enumerate(wire.name for wire in wires)
            self._taken[node] = [(at, name, taken[name]) for at, name in named if name in taken]

    def run(self, case: Case) -> Sequence[Tensor]:
        outputs = list(self.compute(case))
        for index, wire, given in self._taken.get(self.node, ()):
            own = self.read(outputs[index])
            if (own.shape, own.dtype) == (given.shape, given.dtype):  # a node may make more calls
                self.note_taken(wire, case, index, given, own)
                outputs[index] = given
        return outputs

    @abstractmethod
    def compute(self, case: Case) -> Sequence[Tensor]: ...

    def note_taken(self, wire: str, case: Case, index: int, given: Array, own: Array) -> None:
        """Hear that a backend's values take the place of its own."""

    def run_opaque(self, call: OpaqueCall) -> Sequence[Any]:
        self.opaque[call.node] = call.op, call.reason
        return self.by_opinion(call, self._opinions) if self._opinions else super().run_opaque(call)

    def by_opinion(self, call: OpaqueCall, opinions: SecondOpinions) -> Sequence[Any]:
        return opinions.outputs(call)

    def observe(self, name: str, value: object) -> None:
        if sketch := Sketch.of(value, self.buckets):
            self._sketches[name] = sketch
