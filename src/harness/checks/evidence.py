"""The rule of evidence: a verdict is about parts, and is a pass only if every one was judged.

The parts of an op or a kernel are its outputs, in each dtype and class of size. Those of a model
are its nodes and its outputs.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Generic, NamedTuple, Protocol, TypeVar

from ...core import Array, Case, dtype_name
from ...core.results import Status
from ...core.text import first_few, named_shapes, plural
from ..search.attempt import Outcome

P = TypeVar("P", bound=Hashable)

_LEAST_SHARE = 1 / 8  # a backend with one dtype of many has less, so the main one is counted alone
_MANY_DECLINED = 10
_SOME_DECLINED = 3  # of one size, which is then no accident of their attributes
_LISTED_OUTPUTS = 4  # later ones with no name, as of a Split, count as the last of these


class Parts(Generic[P]):
    """Tracks which parts of a verdict were judged. Once in doubt, a part stays unjudged."""

    def __init__(self) -> None:
        self._judged: dict[P, None] = {}
        self._missed: dict[P, str] = {}  # with the first reason
        self._doubts: dict[P, str] = {}

    def add(self, part: P) -> None:
        self._judged[part] = None

    def miss(self, part: P, reason: str) -> None:
        self._missed.setdefault(part, reason)

    def doubt(self, part: P, reason: str) -> None:
        self._doubts.setdefault(part, reason)

    def is_doubted(self, part: P) -> bool:
        return part in self._doubts

    @property
    def judged(self) -> list[P]:
        return [part for part in self._judged if part not in self._doubts]

    @property
    def unjudged(self) -> dict[P, str]:
        """The parts that stand in the way of a pass, each with its reason; the doubts first."""
        missed = {part: why for part, why in self._missed.items() if part not in self._judged}
        return self._doubts | {
            part: why for part, why in missed.items() if part not in self._doubts
        }


class Size(Enum):
    """A class of size, by the least length of a case's longest axis."""

    SHORT = 0
    MEDIUM = 32
    LONG = 512
    VERY_LONG = 32_768

    def __str__(self) -> str:
        return f"an axis of {self.value:,} or more" if self.value else "short axes"


@lru_cache(1024)
def _size_class(length: int) -> Size:
    return next(size for size in reversed(Size) if size.value <= length)


def longest_axis(case: Case) -> int:
    sizes: list[int] = [size for x in case.inputs.values() for size in x.shape]
    return max(sizes or [1])


def _very_long_axis(case: Case) -> int:
    shapes = (x.shape for x in case.inputs.values())
    return max((size, at - len(shape)) for shape in shapes for at, size in enumerate(shape))[1]


class Part(NamedTuple):
    dtype: str
    size: Size
    output: str
    axis: int = 0  # which one is very long, counted from the end: many rows are not a long row


class Topic(Protocol):
    """An op or an idiom."""

    @property
    def name(self) -> str: ...
    @property
    def dtypes(self) -> tuple[str, ...]: ...
    def lead(self, case: Case) -> Array | None: ...


@dataclass
class _Tally:
    cases: int = 0
    judged: int = 0
    declined: int = 0

    @property
    def suffices(self) -> bool:
        return self.judged > _LEAST_SHARE * self.cases


class Evidence:
    """Collects what the cases of an op have shown, to decide whether that is a pass."""

    def __init__(self, op: Topic) -> None:
        self._op = op
        self._ordinary, self._main, self._trivial = _Tally(), _Tally(), _Tally()
        self._judged: Counter[str] = Counter()  # by dtype
        self._declined: Counter[str] = Counter()
        self._parts = Parts[Part]()
        self._samples: dict[Part, Outcome] = {}  # the first case that left each unjudged
        self._refusals: dict[tuple[str, Size], Counter[str]] = {}
        self._failed: set[tuple[str, Size]] = set()
        self._longest = self._invalid = 0

    def add(self, outcome: Outcome) -> None:
        sizes = [array.size for array in outcome.case.inputs.values()]
        if 0 in sizes and not outcome.case.graph:  # an idiom may be all about those
            return
        answer, evidence = outcome.answer, outcome.verdict.evidence
        judged = bool(outcome.mismatch) or (bool(evidence) and all(evidence))
        dtype = "" if (lead := self._op.lead(outcome.case)) is None else dtype_name(lead)
        self._judged[dtype] += judged
        self._declined[dtype] += bool(answer.declined)
        if answer.unclaimed:
            return
        is_ordinary = max(sizes, default=2) > 1
        tallies = [self._ordinary, self._main] if dtype == self._op.dtypes[0] else [self._ordinary]
        for tally in tallies if is_ordinary else [self._trivial]:
            tally.cases += 1
            tally.judged += judged
            tally.declined += bool(answer.declined)
        longest = longest_axis(outcome.case)
        self._longest = max(self._longest, longest if judged else 0)
        if is_ordinary and not outcome.case.graph and not answer.by_profile:
            self._add_parts(outcome, dtype, _size_class(longest))

    def add_invalid(self) -> None:
        """Count a generated case that the reference refuses, and the kernel never got."""
        self._invalid += 1
        self._ordinary.cases += 1
        self._main.cases += 1

    def _add_parts(self, outcome: Outcome, dtype: str, size: Size) -> None:
        if declined := outcome.answer.declined:
            self._refusals.setdefault((dtype, size), Counter())[declined] += 1
        if outcome.mismatch:
            self._failed.add((dtype, size))
        axis = _very_long_axis(outcome.case) if size is Size.VERY_LONG else 0
        outputs = outcome.subject.expectation.outputs if outcome.verdict.evidence else ()
        for index, judged in enumerate(outcome.verdict.evidence):
            name = outputs[index].name
            part = Part(dtype, size, name or f"output {min(index, _LISTED_OUTPUTS - 1)}", axis)
            if judged:
                self._parts.add(part)
            elif doubt := outcome.verdict.doubt:
                shapes = named_shapes({name: x.shape for name, x in outcome.case.inputs.items()})
                self._parts.doubt(part, f"at {shapes}, {doubt}")
            else:
                self._parts.miss(part, "its bound says nothing")
                self._samples.setdefault(part, outcome)

    def lacking(self) -> list[Outcome]:
        """Return a case of each part that other values may yet give a verdict."""
        parts = (part for part in self._parts.unjudged if not self._parts.is_doubted(part))
        return list(dict.fromkeys(self._samples[part] for part in parts))

    def has_judged(self, dtype: str, size: Size) -> bool:
        return any(part[:2] == (dtype, size) for part in self._parts.judged)

    def shortfall(self, reason: str) -> tuple[Status, str] | None:
        """Return the status and its cause if this is no pass. `reason` is why it declines."""
        tally = self._ordinary if self._ordinary.cases else self._trivial  # it takes only scalars
        if tally.suffices or self._main.suffices:
            return self._unjudged_part() or self._declined_size()
        if reason and 2 * tally.declined >= tally.cases - tally.judged:
            share = f"it declined {tally.declined} of {tally.cases} ordinary cases: "
            return Status.UNCOVERED, share + reason if tally.declined else reason
        counted = f"{tally.judged} of {tally.cases} ordinary cases could be judged"
        invalid = f"; the reference refuses {self._invalid}" if self._invalid else ""
        return self._unjudged_part() or (Status.INCONCLUSIVE, counted + invalid)

    def _unjudged_part(self) -> tuple[Status, str] | None:
        for part, why in self._parts.unjudged.items():
            place = f"{part.output} in {part.dtype}, with {part.size}"
            return Status.INCONCLUSIVE, f"{place}, is unjudged: {why}"
        return None

    def _declined_size(self) -> tuple[Status, str] | None:
        """Return a size that the backend declines in a dtype that it takes, below very long axes.

        A backend may leave out a dtype, or limit an axis to what models have. The summary says so.
        """
        general = {  # it gives these for short axes too, so they are about something else
            reason
            for (dtype, size), reasons in self._refusals.items()
            if size is Size.SHORT and self.has_judged(dtype, size)
            for reason in reasons
        }
        for (dtype, size), reasons in self._refusals.items():
            is_answered = self.has_judged(dtype, size) or (dtype, size) in self._failed
            if is_answered or not self._judged[dtype] or size is Size.VERY_LONG:
                continue
            excused = general.union(self._refusals.get((dtype, Size.SHORT), ()))
            for reason, count in reasons.items():
                if count >= _SOME_DECLINED and reason not in excused:
                    return Status.UNCOVERED, f"it declined every {dtype} case with {size}: {reason}"
        return None

    def summary(self) -> str:
        """Return what a pass covers, in one line."""
        outputs = len({part.output for part in self._parts.judged})
        counts = {"declined": self._declined.total(), "refused by the reference": self._invalid}
        rest = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
        dtypes = f" in {first_few(self.dtypes, 16)}" if self.dtypes else ""
        each = "each output of " if outputs > 1 else ""
        cases = plural(self._judged.total(), "case")
        return f"judged {each}{cases}{dtypes}, with axes of up to {self._longest:,}{rest}"

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple(sorted(dtype for dtype in +self._judged if dtype))

    @property
    def refused_dtypes(self) -> tuple[str, ...]:
        many = (dtype for dtype, count in self._declined.items() if count >= _MANY_DECLINED)
        return tuple(sorted(dtype for dtype in many if dtype and not self._judged[dtype]))
