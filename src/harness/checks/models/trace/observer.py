"""A run of a model in the harness, which keeps a sketch of each tensor along the way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, Self

import numpy as np

from kernelproof.core import Array, Case, Shape, Tensors, dtype_of
from kernelproof.core.errors import InvalidCall
from kernelproof.core.mapping import evict
from kernelproof.core.progress import Countdown
from kernelproof.models.model import Model, OpaqueCall
from kernelproof.reference.machine import Machine, Tensor
from kernelproof.reference.oracle.sampled import Sampled, sampled
from kernelproof.reference.registry import get_op
from kernelproof.reference.tiling import Place, Tiling, pieces, tiling_of

from .opinions import SecondOpinions

BUCKETS = 1021  # a prime, so that a tensor's channels spread over all of them
_AT_ONCE = 2**18  # elements
_MOST_PIECED = 2**30  # elements of an output that is put together from pieces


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
    count, flat = -(-array.size // buckets), array.reshape(-1)
    vast = dtype_of(array).largest / 2 if dtype_of(array).is_float else np.inf
    sums, step = np.zeros(buckets), max(_AT_ONCE // buckets, 1)
    for first in range(0, count, step):
        part = flat[first * buckets : (first + step) * buckets]
        rows = np.zeros((-(-len(part) // buckets), buckets))
        rows.reshape(-1)[: len(part)] = part
        if not -vast < rows.min() <= rows.max() < vast:  # a mask's value would drown all others
            rows = np.where(np.abs(rows) < vast, rows, 0)
        sums += (_signs(count)[first : first + step] / count) @ rows  # so that no sum overflows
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
    purpose = "a run of the reference"  # for reports of its progress

    def __init__(self, machine: Machine | None = None) -> None:
        self._machine = machine
        self.reached: set[str] = set()
        self._repeated: set[str] = set()
        self.opaque: dict[str, tuple[str, str]] = {}  # by node: its op, and why it has no reference
        self._taken: dict[str, list[tuple[int, str, Array]]] = {}  # by node: place, wire, values
        self._sketches: dict[str, Sketch] = {}
        self.opinions: SecondOpinions | None = None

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
            countdown.reached(len(self.reached) - 1)
            return self.gives_up

        self.opinions = opinions
        countdown = Countdown(self.purpose, "nodes", len(set(model.node_names())))
        outputs = model.evaluate(self, feeds, stop)
        self.reached.discard("")
        if outputs is None:
            return None
        outputs = sampled(outputs, model.source.sampled)
        for name in (name for name, x in outputs.items() if isinstance(x, Sampled)):
            self.observe(name, outputs[name])  # which is all that a backend's run gives of it
        return Observed(outputs, self._sketches)

    def go_on_from(self, taken: Tensors, model: Model) -> None:
        """Use these tensors, which a backend gave, in place of those that the run computes."""
        for node, wires in groupby(model.wiring() if taken else (), lambda wire: wire.node):
            named = enumerate(wire.name for wire in wires)
            self._taken[node] = [(at, name, taken[name]) for at, name in named if name in taken]

    def run(self, case: Case) -> Sequence[Tensor]:
        tiling = tiling_of(case, get_op(case.op).tiling)
        outputs = [self.in_pieces(case, tiling)] if tiling else list(self.compute(case))
        for index, wire, given in self._taken.get(self.node, ()):
            own = self.read(outputs[index])
            if (own.shape, own.dtype) == (given.shape, given.dtype):  # a node may make more calls
                self.note_taken(wire, case, index, given, own)
                outputs[index] = given
        return outputs

    def compute(self, case: Case) -> Sequence[Tensor]:
        assert self._machine
        return self._machine.run(case)

    def in_pieces(self, case: Case, tiling: Tiling) -> Array:
        """Return the only output of a large call, computed a piece at a time."""
        if math.prod(tiling.shape) > _MOST_PIECED:
            raise InvalidCall(
                f"inputs: gives an output past the limit of {_MOST_PIECED:,} elements"
            )
        whole = None
        for place, piece in pieces(case, tiling):
            part = self.compute_piece(piece, place)
            whole = np.empty(tiling.shape, part.dtype) if whole is None else whole
            whole[place] = part
            for x in piece.inputs.values():
                evict(x)
        assert whole is not None
        return whole

    def compute_piece(self, piece: Case, place: Place) -> Array:
        return self.read(self.compute(piece)[0])

    def note_taken(self, wire: str, case: Case, index: int, given: Array, own: Array) -> None:
        """Take note that a backend's tensor replaces the one that was computed."""

    def run_opaque(self, call: OpaqueCall) -> Sequence[Any]:
        self.opaque[call.node] = call.op, call.reason
        return self.by_opinion(call, self.opinions) if self.opinions else super().run_opaque(call)

    def by_opinion(self, call: OpaqueCall, opinions: SecondOpinions) -> Sequence[Any]:
        return opinions.outputs(call)

    def observe(self, name: str, value: object) -> None:
        if sketch := Sketch.of(value, self.buckets):
            self._sketches[name] = sketch
