"""From a failing case to a finding: shrink it, then confirm it in a fresh worker."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...core.baseline.entries import OCCASIONAL, strongest
from ...core.case import Case, CaseFile
from ...core.mismatch import Mismatch
from ...core.results import Finding
from ...core.text import plural
from .attempt import Attempt, Outcome
from .shrink import Budget, Shrinker

HANG_SECONDS = 1.0  # for a case that is expected to hang; a new hang is confirmed in full
_HISTORY_TRIES = 14


@dataclass(frozen=True)
class Diagnosis:
    """A failure once it is understood: all of a finding but its count and its node."""

    kind: str
    message: str
    traits: frozenset[str]
    witness: CaseFile

    @property
    def repeatable(self) -> bool:
        return self.kind not in OCCASIONAL

    def finding(self, count: int = 1, node: str | None = None) -> Finding:
        traits = strongest(self.traits)
        op = self.witness.case.op
        return Finding(self.kind, op, self.message, node, None, traits, count, witness=self.witness)


def investigate(attempt: Attempt, failure: Outcome, history: Sequence[Case] = ()) -> Diagnosis:
    """Return the smallest form of a failure, and its kind. `history` is what ran before it."""
    mismatch = failure.mismatch
    assert mismatch
    if diagnosis := _shrink_and_confirm(attempt, failure, mismatch):
        return diagnosis
    alone = attempt(failure.subject, fresh=True)
    if alone.mismatch and mismatch.like(alone.mismatch):
        # Shrinking was misled, perhaps by what earlier cases had left in the worker.
        unshrunk = Diagnosis(mismatch.kind, alone.mismatch.message, alone.traits, alone.witness())
        return _shrink_and_confirm(attempt, alone, mismatch) or unshrunk
    if before := needed_history(attempt, failure, mismatch, list(history)):
        ops = ", ".join(dict.fromkeys(case.op for case in before))
        message = f"only after {plural(len(before), 'earlier call')} ({ops}): {mismatch.message}"
        return Diagnosis("state", message, frozenset(), failure.witness(before))
    message = f"it did not recur in a fresh worker: {mismatch.message}"
    return Diagnosis("flaky", message, frozenset(), failure.witness())


def _shrink_and_confirm(attempt: Attempt, failure: Outcome, mismatch: Mismatch) -> Diagnosis | None:
    budget = Budget(workers=6, seconds=HANG_SECONDS) if mismatch.kind == "timeout" else Budget()
    shrinker = Shrinker(attempt, failure, lambda outcome: mismatch.like(outcome.mismatch), budget)
    smallest = shrinker.shrink()
    # A choice that shrinking changed fails both ways, so the finding must not depend on it.
    traits = shrinker.essential_traits() & failure.traits
    confirmed = attempt(smallest.subject, fresh=True)
    if not confirmed.mismatch or not mismatch.like(confirmed.mismatch):
        return None
    return Diagnosis(mismatch.kind, confirmed.mismatch.message, traits, confirmed.witness())


def needed_history(
    attempt: Attempt, failure: Outcome, mismatch: Mismatch, history: list[Case]
) -> list[Case]:
    """Return as few earlier cases as a few tries can find; none if they aren't the cause."""

    def recurs(before: list[Case]) -> bool:
        return mismatch.like(attempt(failure.subject, before, fresh=True).mismatch)

    if not history or not recurs(history):
        return []
    if recurs(history[-1:]):
        return history[-1:]
    for _ in range(_HISTORY_TRIES):
        middle = len(history) // 2
        halves = (history[middle:], history[:middle]) if middle else ()
        if (half := next(filter(recurs, halves), None)) is None:
            break
        history = half
    return history


def failures_near(attempt: Attempt, failure: Outcome) -> list[Outcome]:
    """Return all that fail on the way to its smallest form, where other forms are densest."""
    found = []

    def persists(outcome: Outcome) -> bool:
        if outcome.mismatch and outcome.mismatch.kind != "timeout":  # the deadline here is short
            found.append(outcome)
        return bool(outcome.mismatch and outcome.mismatch.like(failure.mismatch))

    budget = Budget(150, 1000, workers=2, seconds=2 * HANG_SECONDS)
    shrinker = Shrinker(attempt, failure, persists, budget)
    shrinker.shrink()
    shrinker.essential_traits()
    return found


def explain_note(attempt: Attempt, outcome: Outcome, reason: str, count: int) -> Finding:
    """Return a note with a small case that shows it."""

    def persists(other: Outcome) -> bool:
        return reason in other.verdict.notes and not other.mismatch

    if not outcome.answer.fatal:
        outcome = Shrinker(attempt, outcome, persists, Budget(12, 40, workers=1)).shrink()
    raised = outcome.answer.mismatch
    message = f"{reason}: {raised.message}" if raised else reason
    kind = raised.kind if raised else "value"
    return Diagnosis(kind, message, outcome.traits, outcome.witness()).finding(count)
