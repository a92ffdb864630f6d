"""A model with its inputs, and what the reference makes of them. Backends share one."""

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence, Set as AbstractSet
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kernelproof.core import Array, Case, Tensors, distance, dtype_of
from kernelproof.core.errors import UsageError
from kernelproof.core.numerics import NumericModel
from kernelproof.core.text import one_line
from kernelproof.models.inputs import InputPlan, describe_shapes
from kernelproof.models.model import Model, OpaqueCall
from kernelproof.models.sizes import Recipe
from kernelproof.reference.machine import NeedsBackend, Tensor, reference_outputs
from kernelproof.reference.noise import (
    BOUND_GAIN,
    BoundNoise,
    HalfStorageNoise,
    RoundingNoise,
    away_from_ties,
    quantizable,
)
from kernelproof.reference.op import Kind
from kernelproof.reference.oracle.envelope import Envelope
from kernelproof.reference.oracle.yardstick import Floors, floors_of
from kernelproof.reference.registry import is_kind

from .observer import Observed, Observer
from .opinions import OpaqueFailed, SecondOpinions

# What a graph that makes no sense raises, in a lowering or in the reference.
NONSENSE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
MAX_TENSOR_ELEMENTS = 2**26
RUNS = 3
MULTIPLE = 4
_BASIS = "an empirical tolerance"
DESCRIPTION = (
    f"empirical: {MULTIPLE} times the spread of {RUNS} reference runs, "
    f"perturbed at {BOUND_GAIN} times the backend's precision"
)


@dataclass(frozen=True)
class Trace(Observed):
    """The reference's run."""

    nodes_by_op: dict[str, list[str]]  # on any branch
    run: "Reference"  # with what it counted

    def op_of(self, node: str | None) -> str | None:
        return next((op for op, nodes in self.nodes_by_op.items() if node in nodes), None)


class Reference(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.needs: dict[str, dict[str, None]] = {}
        # By wire: the share of a backend's quantised values that differ, away from any tie.
        self.stray_levels: dict[str, float] = {}
        self.dequantizes = False  # some product has one quantised factor and one float
        self.calls = self.largest_bytes = self.total_bytes = 0
        self.live_bytes = self.peak_bytes = 0  # of the weights and tensors that are live together

    def hold(self, array: Array) -> Array:
        self._count(array.nbytes)
        self.total_bytes += array.nbytes
        self.largest_bytes = max(self.largest_bytes, array.nbytes)
        weakref.finalize(array, self._count, -array.nbytes)
        return array

    def _count(self, size: int) -> None:
        self.live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)

    def run(self, case: Case) -> Sequence[Tensor]:
        return [self.hold(self.read(x)) for x in super().run(case)]

    def compute(self, case: Case) -> Sequence[Tensor]:
        outputs = reference_outputs(case, MAX_TENSOR_ELEMENTS)
        self.needs.setdefault(case.op, {})[self.node] = None
        self.calls += 1
        self.dequantizes |= bool(quantizable(case))
        return outputs

    def by_opinion(self, call: OpaqueCall, opinions: SecondOpinions) -> Sequence[Any]:
        return opinions.review(call).outputs  # which tells if the backend refuses these inputs

    def note_taken(self, wire: str, case: Case, index: int, given: Array, own: Array) -> None:
        if not dtype_of(own).holds_levels:
            return
        # A dynamic zero point that flips at a tie shifts every quantised value.
        is_dynamic = own.size and is_kind(case.op, Kind.CALIBRATES)
        shift = np.median(given.astype(int) - own) if is_dynamic else 0
        moved = given.astype(np.float64) - (shift if abs(shift) == 1 else 0)
        stray = away_from_ties(case, index, moved, distance(moved, own) > 0)
        self.stray_levels[wire] = stray.sum() / max(own.size, 1)


class _Unobserved(Observer):
    def compute(self, case: Case) -> Sequence[Tensor]:
        return reference_outputs(case, MAX_TENSOR_ELEMENTS)


@dataclass(eq=False)
class ModelCase:
    """A model with its inputs, and the reference's runs of it."""

    subject: str
    model: Model
    feeds: Tensors
    seed: int = 0
    # One that a user ships must run. For a built-in one a missing op is coverage, and a new
    # instance in a worker that is already up counts as cold.
    shipped: bool = True
    strict: bool = True  # a clear error under a profile fails it, as in `check` but not in `run`
    plan: InputPlan | None = None  # makes other inputs; `feeds` came from it, by `recipe`
    recipe: Recipe = field(default_factory=Recipe)
    opinions: SecondOpinions | None = None  # it then holds for that backend alone
    taken: Tensors = field(default_factory=dict)  # a backend's wires, from which a run goes on
    digest: str = ""  # of a user's model, by which `merge` knows it under another path
    samples: Mapping[str, InputPlan] = field(default_factory=dict)  # after the first, by file

    def __post_init__(self) -> None:
        self._perturbed: dict[NumericModel, list[Observed | None]] = {}
        self._jittered: dict[bool, list[tuple[Observed, Observed]]] = {}
        self._forms: dict[frozenset[str], ModelCase | None] = {}

    def for_families(self, families: AbstractSet[str]) -> "ModelCase | None":
        if (key := frozenset(families)) not in self._forms:
            model = self.model.for_families(families)
            if model is self.model:
                return self
            self._forms[key] = replace(self, model=model) if model else None
        return self._forms[key]

    @cached_property
    def trace(self) -> Trace:
        """The reference's run. Raises UsageError if the model cannot run on these inputs."""
        machine = Reference()
        for array in (*self.model.weights(), *self.feeds.values()):
            machine.hold(array)
        try:
            seen = self._follow(machine, self.feeds)
        except (*NONSENSE, MemoryError) as error:
            raise UsageError(
                f"{self.model.label}: the node {machine.node!r} cannot run: "
                f"{one_line(error, 240)}; check the model, and --shape "
                f"(the inputs were {describe_shapes(self.feeds) or 'none'})"
            ) from None
        assert seen
        for node, op in self.model.conditional_ops():
            if node not in machine.reached:
                machine.needs.setdefault(op, {})[node] = None
        needs = {op: list(nodes) for op, nodes in machine.needs.items()}
        return Trace(seen.outputs, seen.sketches, needs, machine)

    def reference(self, feeds: Tensors) -> Tensors | None:
        """Return the outputs for other inputs; None if the model doesn't take them."""
        return seen.outputs if (seen := self.observed(Reference(), feeds)) else None

    def computing(self) -> Callable[[str, dict[str, Any]], Array]:
        """Return `Model.compute` on the reference."""
        (machine := _Unobserved()).opinions = self.opinions
        return partial(self.model.compute, machine)

    def takes(self, feeds: Tensors) -> bool:
        return feeds is self.feeds or self.reference(feeds) is not None

    def envelope(self, numerics: NumericModel) -> Envelope:
        """Return the outputs' tolerance for a backend whose own nodes have not been measured."""
        others = [seen.outputs if seen else None for seen in self._perturbed_runs(numerics)]
        return Envelope.of_runs(self.trace.outputs, others, MULTIPLE, _BASIS)

    def wire_envelope(self, numerics: NumericModel, names: Collection[str]) -> Envelope:
        """Return the tolerance, from noisy reference runs, for the sketches of inner tensors."""
        want = {name: x for name, x in self.trace.wires.items() if name in names}
        others = [seen.wires if seen else None for seen in self._perturbed_runs(numerics)]
        return replace(Envelope.of_runs(want, others, MULTIPLE, _BASIS), verified=want)

    def _perturbed_runs(self, numerics: NumericModel) -> list[Observed | None]:
        if numerics not in self._perturbed:
            machines = (
                HalfStorageNoise(numerics, rng, run)
                if numerics.storage
                else BoundNoise(numerics, rng)
                for run, rng in enumerate(map(self._noise, range(RUNS)))
            )
            self._perturbed[numerics] = [self.observed(Observer(m), self.feeds) for m in machines]
        return self._perturbed[numerics]

    def jittered(self, numerics: NumericModel) -> list[tuple[Observed, Observed]]:
        """Return pairs of reference runs with opposite noise, less any that it made invalid."""
        quantizes = bool(numerics.dynamic_quantization) and self.trace.run.dequantizes

        def run(number: int, sign: int) -> Observed | None:
            machine = RoundingNoise(self._noise(number), sign, quantizes)
            return self.observed(Observer(machine), self.feeds)

        if quantizes not in self._jittered:
            pairs = ((run(number, 1), run(number, -1)) for number in range(RUNS))
            self._jittered[quantizes] = [(up, down) for up, down in pairs if up and down]
        return self._jittered[quantizes]

    def floors(self, numerics: NumericModel, factor: float = 1) -> Floors:
        """Return the least tolerance of each output."""
        pairs = [(up.outputs, down.outputs) for up, down in self.jittered(numerics)]
        return floors_of(self.trace.outputs, pairs, factor)

    def _noise(self, run: int) -> np.random.Generator:
        return np.random.default_rng([abs(self.seed), run])

    def observed(self, machine: Observer, feeds: Tensors) -> Observed | None:
        try:
            return self._follow(machine, feeds)
        except (*NONSENSE, OpaqueFailed, NeedsBackend):
            return None

    def _follow(self, machine: Observer, feeds: Tensors) -> Observed | None:
        machine.go_on_from(self.taken, self.model)
        return machine.follow(self.model, feeds, self.opinions)
