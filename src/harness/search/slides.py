"""Noticing that shrinking slid from one fault to another, and finding the one that it left.

A step may change the dtype, drop an attribute or leave one element, and the case still fail, for
another reason. Then the case that it began with needs what the step took away.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...core import Case, distance, dtype_of, peak
from ...core.symptom import GROWTH
from ...reference.cases.traits import VALUE_TRAITS
from .attempt import Attempt, Outcome
from .investigate import Diagnosis, shrink_and_confirm
from .subject import Subject

Test = Callable[[Outcome], bool]
_MOST_SHRINKS = 2  # for one finding
_ONE_ELEMENT = "one element"


def faults_left_behind(
    attempt: Attempt, found: Diagnosis, starts: Iterable[Outcome]
) -> Iterator[tuple[Diagnosis, Outcome]]:
    """Yield each fault that `found` doesn't show, with the one of its failing cases that has it."""
    shrunk: set[str] = set()
    for start in starts if found.kind == "value" and not found.symptom.varies else ():
        smallest = start.subject.variant(found.witness.case)
        for name, needs in _suspects(attempt, start, smallest) if smallest else ():
            if name not in shrunk and len(shrunk) < _MOST_SHRINKS and needs(start):
                shrunk.add(name)
                if (other := shrink_and_confirm(attempt, start, needs)) and _is_another(
                    found, other
                ):
                    yield other, start


def _suspects(attempt: Attempt, start: Outcome, smallest: Subject) -> Iterator[tuple[str, Test]]:
    """Yield each thing that shrinking took away, with a test of whether a failure needs it."""
    for name, plain in smallest.plain_choices().items():
        yield name, _needing(attempt, start, name, plain)

    def needs_more(outcome: Outcome) -> bool:
        return start.fault.like(outcome.mismatch) and not _is_single(outcome.subject)

    if _is_single(smallest) and not _is_single(start.subject):
        grown = map(attempt, smallest.doubled())
        if any(_is_far_better(outcome, than=attempt(smallest)) for outcome in grown):
            yield _ONE_ELEMENT, needs_more


def _is_single(subject: Subject) -> bool:
    return all(x.size == 1 for x in subject.case.inputs.values())


def _needing(attempt: Attempt, start: Outcome, name: str, plain: Any) -> Test:
    def needs(outcome: Outcome) -> bool:
        if not start.fault.like(outcome.mismatch):
            return False
        case: Case | None = outcome.subject.with_choice(name, plain)
        other = outcome.subject.variant(case) if case else None
        return other is not None and _is_far_better(attempt(other), than=outcome)

    return needs


def _is_far_better(outcome: Outcome, than: Outcome) -> bool:
    """Say whether a case is right, or wrong by an order of magnitude less than another."""
    if not outcome.mismatch:
        return outcome.judged and not outcome.verdict.notes and not outcome.verdict.unjudged
    is_comparable = outcome.mismatch.like(than.mismatch) and _is_quantised(outcome)
    return is_comparable and GROWTH * _largest_error(outcome) <= _largest_error(than)


def _is_quantised(outcome: Outcome) -> bool:
    """A float's error follows its value, but a quantised tensor's is in steps."""
    return all(dtype_of(x).is_integer and x.itemsize <= 2 for x in outcome.answer.outputs or ())


def _largest_error(outcome: Outcome) -> float:
    pairs = zip(outcome.subject.expectation.outputs, outcome.answer.outputs or (), strict=False)
    return max((peak(distance(want.rounded(), have)) for want, have in pairs), default=0.0)


def _is_another(found: Diagnosis, other: Diagnosis) -> bool:
    """Say whether a second failure is more than the first, met by way of another choice."""
    values = found.traits & VALUE_TRAITS
    return not (values and values <= other.traits)
