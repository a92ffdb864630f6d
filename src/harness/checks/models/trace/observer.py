"""A run of a model in the harness, which keeps a sketch of each tensor along the way."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, Self

import numpy as np

from kernelproof.core import Array, Case, Shape, Tensors, dtype_of
from kernelproof.models.model import Model, OpaqueCall
from kernelproof.reference.machine import Machine, Tensor

from .opinions import SecondOpinions

BUCKETS = 1021  # a prime, so that a tensor's channels spread over all of them


@dataclass(frozen=True, eq=False)
class Sketch:
    """A small tensor as it is, or a large one folded up with random signs.

    Folding is linear, and keeps the relative distance of two tensors to about 1/√(2·BUCKETS), or
    2%, however few elements differ (Charikar, Chen and Farach-Colton's count sketch).
    """

    shape: Shape
    dtype: np.dtype[Any]
    values: Array

    @classmethod
    def of(cls, value: object, buckets: int = BUCKETS) -> Self | None:
        """Return the sketch of a tensor; None for what holds no real numbers."""
        if isinstance(value, np.ndarray) and (dtype_of(value).is_real or value.dtype == bool):
            values = value if value.size <= buckets else _folded(value, buckets)
            return cls(value.shape, value.dtype, values)
        return None


@np.errstate(all="ignore")
def _folded(array: Array, buckets: int) -> Array:
    rows = np.empty((-(-array.size // buckets), buckets))
    rows[-1] = 0
    rows.reshape(-1)[: array.size].reshape(array.shape)[...] = array
    vast = dtype_of(array).largest / 2 if dtype_of(array).is_float else np.inf
    if not -vast < array.min() <= array.max() < vast:  # a mask's value would drown all others
        rows = np.where(np.abs(rows) < vast, rows, 0)
    sums = (_signs(len(rows)) / len(rows)) @ rows  # so that no sum overflows
    return np.asarray(sums, np.float64 if array.dtype == np.float64 else np.float32)


@cache
def _signs(count: int) -> Array:
    return np.random.default_rng(count).choice(np.array([-1, 1], np.int8), count)


@dataclass(frozen=True)
class Observed:
    outputs: Tensors
    sketches: dict[str, Sketch]  # by wire

    @property
    def wires(self) -> Tensors:
        return {name: sketch.values for name, sketch in self.sketches.items()}


class Observer(Machine):
    """Runs a model on `machine`, or on a subclass's own `compute`."""

    buckets = BUCKETS

    def __init__(self, machine: Machine | None = None) -> None:
        self._machine = machine
        self.reached: set[str] = set()
        self._repeated: set[str] = set()
        self.opaque: dict[str, tuple[str, str]] = {}  # by node: its op, and why it has no reference
        self._taken: dict[str, list[tuple[int, str, Array]]] = {}  # by node: place, wire, values
        self._sketches: dict[str, Sketch] = {}
        self._opinions: SecondOpinions | None = None

    @property
    def gives_up(self) -> bool:
        return False

    @property
    def path(self) -> tuple[set[str], set[str]]:
        """The nodes that ran, and those that ran more than once."""
        return self.reached, self._repeated

    def follow(
        self, model: Model, feeds: Tensors, opinions: SecondOpinions | None
    ) -> Observed | None:
        """Run the model. Return None if this machine gives up."""

        def stop() -> bool:
            (self._repeated if self.node in self.reached else self.reached).add(self.node)
            return self.gives_up

        self._opinions = opinions
        outputs = model.evaluate(self, feeds, stop)
        self.reached.discard("")
        return None if outputs is None else Observed(outputs, self._sketches)

    def go_on_from(self, taken: Tensors, model: Model) -> None:
        """Use these tensors, which a backend gave, in place of those that the run computes."""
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

    def compute(self, case: Case) -> Sequence[Tensor]:
        assert self._machine
        return self._machine.run(case)

    def note_taken(self, wire: str, case: Case, index: int, given: Array, own: Array) -> None:
        """Take note that a backend's tensor replaces the one that was computed."""

    def run_opaque(self, call: OpaqueCall) -> Sequence[Any]:
        self.opaque[call.node] = call.op, call.reason
        return self.by_opinion(call, self._opinions) if self._opinions else super().run_opaque(call)

    def by_opinion(self, call: OpaqueCall, opinions: SecondOpinions) -> Sequence[Any]:
        return opinions.outputs(call)

    def observe(self, name: str, value: object) -> None:
        if sketch := Sketch.of(value, self.buckets):
            self._sketches[name] = sketch
