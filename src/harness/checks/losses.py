"""Crashes and hangs that a check met on its way, and that its own findings don't tell of."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from ...core.baseline.entries import form_of
from ...core.baseline.gate import Gate
from ...core.mismatch import FATAL, OCCASIONAL
from ...core.results import Finding, Result
from ...core.settings.options import Suite
from ...core.symptom import Symptom
from ...core.text import one_line
from ..search.attempt import Outcome, attempt, conclude
from ..search.graph_subject import subject_if_valid
from ..search.investigate import Diagnosis, investigate
from ..workers.op_tasks import Answer
from ..workers.runner import Loss, Runner

_DEVICE_LOST = Symptom("the device is lost")  # so that the entry of a plain crash doesn't cover it


def with_losses(runner: Runner, gate: Gate, row: Result) -> Result:
    """Return the row with a finding for each op that crashed or hung without one."""
    findings = list(_unreported(runner, gate, row))
    return row.charged_with(findings) if findings else row


def _unreported(runner: Runner, gate: Gate, row: Result) -> Iterator[Finding]:
    told = {
        finding.witness.case.op if finding.witness else finding.op
        for finding in row.findings
        if finding.kind in (*FATAL, *OCCASIONAL, "contract")
    }
    for loss in list(runner.losses):
        if not loss.case or loss.case.op in told or not (outcome := _outcome(runner, loss)):
            continue
        if entry := gate.entry_for(row, loss.case.op, outcome.failure):
            diagnosis = replace(Diagnosis.of(outcome), traits=entry.traits)
        else:
            diagnosis = investigate(partial(attempt, runner), outcome, loss.history, runner.failed)
        told.add(loss.case.op)
        # In the ops suite the search made the case, so it isn't one of the row's.
        made_up = row.suite == Suite.OPS and diagnosis.repeatable
        yield diagnosis.finding(0 if made_up else 1).known_as(entry)


def lost_device(runner: Runner, loss: Loss, reason: str) -> Finding:
    """Return the finding for a crash or a hang after which the backend would not start."""
    message = f"{loss.mismatch.message}; then the device would not open again: {one_line(reason)}"
    witness = outcome.witness() if (outcome := _outcome(runner, loss)) else None
    op = loss.case.op if loss.case else None
    return Finding(loss.mismatch.kind, op, message, witness=witness, symptom=_DEVICE_LOST)


def charged_to_their_ops(rows: Sequence[Result]) -> list[Result]:
    """Move each crash or hang that another row met to the row of its op, if the run has one."""
    by_key = {(row.suite, row.backend, row.subject): row for row in rows}
    for key, row in list(by_key.items()):
        for finding in row.findings if row.suite in (Suite.CONTRACT, Suite.OPS) else ():
            home = (Suite.OPS, row.backend, finding.op or "")
            if finding.kind == "contract" or home == key or home not in by_key:
                continue
            by_key[key] = by_key[key].keeping(f for f in by_key[key].findings if f is not finding)
            own = by_key[home]
            if not any(form_of(own, other).covers(finding.failure) for other in own.findings):
                by_key[home] = own.charged_with([finding])
    return list(by_key.values())


def _outcome(runner: Runner, loss: Loss) -> Outcome | None:
    subject = loss.case and subject_if_valid(loss.case, runner.numerics)
    return conclude(subject, Answer(mismatch=loss.mismatch, fatal=True)) if subject else None
