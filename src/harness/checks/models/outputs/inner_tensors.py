"""Looking inside a whole run, by making some of its tensors outputs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

from kernelproof.core import NARROW, Tensors, all_identical, describe_dtype
from kernelproof.core.errors import UsageError
from kernelproof.core.mismatch import Mismatch
from kernelproof.core.numerics import NumericModel
from kernelproof.core.results import Finding
from kernelproof.reference.machine import NeedsBackend
from kernelproof.reference.op import Kind
from kernelproof.reference.oracle.envelope import Comparison, Envelope, Spread
from kernelproof.reference.oracle.yardstick import Floors, Yardstick, floors_of

from ..nodes.report import NodeReport
from ..runs.phases import (
    COLD,
)
from ..runs.runs import ModelRuns
from ..trace.case import ModelCase
from ..trace.observer import Observed, Sketch
from ..trace.opinions import OpaqueFailed
from .causes import before_fragile_nodes, first_wrong

_PASSING = Kind.MOVES | Kind.CASTS | Kind.AVERAGES  # an error in their inputs goes on
_UNMEASURED = 2  # times the floor, in place of a run node by node on the same quantised values
_STEPS = 255
_STRAY_LEVELS = 0.01  # the share of a tensor that may be a step off with no tie to excuse it


@dataclass(frozen=True)
class _Look:
    got: Tensors
    case: ModelCase  # whose reference goes on from this run's quantised tensors


class Prober:
    """Compares a model's inner tensors with the reference's, as its outputs are compared.

    In a quantised model, one integer (a *level*) that flips at a tie can move all that follows as
    far as a fault would. So there every run exposes the levels, and the reference goes on
    from those.
    """

    def __init__(self, runs: ModelRuns, stepwise: Observed, numerics: NumericModel) -> None:
        self._runs, self._case, self._numerics = runs, runs.case, numerics
        self._wires = {wire.name: wire for wire in self._case.model.wiring()}
        self._walked, self._stepwise = stepwise, stepwise.wires
        traced = self._case.trace.sketches
        seen = (name for name in traced if name in self._stepwise)
        self._sketches = {name: traced[name] for name in seen if _can_give(runs, traced[name])}
        self._levels = [
            name
            for name, wire in self._wires.items()
            if wire.kind & Kind.GIVES_QUANTIZED and name in self._carrying
            if name in self._sketches and describe_dtype(self._sketches[name].dtype).holds_levels
        ]
        self._hidden = {w: name for name in self._case.trace.outputs for w in self._behind(name)}

    @cached_property
    def _first_look(self) -> _Look | None:
        return self._look(list(self._hidden)) if self._hidden or self._levels else None

    def on_its_own_levels(self, got: Tensors) -> Comparison | None:
        """Compare a quantised model's outputs with a reference that uses the backend's integers."""
        look = self._first_look
        if not self._levels or not look or not all_identical(got, look.got):
            return None
        basis = "an empirical tolerance, on its own quantisation levels"
        floors = look.case.floors(self._numerics, _UNMEASURED)
        return Envelope(look.case.trace.outputs, floors, basis).compare(got)

    def past_fragile_nodes(
        self, got: Tensors, walk: Callable[[ModelCase], Observed | None]
    ) -> Comparison | None:
        """Compare in two parts: before the nodes that amplify rounding error, and after them.

        `walk` runs a case node by node.
        """
        cuts = self._cuts([self._walked]) or self._cuts(chain(*self._case.jittered(self._numerics)))
        look = self._look(cuts) if cuts else None
        if not look or not all_identical(got, look.got):
            return None
        for wire in cuts:
            if found := self._mismatch(wire, look):
                return Comparison(found, judged=1)
        case = replace(look.case, taken={**look.case.taken, **{w: look.got[w] for w in cuts}})
        if not _is_traced(case) or not (stepwise := walk(case)):
            return None
        floors = partial(case.floors, self._numerics)
        comparison = Yardstick(case.trace.outputs, stepwise.outputs, floors).compare(got)
        return replace(comparison, wrong="")  # no wire after the cuts can be asked about

    def _cuts(self, runs: Iterable[Observed]) -> list[str]:
        wiring = [wire for wire in self._wires.values() if wire.name not in self._levels]
        return before_fragile_nodes(wiring, self._sketches, [run.sketches for run in runs])

    def hidden_fault(self, *, by_levels: bool) -> tuple[str, Mismatch] | None:
        """Return a wrong inner tensor that the outputs don't show, and how it is wrong.

        `by_levels` also checks a quantised model's integers and outputs, more tightly.
        """
        covers = {wire: f"the output {name}" for wire, name in self._hidden.items()}
        if by_levels and self._levels:
            covers |= dict.fromkeys([*self._levels, *self._case.trace.outputs], "quantisation")
        for wire, cover in covers.items():
            look = self._first_look
            if look and wire in self._sketches and (found := self._mismatch(wire, look)):
                return wire, replace(found, message=f"{cover} hides it, but {found.message}")
        return None

    def is_right(self, wire: str, **changes: object) -> bool:
        look = self._look([wire], **changes)
        return bool(look and not self._mismatch(wire, look))

    def start_of(self, wrong: str) -> str | None:
        """Return the node where a tensor's fault starts; None if inner tensors can't be exposed."""

        def is_wrong(wire: str) -> bool:
            if wire not in self._sketches:
                return False
            if not (look := self._look([wire])):
                refused.add(wire)
            return bool(look and self._mismatch(wire, look))

        refused: set[str] = set()
        if first := self._first_look:  # right integers say nothing of the floats beside them
            wrong = next((wire for wire in self._levels if self._mismatch(wire, first)), wrong)
        if wrong not in self._wires:
            return None
        telling = set(filter(self._holds_reals, self._carrying))
        found = first_wrong(list(self._wires.values()), wrong, telling, is_wrong)
        if refused.intersection(found.sources):
            return None
        if telling.isdisjoint(found.sources) or self._wires.keys().isdisjoint(found.sources):
            # Nothing before it was seen to be right, so the fault may be in every output.
            later = {found.name}
            for wire in self._wires.values():
                later |= {wire.name} if later.intersection(wire.sources) else set()
            apart = [name for name in self._wires if name in telling - later]
            if apart and all(map(is_wrong, {apart[0], apart[-1]})):
                return None
        return found.node

    def start_of_failure(self, failure: Mismatch) -> str | None:
        """Return the first node up to which the model, cut off there, fails in the same way."""

        def fails(wire: str) -> bool:
            if wire not in self._sketches:
                return False
            cut = self._case.model.exposing({wire: self._sketches[wire]}, alone=True)
            ran = self._runs.once(cut)
            return failure.like(ran.failed.mismatch if ran.failed else ran.lost)

        if wrong := next(filter(fails, self._case.trace.outputs), None):
            return first_wrong(list(self._wires.values()), wrong, set(self._sketches), fails).node
        return None

    def _behind(self, output: str) -> Iterator[str]:
        """Yield the tensors whose faults an op before this output may hide."""
        waiting, seen = [(output, False)], set[tuple[str, bool]]()
        while waiting:
            if (place := waiting.pop()) in seen:
                continue
            seen.add(place)
            name, is_hidden = place
            if (wire := self._wires.get(name)) and Kind.SATURATES in wire.kind:
                waiting += [(x, True) for x in wire.sources[::-1] if self._holds_reals(x)]
            elif wire and wire.kind & _PASSING and not is_hidden:
                waiting += [(source, False) for source in wire.sources[::-1]]
            elif is_hidden:
                yield name

    def _holds_reals(self, name: str) -> bool:
        if name not in self._sketches:
            return False
        is_scaled = name in self._wires and self._wires[name].is_scaled
        return is_scaled or describe_dtype(self._sketches[name].dtype).is_float

    @cached_property
    def _carrying(self) -> set[str]:
        """The tensors that depend on the inputs' values, and not just on their shapes."""
        carrying = set(self._case.feeds)
        for wire in self._wires.values():
            if Kind.MEASURES not in wire.kind and not carrying.isdisjoint(wire.sources):
                carrying.add(wire.name)
        return carrying

    def _look(self, wires: Sequence[str], **changes: object) -> _Look | None:
        likes = {name: self._sketches[name] for name in (*wires, *self._levels)}
        got = self._runs.once(self._case.model.exposing(likes), **changes).outputs(COLD)
        if not got or not self._levels:
            return _Look(got, self._case) if got else None
        case = replace(self._case, taken={name: got[name] for name in self._levels})
        return _Look(got, case if _is_traced(case) else self._case)

    def _mismatch(self, wire: str, look: _Look) -> Mismatch | None:
        want, have = look.case.trace.sketches[wire], Sketch.of(look.got[wire])
        if not have or have.dtype != want.dtype:
            return None  # a runtime may hold a tensor in a dtype of its own
        if have.shape != want.shape and self._stepwise[wire].shape == want.values.shape:
            shapes = f"{list(have.shape)}, expected {list(want.shape)}"
            return Mismatch("shape", f"the tensor {wire} has the shape {shapes}")
        if wire in look.case.taken:
            share = look.case.trace.run.stray_levels.get(wire, 0)
            message = f"{share:.1%} of the tensor {wire} is on wrong levels, away from any tie"
            excess = share - _STRAY_LEVELS
            is_stray = excess > 0 and excess > self._moved_by_rounding(wire)
            return Mismatch("value", message) if is_stray else None
        wanted = {wire: want.values}
        stepwise = wanted if look.case.taken else self._stepwise
        found = Yardstick(wanted, stepwise, lambda: self._floors).compare({wire: have.values})
        if not found.mismatch:
            return None
        worst = found.worst
        error = f"relative error {worst.error:.2g}, where {worst.allowed:.2g} is allowed"
        return Mismatch("value", f"the tensor {wire} has the {error}", found.mismatch.symptom)

    def _moved_by_rounding(self, wire: str) -> float:
        """Return the share of a quantised tensor that earlier float rounding can change.

        That is large after a node that blows up rounding. A tensor spans at most 255 steps, so an
        error of r times its size moves at most 255·r of its levels.
        """
        shares = [0.0]
        for source in filter(self._holds_reals, self._wires[wire].sources):
            floor, size = self._floors.get(source), Spread.size_of(self._sketches[source].values)
            shares.append(_STEPS * floor.rms / (size.rms or 1) if floor else 1.0)
        return max(shares)

    @cached_property
    def _floors(self) -> Floors:
        case = self._first_look.case if self._first_look else self._case
        pairs = [(up.wires, down.wires) for up, down in case.jittered(self._numerics)]
        return floors_of(case.trace.wires, pairs, _UNMEASURED if case.taken else 1)


def _can_give(runs: ModelRuns, sketch: Sketch) -> bool:
    """Say whether the backend's adapter returns tensors of this dtype."""
    return sketch.dtype.name not in NARROW - runs.runner.description.extra_dtypes


def _is_traced(case: ModelCase) -> bool:
    try:
        return bool(case.trace)
    except (UsageError, OpaqueFailed, NeedsBackend):  # what it takes makes a call invalid
        return False


def judge_in_place(runs: ModelRuns, nodes: NodeReport, numerics: NumericModel) -> Iterator[Finding]:
    """Expose the unjudged nodes' outputs in a whole run, and yield the first that is wrong."""
    case, parts = runs.case, nodes.parts
    calls = [call for call in parts.unjudged if not parts.is_doubted(call)]
    named, traced = {call.node for call in calls}, case.trace.sketches
    wires = {w.name: w.node for w in case.model.wiring() if w.node in named and w.name in traced}
    unseen = {name: wires.pop(name) for name in list(wires) if not _can_give(runs, traced[name])}
    if not wires:
        return
    got = runs.once(case.model.exposing({name: traced[name] for name in wires})).outputs(COLD) or {}
    sketches = {name: Sketch.of(got[name]) for name in wires if name in got}
    # A runtime may hold a tensor in a dtype of its own.
    seen = {n: x.values for n, x in sketches.items() if x and x.dtype == traced[n].dtype}
    comparison = case.wire_envelope(numerics, seen).compare(seen)
    unsure = {node for n, node in wires.items() if n not in seen or n in comparison.inconclusive}
    sure, wrong = set(wires.values()) - unsure, wires.get(comparison.wrong)
    # A quantised tensor that can't be exposed shows in full in what dequantises it.
    for wire in reversed(case.model.wiring()):
        if wire.kind & (Kind.DEQUANTIZES | _PASSING) and wire.node in sure:
            sure.update(unseen[name] for name in wire.sources if name in unseen)
    for call in calls:
        if call.node == wrong or (not wrong and call.node in sure):
            nodes.add_judged(call, ok=not wrong)
    if mismatch := comparison.mismatch:
        message = f"inside the model: {mismatch.message}"
        yield Finding(mismatch.kind, None, message, wrong, symptom=mismatch.symptom)
