"""The ops suite: generated cases of one op on one backend."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from ...core.baseline.entries import Known
from ...core.results import Finding, Result, Status, status_of
from ...reference.cases.traits import traits_of
from ...reference.op import Op
from ...reference.registry import get_op
from ..search.attempt import Outcome, attempt, conclude
from ..search.investigate import explain_note
from ..search.subject import OpSubject
from ..search.triage import Triage
from ..session import Session
from ..workers.runner import Runner
from .sweep import CallTarget, sweep, sweep_priority

_BATCH = 50
_CASES_PER_SHRINK = 60  # about the calls that one takes, so exploring doubles the work
# After so many lost workers the op's remaining cases are skipped: each would take as long.
_MAX_LOSSES = {"timeout": 2, "crash": 8}
_DAMAGING = ("crash", "timeout", "state", "flaky")


def check_op(session: Session, runner: Runner, name: str) -> Result | None:
    """Return the row of one op; None if the backend doesn't speak its family."""
    op = get_op(name)
    if op.family not in runner.families:
        return None
    row = Result("ops", runner.name, name, Status.MISSING)
    if name not in runner.description.ops:
        lost = Finding("missing", name, "the baseline has this op, and the backend no longer does")
        expected = session.baseline.expects(row)
        return replace(row, status=Status.FAIL, findings=(lost,)) if expected else row
    with runner.small_cases():
        check = _OpCheck(session, runner, op, session.baseline.entries(row, name))
        result = check.run(row, session.cases(op, runner))
    if check.to_sweep:
        target = CallTarget(runner, check.to_sweep.subject)
        return session.baseline.excuse(sweep(runner, target, result))
    return result


def _top_up(batch: deque[OpSubject], source: Iterator[OpSubject]) -> None:
    batch.extend(islice(source, _BATCH - len(batch)))


class _OpCheck:
    def __init__(self, session: Session, runner: Runner, op: Op, known: Iterable[Known]) -> None:
        self._runner = runner
        self._op = op
        explore = session.examples(runner) // _CASES_PER_SHRINK if session.settings.explore else 0
        self._attempt = partial(attempt, runner)
        self._triage = Triage(self._attempt, runner.history, runner.failed, explore)
        for entry in known:
            small = entry.witness
            witness = OpSubject.if_valid(op, small.case, runner.numerics) if small else None
            self._triage.revisit(entry, witness)
        self._counts: Any = Counter()  # by the names of the row's fields
        self._any_judged = False
        self._losses: Counter[str] = Counter()
        self._declined: Counter[str] = Counter()
        self._noted: Counter[str] = Counter()
        self._notes: dict[str, Outcome] = {}
        self._traits: set[str] = set()
        self._worst = 0.0
        self.to_sweep: Outcome | None = None  # a case that passed, to run under the injections

    def run(self, row: Result, cases: Iterable[OpSubject]) -> Result:
        source = iter(cases)
        batch = deque(islice(source, _BATCH))
        while batch:
            upcoming: deque[OpSubject] = deque()
            while batch := self._runnable(batch):
                self._run_until_lost(batch, partial(_top_up, upcoming, source))
            _top_up(batch := upcoming, source)
        findings = self._triage.findings(self._op.name)
        notes = tuple(
            explain_note(self._attempt, outcome, reason, self._noted[reason])
            for reason, outcome in sorted(self._notes.items())
        )
        if any(finding.kind in _DAMAGING for finding in findings):
            self._runner.refresh()  # or the next op's verdict would depend on the order of ops
        status = status_of(findings, judged=self._any_judged)
        return replace(
            row,
            status=status,
            findings=findings,
            notes=(*notes, *self._triage.aftermath),
            fixed=tuple(self._triage.fixed),
            message=self._message(status),
            declined=dict(self._declined.most_common(8)),
            worst=round(self._worst, 4),
            traits=tuple(sorted(self._traits)),
            **self._counts,
        )

    def _message(self, status: Status) -> str:
        if status is Status.UNCOVERED:
            return next(iter(self._declined), "no case had a bound")
        left = self._triage.unexamined
        return f"{left} further failures were not examined" if left else ""

    def _runnable(self, batch: deque[OpSubject]) -> deque[OpSubject]:
        given_up = any(self._losses[kind] >= limit for kind, limit in _MAX_LOSSES.items())
        kept = deque(p for p in batch if not given_up and not self._triage.would_be_fatal(p))
        self._counts["skipped"] += len(batch) - len(kept)
        return kept

    def _run_until_lost(self, batch: deque[OpSubject], meanwhile: Callable[[], None]) -> None:
        lost, judged = False, []
        for answer in self._runner.answers([subject.case for subject in batch]):
            meanwhile()  # the next batch is generated while the worker is busy with this one
            self._tally(outcome := conclude(batch.popleft(), answer))
            if outcome.judged:
                judged.append(outcome.case)
            if answer.fatal and answer.mismatch:
                lost = True
                self._losses[answer.mismatch.kind] += 1
        self._any_judged |= bool(judged)
        self._traits |= traits_of(self._op, *judged)
        if lost or self._triage.is_crowded:
            self._triage.settle()

    def _tally(self, outcome: Outcome) -> None:
        answer, verdict = outcome.answer, outcome.verdict
        self._counts.update(outcome.counts)
        if answer.declined:
            self._declined[answer.declined] += 1
        if verdict.mismatch:
            self._triage.add(outcome)
            return
        self._worst = max(self._worst, verdict.worst)
        if self._runner.injections and outcome.judged:
            self.to_sweep = min(self.to_sweep or outcome, outcome, key=sweep_priority)
        for reason in verdict.notes:
            self._noted[reason] += 1
            if reason not in self._notes or outcome.case.size < self._notes[reason].case.size:
                self._notes[reason] = outcome
