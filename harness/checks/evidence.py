"""Whether enough of an op's cases were judged for a verdict."""

from collections import Counter
from dataclasses import dataclass
from typing import Protocol

from ...core.case import Case
from ...core.dtypes import dtype_name
from ...core.results import Status
from ...core.tensors import Array
from ..search.attempt import Outcome

_LEAST_SHARE = 1 / 8  # a backend with one dtype of many has less, so the main one is counted alone
_MANY_DECLINED = 10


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
    """Counts the ordinary cases: those with several elements, in a dtype that is claimed."""

    def __init__(self, op: Topic) -> None:
        self._op = op
        self._ordinary, self._main, self._trivial = _Tally(), _Tally(), _Tally()
        self._judged: Counter[str] = Counter()  # by dtype
        self._declined: Counter[str] = Counter()

    def add(self, outcome: Outcome) -> None:
        sizes = [array.size for array in outcome.case.inputs.values()]
        if (is_empty := 0 in sizes) and not outcome.case.graph:  # an idiom may be all about those
            return
        verdict, declined = outcome.verdict, bool(outcome.answer.declined)
        judged = bool(outcome.mismatch) or 0 < verdict.elements >= 2 * verdict.unjudged
        judged |= is_empty and outcome.judged
        dtype = "" if (lead := self._op.lead(outcome.case)) is None else dtype_name(lead)
        self._judged[dtype] += judged
        self._declined[dtype] += declined
        if outcome.answer.unclaimed:
            return
        tallies = [self._ordinary, self._main] if dtype == self._op.dtypes[0] else [self._ordinary]
        for tally in tallies if max(sizes, default=2) > 1 else [self._trivial]:
            tally.cases += 1
            tally.judged += judged
            tally.declined += declined

    @property
    def _counted(self) -> _Tally:
        return self._ordinary if self._ordinary.cases else self._trivial  # it takes only scalars

    def shortfall(self, reason: str) -> tuple[Status, str] | None:
        """Return the status and its cause if there is too little. `reason` is why it declines."""
        tally = self._counted
        if tally.suffices or self._main.suffices:
            return None
        if reason and 2 * tally.declined >= tally.cases - tally.judged:
            share = f"it declined {tally.declined} of {tally.cases} ordinary cases: "
            return Status.UNCOVERED, share + reason if tally.declined else reason
        return (
            Status.INCONCLUSIVE,
            f"{tally.judged} of {tally.cases} ordinary cases could be judged",
        )

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple(sorted(dtype for dtype in +self._judged if dtype))

    @property
    def refused_dtypes(self) -> tuple[str, ...]:
        many = (dtype for dtype, count in self._declined.items() if count >= _MANY_DECLINED)
        return tuple(sorted(dtype for dtype in many if dtype and not self._judged[dtype]))
