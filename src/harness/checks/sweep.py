"""The rule under an injected failure, and its sweep over the points at which one can strike.

A backend gives the right answer or a clear error, in time, leaks nothing, and works afterwards.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from ...core.mismatch import Mismatch
from ...core.profile import SWEEP
from ...core.results import Finding, Result, status_of
from ...core.symptom import Symptom
from ...core.text import joined, one_line, plural
from ..search.attempt import Outcome, conclude
from ..search.subject import Subject
from ..workers.injection_tasks import Aftermath, call_under
from ..workers.op_tasks import Answer
from ..workers.runner import Runner
from ..workers.worker import WorkerLost

_CALL_POINTS = (1, 2, 3, 4, 6, 9)  # tried in turn, until one is past the op's last call
_WHEN = {
    "fail_allocation": "with allocation {} failing",
    "fail_link": "with link {} failing",
    "lose_context": "with the context lost at launch {}",
}


@dataclass(frozen=True)
class InjectedRun:
    """The outcome of one run with an injected failure."""

    struck: bool
    breaches: Sequence[Mismatch]  # a hang, a wrong answer, or an error that isn't clear
    clear_error: str | None
    leaked: int
    finding: Callable[[Mismatch, str], Finding]  # given the condition under which it was seen
    place: Mapping[str, str | None] = field(default_factory=dict)  # of the strike


class Target(Protocol):
    """What failures are injected into: one call of an op, or a model's load and warm-up."""

    strict: bool  # even a clear error is a finding

    def points(self, injection: str) -> Sequence[int] | Finding:
        """Return the points worth trying, or the finding if it fails with nothing injected."""

    def run(self, injection: str | None = None, point: int = 0) -> InjectedRun:
        """Run the subject once. With no injection it meets the state that the last run left."""


def sweep(runner: Runner, target: Target, row: Result, *, until_failure: bool = False) -> Result:
    """Return the row with what each of the profile's injections does to the target."""
    trials: list[dict[str, object]] = []
    findings: dict[tuple[str, str], Finding] = {}  # one of each kind for each injection
    remarks = [row.message]
    for injection, at in runner.injections.items():
        if isinstance(points := target.points(injection), Finding):
            findings[injection, points.kind] = points
            runner.reset()
            break
        for index, point in enumerate((points or [1]) if at == SWEEP else [at]):
            ran, condition = target.run(injection, point), _WHEN[injection].format(point)
            if not ran.struck:
                remarks.append("" if index else f"not tested {condition}, as it makes no such call")
                break
            breaches = list(ran.breaches) or list(_unfit_afterwards(target.run()))
            errors = [Mismatch.error(ran.clear_error)] if ran.clear_error else []
            leaks = [_leak(ran.leaked, ran.clear_error)] if ran.leaked else []
            told = ", ".join(breach.kind for breach in breaches + ([] if errors else leaks))
            outcome = told or ran.clear_error or "the right answer"
            trials.append({"fault": injection, "point": point, **ran.place, "outcome": outcome})
            for mismatch in (errors if target.strict else []) + breaches + leaks:
                # Its symptom is the injection, so that its entry excuses nothing without one.
                found = replace(ran.finding(mismatch, condition), symptom=Symptom(injection))
                findings.setdefault((injection, mismatch.kind), found)
            if breaches:
                runner.reset()  # and each further point would cost a worker too
            if breaches or (until_failure and findings):
                break
    every = (*row.findings, *findings.values())
    row = replace(row, message=joined(*remarks), details={**row.details, "faults": trials})
    return replace(row, status=status_of(every), findings=every) if findings else row


def _unfit_afterwards(again: InjectedRun) -> Iterator[Mismatch]:
    if problem := again.breaches[0].message if again.breaches else again.clear_error:
        yield Mismatch("state", f"it does not work again afterwards: {problem}")


def _leak(count: int, error: str | None) -> Mismatch:
    after = f" after the error `{one_line(error, 160)}`" if error else ""
    return Mismatch("leak", f"it leaks {plural(count, 'buffer')}{after}")


def sweep_priority(outcome: Outcome) -> tuple[bool, bool, int]:
    """Rank a case that passed, the best to sweep first: on the device, not all zeros, small."""
    outputs, expected = outcome.answer.outputs or (), outcome.subject.expectation.outputs
    visible = any(x.dtype != object and np.any(x) for x in outputs) and not outcome.verdict.notes
    plain = not outcome.verdict.unjudged and not any(x.open for x in expected)
    return outcome.answer.on_host, not (visible and plain), abs(outcome.case.size - 16)


@dataclass
class CallTarget:
    """One call of an op, which has passed with nothing injected."""

    runner: Runner
    subject: Subject
    strict: bool = False

    def points(self, injection: str) -> Sequence[int]:
        return _CALL_POINTS

    def run(self, injection: str | None = None, point: int = 0) -> InjectedRun:
        case = self.runner.as_sent(self.subject.case)
        try:
            ((given, after),) = self.runner.stream(call_under, case, injection, point)
        except WorkerLost as lost:
            given, after = Answer(mismatch=lost.mismatch, fatal=True), Aftermath(struck=True)
        outcome = conclude(self.subject, given._replace(leaked=0))
        breaches = [Mismatch("timeout", after.hang)] if after.hang else []
        if wrong := given.mismatch if given.fatal else outcome.mismatch:
            silent = "" if given.outputs is None else "no error, but a "
            breaches.append(replace(wrong, message=silent + wrong.message))

        def finding(mismatch: Mismatch, condition: str) -> Finding:
            message = f"{condition}: {mismatch.message}"
            return Finding(mismatch.kind, case.op, message, witness=outcome.witness())

        return InjectedRun(after.struck, breaches, given.declined, after.leaked, finding)
