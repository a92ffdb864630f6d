"""A run of a model in the harness, with a sketch of each tensor along the way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ....models.model import Machine, Model, OpaqueCall, Tensors
from .sketches import Sketch

Oracle: TypeAlias = Callable[[OpaqueCall], Sequence[Any]]  # a backend, for nodes with no reference


@dataclass(frozen=True)
class Observed:
    outputs: Tensors
    sketches: dict[str, Sketch]  # by wire

    @property
    def wires(self) -> Tensors:
        return {name: sketch.values for name, sketch in self.sketches.items()}


class Observer(Machine):
    def __init__(self) -> None:
        self.reached: set[str] = set()
        self.opaque: dict[str, tuple[str, str]] = {}  # by node: its op, and why it has no reference
        self._sketches: dict[str, Sketch] = {}
        self._oracle: Oracle | None = None

    @property
    def gives_up(self) -> bool:
        return False

    def follow(self, model: Model, feeds: Tensors, oracle: Oracle | None) -> Observed | None:
        """Run the model. Return None if this machine gives up."""

        def stop() -> bool:
            self.reached.add(self.node)
            return self.gives_up

        self._oracle = oracle
        outputs = model.evaluate(self, feeds, stop)
        self.reached.discard("")
        return None if outputs is None else Observed(outputs, self._sketches)

    def run_opaque(self, call: OpaqueCall) -> Sequence[Any]:
        self.opaque[call.node] = call.op, call.reason
        return (self._oracle or super().run_opaque)(call)

    def observe(self, name: str, value: object) -> None:
        if sketch := Sketch.of(value):
            self._sketches[name] = sketch
