"""The error along a graph, and the nodes that add it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ....core import Array, describe_dtype
from ....core.results import SourceLine
from ....models.model import Model, Wire
from ....reference.op import Kind
from ..models.trace.case import ModelCase
from ..models.trace.observer import Observed
from .agreement import Distance

BUCKETS = 65_521  # in a sketch, which then gives an error to 0.3%
ROUNDING = 2.0**-20
_FADES = 100  # an error that falls by more than this on its way to the outputs is not drift
_JUMP = 4  # times the error that came in
_MATTERS = 0.1  # of the largest jump


@dataclass(frozen=True)
class Point:
    """A tensor of the second model that the first has too."""

    node: str
    op: str
    tensor: str
    error: float
    added: float  # by its node, and by any before it whose tensors the first model lacks
    jumps: bool  # the error that came in is small beside it
    source: SourceLine | None
    made: float | None = None  # its error given the first model's tensors, if that was tried


@dataclass(frozen=True, eq=False)
class Pair:
    """A tensor that both models have."""

    names: tuple[str, str]
    dtypes: tuple[np.dtype[Any], np.dtype[Any]]
    node: str  # of the first model, as is `op`
    op: str
    tensor: str  # of the second, before any quantising and dequantising; `counterpart` makes it
    counterpart: str


class Drift:
    def __init__(self, first: Model, second: Model) -> None:
        self._wiring, self._originals = second.wiring(), {w.name: w for w in first.wiring()}
        self._renamed = _renamed(self._originals, self._wiring)
        self._sources = first.sources, second.sources
        self._restored = [_restored(model.wiring()) for model in (first, second)]
        self._errors: dict[str, Distance] = defaultdict(Distance)

    def add(self, first: Observed, second: Observed) -> None:
        ours, theirs = map(_floats, (first, second), self._restored)
        for name, (shape, values) in theirs.items():
            if (own := ours.get(self._first_name(name))) and own[0] == shape:
                self._errors[name].add(own[1], values)

    def _first_name(self, name: str) -> str:
        return self._renamed[name].first if name in self._renamed else name

    def _compared(self) -> dict[str, float]:
        """Return the error of each tensor that both have, by the second model's name for it."""
        errors = {name: distance.error for name, distance in self._errors.items()}
        for name, (_, reader) in self._renamed.items():
            # A converter that moves a constant across a node changes what its input means.
            if errors.get(name, 0) > _JUMP * max(errors.get(reader, 0), ROUNDING):
                del errors[name]
        return errors

    def points(self, outputs: Mapping[str, float]) -> list[Point]:
        """Return the compared tensors in running order. `outputs` gives the outputs' errors."""
        errors = self._compared() | dict(outputs)
        lasting = _lasting(self._wiring, errors, outputs)
        carried: dict[str, float] = {}
        points = []
        for wire in self._wiring:
            sources = () if Kind.MEASURES in wire.kind else wire.sources
            before = max((carried.get(source, 0.0) for source in sources), default=0.0)
            carried[wire.name] = after = lasting.get(wire.name, before)
            if wire.name in errors:
                # Errors of separate causes add up as squares.
                added = math.sqrt((after - before) * (after + before)) if after > before else 0.0
                jumps = after > _JUMP * max(before, ROUNDING)
                figures = errors[wire.name], added, jumps
                points.append(Point(wire.node, wire.op, wire.name, *figures, self._source(wire)))
        return points

    def _source(self, wire: Wire) -> SourceLine | None:
        """Return the source line of a tensor, which a quantiser leaves off the nodes it makes."""
        original = self._originals.get(self._first_name(wire.name), wire)
        return self._sources[1].get(wire.node) or self._sources[0].get(original.node)

    def pairs(self, outputs: Iterable[tuple[str, str]], cases: Sequence[ModelCase]) -> list[Pair]:
        """Return the compared tensors and these outputs, in the second model's order."""
        ours, theirs = self._restored
        firsts = {name: self._first_name(name) for name in self._compared()}
        named = {name: (ours.get(own, own), theirs.get(name, name)) for name, own in firsts.items()}
        named |= {second: (first, second) for first, second in outputs}
        places = {wire.name: place for place, wire in enumerate(self._wiring)}
        pairs, seen = [], set[str]()
        for tensor in sorted(named.keys() & places.keys(), key=lambda n: places[named[n][1]]):
            first, second = names = named[tensor]
            original = self._originals.get(firsts.get(tensor, first))
            if original and second not in seen:
                seen.add(second)
                dtypes = cases[0].trace.sketches[first].dtype, cases[1].trace.sketches[second].dtype
                node = self._wiring[places[tensor]].node
                pairs.append(Pair(names, dtypes, original.node, original.op, tensor, node))
        return pairs


def amplifier(points: Sequence[Point]) -> Point | None:
    """Return the node at which the error grows most, of those that make little of it."""
    passive = (p for p in points if p.jumps and p.made is not None and p.made < p.added / _JUMP)
    return max(passive, key=lambda point: point.added, default=None)


def entry(points: Sequence[Point]) -> Point | None:
    """Return where the drift enters: the first jump that matters, or else what adds most."""
    jumps = [point for point in points if point.jumps]
    largest = max(jumps or points, key=lambda point: point.added, default=None)
    if not largest or not largest.added:
        return None
    return next((point for point in jumps if point.added >= _MATTERS * largest.added), largest)


def _lasting(
    wiring: Sequence[Wire], errors: Mapping[str, float], outputs: Iterable[str]
) -> dict[str, float]:
    """Return the errors that reach an output, each limited to what later tensors keep of it.

    That leaves out a mask's other constant, and the relative error of a mean near zero.
    """
    narrowest: dict[str, float] = defaultdict(float, dict.fromkeys(outputs, math.inf))  # way out
    following, lasting = defaultdict(float, narrowest), {}
    for wire in reversed(wiring):
        least, passed_on = narrowest[wire.name], following[wire.name]
        if (error := errors.get(wire.name)) is not None and error <= _FADES * least:
            lasting[wire.name] = min(error, passed_on)
            least, passed_on = min(least, error), error
        for source in () if Kind.MEASURES in wire.kind else wire.sources:
            narrowest[source] = max(narrowest[source], least)
            following[source] = max(following[source], passed_on)
    return lasting


class _Match(NamedTuple):
    first: str
    reader: str  # a tensor that is computed from it in both models


def _renamed(originals: Mapping[str, Wire], wiring: Sequence[Wire]) -> dict[str, _Match]:
    """Match tensors that have other names in the second model, by a like node that reads them.

    A quantiser may rename the output of a node that it replaces. Unmatched, that node's error
    would be blamed on the next one.
    """
    wires, matches = {wire.name: wire for wire in wiring}, dict[str, _Match]()
    for wire in reversed(wiring):
        original = originals.get(matches[wire.name].first if wire.name in matches else wire.name)
        if original and original.op == wire.op:
            ours = [name for name in original.sources if name in originals and name not in wires]
            theirs = [name for name in wire.sources if name in wires and name not in originals]
            if len(ours) == len(theirs) == 1:
                matches.setdefault(theirs[0], _Match(ours[0], wire.name))
    return matches


def _restored(wiring: Sequence[Wire]) -> dict[str, str]:
    """Map each tensor that is only quantised to the tensor that is dequantised from it.

    A quantiser folds a Relu into the range, and gives its name to the tensor from before it.
    """
    readers = Counter(source for wire in wiring for source in wire.sources)

    def after(kind: Kind) -> dict[str, str]:
        return {source: w.name for w in wiring if kind in w.kind for source in w.sources}

    levels, floats = after(Kind.QUANTIZES), after(Kind.DEQUANTIZES)
    return {name: floats[q] for name, q in levels.items() if readers[name] == 1 and q in floats}


def _floats(run: Observed, restored: Mapping[str, str]) -> dict[str, tuple[object, Array]]:
    """Return the shape and the sketch of each float tensor."""
    return {
        name: (own.shape, sketch.values)
        for name, own in run.sketches.items()
        if describe_dtype(own.dtype).is_float
        if (sketch := run.sketches.get(restored.get(name, name), own)).shape == own.shape
    }
