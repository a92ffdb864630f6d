"""Cases in bulk. A step costs less for many in a row, as its code stays in the CPU's caches."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ...core.record import CaseResult
from ..search.attempt import Outcome, conclude
from ..search.subject import Subject
from ..workers.op_tasks import Answer

FULL_BATCH = 250  # cases that go to the worker at once
_JUDGED_AT_ONCE = 100


@dataclass(frozen=True)
class Planned:
    subject: Subject
    place: int
    before: CaseResult | None  # what it did when it was recorded


def batches_of(blocks: Iterable[deque[Planned]]) -> Iterator[deque[Planned]]:
    """Join blocks of cases into the batches that go to the worker."""
    batch = deque[Planned]()
    for block in blocks:
        batch += block
        if len(batch) >= FULL_BATCH:
            yield batch
            batch = deque()
    yield batch


def outcomes_of(
    answers: Iterable[Answer], batch: deque[Planned]
) -> Iterator[tuple[Outcome, Planned]]:
    """Yield each answer's outcome, with its case, which is taken off the batch."""
    for group in _groups(answers):
        pairs = [(answer, batch.popleft()) for answer in group]
        for answer, planned in pairs:
            if answer.outputs is not None:
                _ = planned.subject.expectation  # all the references first, then all the verdicts
        yield from [(conclude(planned.subject, answer), planned) for answer, planned in pairs]


def _groups(answers: Iterable[Answer]) -> Iterator[list[Answer]]:
    """Yield answers many at a time. An error ends a group, as the runner's history may end too."""
    group = []
    for answer in answers:
        group.append(answer)
        if answer.mismatch or len(group) == _JUDGED_AT_ONCE:
            yield group
            group = []
    yield group
