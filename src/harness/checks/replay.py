"""Replaying a case file: the regressions suite, and `kernelproof replay`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...core import Array, Case, CaseFile
from ...core.errors import UsageError, naming
from ...core.numerics import LIBRARY, NUMERIC_MODELS
from ...core.record import Failure, Record, fingerprint
from ...core.results import Finding, Result, Run, Status, status_of
from ...core.settings.options import Suite
from ...reference.family import family_of
from ...reference.registry import get_op
from ..search.attempt import attempt
from ..search.graph_subject import subject_of
from ..search.investigate import HANG_SECONDS, Diagnosis
from ..search.subject import Subject
from ..session import Session
from ..workers.runner import Runner
from .graphs.examining import Examiner
from .guard import guarded
from .sweep import CallTarget, sweep

_TINY = 1024  # elements, in and out
# As in a model. A replay takes about 85 bytes for each element of output, so 5.7 GB at most.
_MOST_OUTPUT = 2**26


@dataclass(frozen=True)
class SavedCase:
    name: str
    subject: Subject
    before: tuple[Case, ...]
    is_users: bool = False  # kept to hold a fault fixed, so a backend may not decline it

    @property
    def family(self) -> str:
        return family_of(self.subject.case.op).name

    @property
    def is_tiny(self) -> bool:
        outputs = sum(output.value.size for output in self.subject.expectation.outputs)
        return not self.before and self.subject.case.size + outputs <= _TINY


def load_case(path: Path, name: str | None = None, *, is_users: bool = True) -> SavedCase:
    """Read a case file and check it against the reference. Raises UsageError."""
    stored = CaseFile.read(path)
    with naming(path):
        subject, *before = map(_subject_of, (stored.case, *stored.before))
        if stored.expected is not None:
            _check_expected(subject, stored.expected)
    calls = tuple(earlier.case for earlier in before)
    return SavedCase(name or str(path), subject, calls, is_users)


def _subject_of(case: Case) -> Subject:
    if not case.graph:
        with naming("op"):
            get_op(case.op)
    return subject_of(case, LIBRARY, _MOST_OUTPUT)


def _check_expected(subject: Subject, claimed: Sequence[Array]) -> None:
    """Refuse outputs that contradict the reference, which would get a correct backend blamed."""
    verdicts = (subject.under(each).expectation.judge(claimed) for each in NUMERIC_MODELS.values())
    if (mismatch := next(verdicts).mismatch) and all(verdict.mismatch for verdict in verdicts):
        raise UsageError(
            f"expected: disagrees with the reference ({mismatch.message}); correct it or remove it"
        )


def replay_everywhere(session: Session, cases: Sequence[SavedCase]) -> Run:
    def replay_all(runner: Runner) -> Iterator[Result | None]:
        for saved in cases:
            check = partial(replay_case, session, runner, saved, strict=True)
            yield guarded(session, runner, Suite.REGRESSIONS, saved.name, check)

    families = {saved.family for saved in cases}
    return session.run_in_turn(lambda family: family in families, replay_all)


def replay_case(
    session: Session, runner: Runner, saved: SavedCase, *, strict: bool = False
) -> Result | None:
    """Return a saved case's row. If `strict`, a clear error at a profile's limit fails it."""
    op, is_graph = saved.subject.case.op, bool(saved.subject.case.graph)
    if saved.family not in runner.families:
        return None
    result = Result(Suite.REGRESSIONS, runner.name, saved.name, Status.MISSING)
    if not is_graph and op not in runner.description.ops:
        result = replace(result, message=f"it has no kernel for {op}")
        return _declined(result, op) if saved.is_users and runner.spec.required else result
    subject = saved.subject.under(runner.numerics_for(saved.subject.case))
    before = [case for case in saved.before if case.graph or case.op in runner.description.ops]
    gate, name = session.gate(runner), fingerprint([*before, subject.case])
    (earlier,) = gate.before(result).block(name, 1)
    hang = gate.rule(result, op, Failure("timeout", None, subject.traits), earlier)
    cap = HANG_SECONDS if hang.known and hang.entry and hang.entry.kind == "timeout" else math.inf
    with runner.limited_cpu_time() if saved.is_tiny else nullcontext():
        run = Examiner(runner) if is_graph else partial(attempt, runner)
        outcome = run(subject, before, cap=cap, fresh=bool(saved.before))
    if is_graph:
        runner.losses.clear()
    witness, verdict = outcome.witness(before), outcome.verdict
    findings: tuple[Finding, ...] = ()
    result_of_case = outcome.result
    if outcome.mismatch:
        found = Diagnosis.of(outcome)
        if before:
            after = Diagnosis.occasional("state", "after its earlier calls", outcome, before)
            found = replace(after, traits=outcome.traits)
        findings = (found.finding(),)
        result_of_case = findings[0].failure
    elif strict and outcome.answer.by_profile:
        message = f"it declines: {outcome.answer.declined}"
        findings = (Finding("error", op, message, witness=witness),)
    notes = [Diagnosis("value", note, outcome.traits, witness) for note in sorted(verdict.notes)]
    unjudged = Status.UNCOVERED if outcome.answer.outputs is None else Status.INCONCLUSIVE
    result = replace(
        result,
        status=status_of(findings) if outcome.judged or findings else unjudged,
        findings=findings,
        notes=tuple(note.finding() for note in notes),
        message=outcome.answer.declined or (outcome.alone and f"{outcome.alone} is wrong alone"),
        record=Record(op, blocks={name: [result_of_case]}),
        worst=round(verdict.worst, 4),
        **outcome.counts,
    )
    # One of the default backends needn't have every dtype, and a profile's limits were asked for.
    spared = outcome.answer.by_profile or (outcome.answer.unclaimed and not runner.spec.required)
    if saved.is_users and outcome.answer.declined and not spared:
        return _declined(result, op)
    if runner.injections and result.status is Status.PASS and not is_graph:
        result = sweep(runner, CallTarget(runner, subject), result)
    return result


def _declined(row: Result, op: str) -> Result:
    finding = Finding("missing", op, f"it declines a saved case: {row.message}")
    return replace(row, status=Status.FAIL, findings=(finding,))
