"""Replaying a case file: the regressions suite, and `kernelproof replay`."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from ...core.case import Case, CaseFile
from ...core.dtypes import dtype_name
from ...core.errors import UsageError
from ...core.numerics import LIBRARY, MODELS
from ...core.results import Finding, Result, Status, status_of
from ...reference.oracle.judge import judge
from ...reference.registry import get_op
from ..search.attempt import Prepared, attempt
from ..search.investigate import HANG_SECONDS, Diagnosis
from ..session import Session
from ..workers.runner import Runner
from .sweep import sweep_case

_TINY = 1024  # elements, in and out


@dataclass(frozen=True)
class SavedCase:
    subject: str
    prepared: Prepared
    before: tuple[Case, ...]

    @property
    def is_tiny(self) -> bool:
        outputs = sum(output.value.size for output in self.prepared.expected(LIBRARY))
        return not self.before and self.prepared.case.size + outputs <= _TINY


def load_case(path: Path, subject: str | None = None) -> SavedCase:
    """Raises UsageError with the path and the field at fault."""
    stored = CaseFile.read(path)
    try:
        prepared = _prepare(stored.case)
        before = tuple(_prepare(case).case for case in stored.before)
        if stored.expected is not None:
            _check_expected(prepared, stored)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return SavedCase(subject or str(path), prepared, before)


def _prepare(case: Case) -> Prepared:
    try:
        op = get_op(case.op)
    except UsageError as error:
        raise UsageError(f"op: {error}") from None
    prepared = Prepared(op, op.complete(case))
    prepared.vet(LIBRARY)
    return prepared


def _check_expected(prepared: Prepared, stored: CaseFile) -> None:
    """A file that contradicts the reference must not get a correct backend blamed."""
    op, case, claimed = prepared.op, prepared.case, stored.expected or ()
    if [dtype_name(x) for x in claimed] == [output.dtype for output in prepared.expected(LIBRARY)]:
        verdicts = (judge(op, case, m, prepared.expected(m), claimed) for m in MODELS.values())
        if any(verdict.mismatch is None for verdict in verdicts):
            return
    mismatch = judge(op, case, LIBRARY, prepared.expected(LIBRARY), claimed).mismatch
    assert mismatch
    raise UsageError(
        f"expected: disagrees with the reference ({mismatch.message}); correct it or remove it"
    )


def replay_case(session: Session, runner: Runner, saved: SavedCase) -> Result | None:
    op = saved.prepared.op
    if op.family not in runner.families:
        return None
    result = Result("regressions", runner.name, saved.subject, Status.MISSING)
    if op.name not in runner.description.ops:
        return replace(result, message=f"it has no kernel for {op.name}")
    if saved.before:
        runner.refresh()
    before = [case for case in saved.before if case.op in runner.description.ops]
    entries = session.baseline.entries(runner.name, op.name)
    hangs = any(entry.covers("timeout", saved.prepared.traits) for entry in entries)
    with runner.small_cases() if saved.is_tiny else nullcontext():
        outcome = attempt(runner, saved.prepared, before, HANG_SECONDS if hangs else None)
    witness, verdict = outcome.witness(before), outcome.verdict
    findings: tuple[Finding, ...] = ()
    if mismatch := outcome.mismatch:
        kind = "state" if before else mismatch.kind
        finding = Diagnosis(kind, mismatch.message, outcome.traits, witness).finding()
        for entry in entries:
            if entry.covers(kind, outcome.traits):
                finding = replace(finding, known=True, reason=entry.reason, link=entry.link)
        findings = (finding,)
    notes = [Diagnosis("value", note, outcome.traits, witness) for note in sorted(verdict.notes)]
    result = replace(
        result,
        status=status_of(findings, judged=outcome.judged),
        cases=1,
        findings=findings,
        notes=tuple(note.finding() for note in notes),
        message=outcome.answer.declined or "",
        on_host=int(outcome.answer.on_host),
        elements=verdict.elements,
        unjudged=verdict.unjudged,
        worst=round(verdict.worst, 4),
    )
    if runner.faults and result.status is Status.PASS:
        return session.baseline.excuse(sweep_case(runner, saved.prepared).add_to(result))
    return result
