"""From a failing case to a finding: shrink it, then confirm it in a fresh worker."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ...core import Case, CaseFile, identical
from ...core.baseline.entries import strongest
from ...core.mismatch import FATAL, OCCASIONAL, PASS, Mismatch
from ...core.results import Finding
from ...core.symptom import Symptom
from ...core.text import plural
from ..workers.junk import JUNK, OTHER_JUNK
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
    symptom: Symptom = Symptom()  # noqa: RUF009 - it is frozen
    culprit: str = ""  # the op of an earlier call that is to blame
    passes: tuple[str, ...] = ()  # without which it goes away
    traceback: str = ""

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        """Return the diagnosis of a failure, without shrinking it."""
        wrong = outcome.fault
        found = cls(wrong.kind, wrong.message, outcome.traits, outcome.witness(), wrong.symptom)
        return replace(found, passes=outcome.passes or (), traceback=wrong.traceback)

    @classmethod
    def occasional(
        cls, kind: str, cause: str, outcome: Outcome, before: Sequence[Case] = ()
    ) -> Self:
        """Return the diagnosis of a failure that its case alone doesn't reproduce."""
        wrong = outcome.fault
        shows_as = Symptom(" ".join(wrong.sort).strip())
        shown = (frozenset[str](), outcome.witness(before), shows_as)
        return cls(kind, f"{cause}: {wrong.message}", *shown, traceback=wrong.traceback)

    @property
    def op(self) -> str:
        return self.culprit or self.witness.case.op

    @property
    def repeatable(self) -> bool:
        return self.kind not in OCCASIONAL

    def repeats(self, other: "Diagnosis") -> bool:
        """Say whether both are the same unrepeatable fault."""
        same = (self.kind, self.op, self.symptom) == (other.kind, other.op, other.symptom)
        return same and not self.repeatable

    def varying(self) -> Self:
        message = f"{self.message}; the same call gives other answers, as from unwritten memory"
        return replace(self, message=message, symptom=replace(self.symptom, varies=True))

    def finding(self, count: int = 1, node: str | None = None) -> Finding:
        found = Finding(self.kind, self.op, self.message, node, None, strongest(self.traits), count)
        found = replace(found, optimizers=self.passes, traceback=self.traceback)
        return replace(found, witness=self.witness, symptom=self.symptom)


def investigate(
    attempt: Attempt,
    failure: Outcome,
    history: Sequence[Case] = (),
    failed: Container[Case] = (),
    is_known: Callable[[Outcome], bool] = lambda outcome: False,
    simpler: Outcome | None = None,
) -> Diagnosis:
    """Return the smallest form of a failure that isn't known, and its kind.

    `history` is what ran before it, of which `failed` may have damaged the runtime. `simpler` is a
    form of it that an earlier search has reached.
    """
    mismatch = failure.fault

    def persists(outcome: Outcome) -> bool:
        return mismatch.like(outcome.mismatch) and not is_known(outcome)

    start = simpler if simpler and persists(simpler) else failure
    if diagnosis := shrink_and_confirm(attempt, failure, persists, start):
        return diagnosis
    alone = attempt(failure.subject, fresh=True)
    if mismatch.like(alone.mismatch):
        # Shrinking was misled, perhaps by what earlier cases had left in the worker.
        return shrink_and_confirm(attempt, alone, persists) or Diagnosis.of(alone)
    sound = [case for case in history if case not in failed]
    before = needed_history(attempt, failure, mismatch, sound)
    damaged = not before and len(sound) < len(history)
    if before := needed_history(attempt, failure, mismatch, list(history)) if damaged else before:
        return _after(before, failure, blamed=damaged or mismatch.kind in FATAL)
    return Diagnosis.occasional("flaky", "it did not recur in a fresh worker", failure)


def _after(before: Sequence[Case], failure: Outcome, *, blamed: bool) -> Diagnosis:
    """Return a failure that needs earlier calls. A wrong answer may be either call's fault."""
    ops = list(dict.fromkeys(case.op for case in before))
    calls = f"{plural(len(before), 'earlier call')} ({', '.join(ops)})"
    if not blamed or len(ops) > 1 or ops == [failure.case.op]:
        return Diagnosis.occasional("state", f"only after {calls}", failure, before)
    cause = f"it damages the runtime: {failure.case.op} fails only after {calls}"
    return replace(Diagnosis.occasional("state", cause, failure, before), culprit=ops[0])


def shrink_and_confirm(
    attempt: Attempt,
    failure: Outcome,
    persists: Callable[[Outcome], bool],
    start: Outcome | None = None,
) -> Diagnosis | None:
    mismatch = failure.fault
    hangs = 6 + (len(failure.case.graph.nodes) if failure.case.graph else 0)  # a step drops one
    budget = Budget(workers=hangs, seconds=HANG_SECONDS) if mismatch.kind == "timeout" else Budget()
    shrinker = Shrinker(attempt, start or failure, persists, budget, like=failure)
    smallest = shrinker.shrink()
    # A choice that shrinking changed fails both ways, so the finding must not depend on it.
    traits = shrinker.essential_traits() & failure.traits
    confirmed = attempt(smallest.subject, fresh=True)
    if not mismatch.like(confirmed.mismatch):
        return None
    found = Diagnosis.of(confirmed)
    traits -= {PASS + name for name in set(smallest.passes or ()) - set(found.passes)}
    return replace(found, traits=traits, symptom=found.symptom.joined(mismatch.symptom))


def answer_varies(attempt: Attempt, failures: Sequence[Outcome]) -> bool:
    """Say whether any of these calls answers otherwise with other junk in memory."""
    for failure in (failure for failure in failures if not failure.answer.fatal):
        mismatch = failure.fault
        for junk in (OTHER_JUNK, JUNK) if mismatch.kind == "value" else (OTHER_JUNK,):
            again = attempt(failure.subject, junk=junk, like=failure)
            pairs = zip(failure.answer.outputs or (), again.answer.outputs or (), strict=False)
            if not mismatch.like(again.mismatch) or not all(identical(*pair) for pair in pairs):
                return True
    return False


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
    """Return every failure met while shrinking one, among which other forms are likeliest."""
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
