"""Where two models part: the error along the graph, and the nodes that cause it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from ....core import Tensors
from ....core.results import Finding, SourceLine
from ....reference.machine import NeedsBackend
from ..models.trace.case import NONSENSE, ModelCase, Reference
from ..models.trace.observer import Observed
from ..models.trace.opinions import OpaqueFailed
from . import drift
from .agreement import Agreement
from .causes import MOST_ELEMENTS, Causes, Mixer
from .samples import Sample

_TOO_LARGE = "its tensors are too many to try its nodes one by one; give smaller inputs for that"


@dataclass(frozen=True)
class Placement:
    points: Sequence[drift.Point] = ()
    enters: str | None = None  # a node of the second model
    source: SourceLine | None = None
    causes: Causes | None = None
    sample: str = ""  # on which those were tried
    remark: str = ""

    def finding(self, message: str) -> Finding:
        return Finding("value", None, message, self.enters, source=self.source)

    def details(self) -> dict[str, Any]:
        details: dict[str, Any] = {"drift": list(map(asdict, self.points)), "enters": self.enters}
        if causes := self.causes:
            details["causes"] = list(map(asdict, causes.named))
            details["tried"] = {"sample": self.sample, "error": causes.error}
            details["tried"] |= {"makers": causes.makers, "spread": causes.is_spread}
            details["amplifier"] = (point := drift.amplifier(self.points)) and point.node
        return details


def place(
    cases: Sequence[ModelCase],
    samples: Sequence[Sample],
    errors: Mapping[tuple[str, str], float],
    main: Mapping[str, Agreement],
) -> Placement:
    """Follow the error on `samples`, and find its causes where a `main` output is furthest off.

    `errors` has every output's, by its name in both models.
    """
    along = drift.Drift(*(case.model for case in cases))
    for sample in samples:
        first, second = map(_sketched, cases, sample.feeds)
        if first and second:
            along.add(first, second)
    points = along.points({name: error for (_, name), error in errors.items()})
    entry = drift.entry(points)
    placed = Placement(points, entry.node, entry.source) if entry else Placement(points)
    worst = max(main.values(), key=lambda each: each.worst, default=None)
    can_mix = all(case.model.computes_parts for case in cases) and points[1:]
    if not worst or worst.worst <= drift.ROUNDING or not can_mix:
        return placed
    if any(_elements(case) > MOST_ELEMENTS for case in cases):
        return replace(placed, remark=_TOO_LARGE)
    with suppress(*NONSENSE, OpaqueFailed, NeedsBackend):  # a name may mean another tensor in each
        pairs = along.pairs([names for names in errors if names[0] in main], cases)
        causes = Mixer(cases, worst.furthest.feeds, pairs, main).causes()
        if causes.named:
            points = [replace(point, made=causes.made.get(point.tensor)) for point in points]
            cause = causes.named[0]
            return Placement(points, cause.counterpart, cause.source, causes, worst.furthest.name)
    return placed


def _elements(case: ModelCase) -> int:
    return sum(math.prod(sketch.shape) for sketch in case.trace.sketches.values())


def _sketched(case: ModelCase, feeds: Tensors) -> Observed | None:
    machine = Reference()
    machine.buckets = drift.BUCKETS
    return case.observed(machine, feeds)
