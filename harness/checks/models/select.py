"""Choosing the first backend on which a model loads, warms up and answers rightly."""

from collections.abc import Sequence

from ....core.errors import one_line
from ....core.results import Finding, Result, Status
from ...session import Session
from ...workers.runner import Runner
from .reference_run import ModelCase
from .subjects import full_check, quick_check


def objection(session: Session, runner: Runner, case: ModelCase) -> str | None:
    """Why the model should not run on this backend. None if it should."""
    family = runner.spec.family
    row = None
    if not family or case.for_families({family}):
        row = quick_check(session, runner, case)
    if row is None:
        return "it doesn't run models of this format"
    if row.status is Status.UNAVAILABLE:
        return one_line(f"unavailable: {row.message}")
    compared = row.details.get("end_to_end")
    if compared is None or _against([row]):
        return _against([row]) or one_line(row.message or row.status)
    if "inconclusive" not in compared:
        return None
    # Rounding alone changes an output, so only its nodes can tell.
    rows = full_check(session, runner, case)
    undecided = (one_line(r.message or r.status) for r in rows if not r.status.judged)
    return _against(rows) or next(undecided, None)


def _against(rows: Sequence[Result]) -> str | None:
    """A leak is a fault, but the model does load, warm up and answer."""
    found = [finding for row in rows for finding in row.findings if finding.kind != "leak"]
    return "; ".join(map(_told, found[:3])) or None


def _told(finding: Finding) -> str:
    where = f" at the node {finding.node}" if finding.node else ""
    return one_line(f"{finding.kind}{where}: {finding.message}")
