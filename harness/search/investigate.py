"""From a failing case to a finding: shrink it, then confirm it in a fresh worker."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...core.case import Case, CaseFile
from ...core.mismatch import Mismatch
from ...core.results import Finding
from ..workers.runner import Runner
from .attempt import Outcome, attempt
from .shrink import Budget, Shrinker

HANG_SECONDS = 1.0  # for a case that is expected to hang; a new hang is confirmed in full
_HISTORY_TRIES = 14


@dataclass(frozen=True)
class Diagnosis:
    kind: str
    message: str
    traits: frozenset[str]
    witness: CaseFile

    @property
    def repeatable(self) -> bool:
        return self.kind not in ("state", "flaky")

    def finding(self, count: int = 1, node: str | None = None) -> Finding:
        traits = strongest(self.traits)
        op = self.witness.case.op
        return Finding(self.kind, op, self.message, node, None, traits, count, witness=self.witness)


def strongest(traits: frozenset[str]) -> tuple[str, ...]:
    """Sorted, without those that another implies, as `rank>=5` does `rank>=4`."""
    floors = [(t.partition(">=")[0], int(t.partition(">=")[2]), t) for t in traits if ">=" in t]
    implied = {t for name, n, t in floors if any(name == o and n < m for o, m, _ in floors)}
    return tuple(sorted(traits - implied))


def investigate(runner: Runner, failure: Outcome, history: Sequence[Case] = ()) -> Diagnosis:
    """`history` is what the worker had run before the failure."""
    mismatch = failure.mismatch
    assert mismatch
    if diagnosis := _shrink_and_confirm(runner, failure, mismatch):
        return diagnosis
    alone = attempt_afresh(runner, failure)
    if alone.mismatch and mismatch.like(alone.mismatch):
        # Shrinking was misled, perhaps by what earlier cases had left in the worker.
        unshrunk = Diagnosis(mismatch.kind, alone.mismatch.message, alone.traits, alone.witness())
        return _shrink_and_confirm(runner, alone, mismatch) or unshrunk
    if before := _needed_history(runner, failure, mismatch, list(history)):
        ops = ", ".join(dict.fromkeys(case.op for case in before))
        calls = f"{len(before)} earlier call{'s' * (len(before) > 1)}"
        message = f"only after {calls} ({ops}): {mismatch.message}"
        return Diagnosis("state", message, frozenset(), failure.witness(before))
    message = f"it did not recur in a fresh worker: {mismatch.message}"
    return Diagnosis("flaky", message, frozenset(), failure.witness())


def attempt_afresh(runner: Runner, failure: Outcome, before: Sequence[Case] = ()) -> Outcome:
    runner.refresh()
    return attempt(runner, failure.prepared, before)


def _shrink_and_confirm(runner: Runner, failure: Outcome, mismatch: Mismatch) -> Diagnosis | None:
    budget = Budget()
    if mismatch.kind == "timeout":
        budget = Budget(workers=6, timeout=min(runner.timeout, HANG_SECONDS))
    shrinker = Shrinker(runner, failure, lambda outcome: mismatch.like(outcome.mismatch), budget)
    runner.expect_refresh()
    smallest = shrinker.shrink()
    # A choice that shrinking changed fails both ways, so the finding must not depend on it.
    traits = shrinker.essential_traits() & failure.traits
    confirmed = attempt_afresh(runner, smallest)
    runner.expect_refresh()  # where there is one fault there are usually more
    if not confirmed.mismatch or not mismatch.like(confirmed.mismatch):
        return None
    return Diagnosis(mismatch.kind, confirmed.mismatch.message, traits, confirmed.witness())


def _needed_history(
    runner: Runner, failure: Outcome, mismatch: Mismatch, history: list[Case]
) -> list[Case]:
    """As few of the earlier cases as a few tries can find; none if they aren't the cause."""

    def recurs(before: list[Case]) -> bool:
        return mismatch.like(attempt_afresh(runner, failure, before).mismatch)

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


def failures_near(runner: Runner, failure: Outcome) -> list[Outcome]:
    """All that fail on the way to its smallest form, where other forms of a fault are densest."""
    found = []

    def persists(outcome: Outcome) -> bool:
        if outcome.mismatch and outcome.mismatch.kind != "timeout":  # the deadline here is short
            found.append(outcome)
        return bool(outcome.mismatch and outcome.mismatch.like(failure.mismatch))

    budget = Budget(150, 1000, workers=2, timeout=min(runner.timeout, 2 * HANG_SECONDS))
    shrinker = Shrinker(runner, failure, persists, budget)
    shrinker.shrink()
    shrinker.essential_traits()
    return found


def explain_note(runner: Runner, outcome: Outcome, reason: str, count: int) -> Finding:
    def persists(other: Outcome) -> bool:
        return reason in other.verdict.notes and not other.mismatch

    if not outcome.answer.fatal:
        outcome = Shrinker(runner, outcome, persists, Budget(12, 40, workers=1)).shrink()
    raised = outcome.answer.mismatch
    message = f"{reason}: {raised.message}" if raised else reason
    kind = raised.kind if raised else "value"
    return Diagnosis(kind, message, outcome.traits, outcome.witness()).finding(count)
