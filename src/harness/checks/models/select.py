"""Choosing the first backend on which a model loads, warms up and answers rightly."""

from collections.abc import Sequence

from ....core.results import Finding, Result, Status
from ....core.text import one_line
from ...session import Session
from ...workers.runner import Runner
from .check import ModelCheck
from .reference_run import ModelCase
from .subjects import full_check, guarded_check


def objection(session: Session, runner: Runner, case: ModelCase) -> str | None:
    """Return why the model should not run on this backend; None if it should."""
    row = comparison = None
    if not (family := runner.spec.entry.family) or case.for_families({family}):
        row, comparison = guarded_check(session, runner, "warmup", case, ModelCheck.quick)
    if row is None:
        return "it doesn't run models of this format"
    if row.status is Status.UNAVAILABLE:
        return one_line(f"unavailable: {row.message}")
    if comparison is None or _objections([row]):
        return _objections([row]) or one_line(row.message or row.status)
    if not comparison.inconclusive:
        return None
    # Rounding alone changes an output, so only its nodes can tell.
    rows = full_check(session, runner, case)
    undecided = (one_line(r.message or r.status) for r in rows if not r.status.judged)
    return _objections(rows) or next(undecided, None)


def _objections(rows: Sequence[Result]) -> str | None:
    """Describe the first findings, less leaks: with one the model still loads and answers."""
    found = [finding for row in rows for finding in row.faults if finding.kind != "leak"]
    return "; ".join(map(_describe, found[:3])) or None


def _describe(finding: Finding) -> str:
    where = f" at the node {finding.node}" if finding.node else ""
    return one_line(f"{finding.kind}{where}: {finding.message}")
