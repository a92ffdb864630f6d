"""One model on one backend: does it load, does it warm up, is it right, and which node is not?"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

from ....core.case import Case
from ....core.mismatch import Mismatch
from ....core.record import Record, State, fingerprint
from ....core.results import Finding, Result, Status, status_of
from ....core.text import first_few, joined
from ....models.inputs import zeros_like
from ....models.model import Tensors
from ....reference.bounds.storage import OVERFLOW_REASONS
from ...session import Session
from ...workers.model_tasks import Failed
from ...workers.runner import Runner
from ..sweep import sweep
from . import half, warmup
from .envelope import DESCRIPTION, Comparison
from .needs import needs_of
from .nodes import NodeJudge
from .phases import Exercise
from .reference_run import ModelCase
from .runs import ModelRuns
from .sweep import ModelTarget
from .warmup import COLD, REAL, ZEROS

_NAMED = 5  # nodes or outputs, in a message
_OPTIMIZED = "only under graph optimisation: "
_SENSITIVE = "every node is within its bound, but the model amplifies their differences: "
_SEE_WARMUP = "its nodes were judged with nothing injected; the injections struck in its warm-up"


@dataclass
class _Evidence:
    """What a row is made from."""

    ran: Exercise
    comparison: Comparison | None = None
    findings: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    judged: bool = True


class ModelCheck:
    """Gives the rows of one model on one backend, from the runs that they have in common."""

    def __init__(self, session: Session, runner: Runner, case: ModelCase) -> None:
        self._session = session
        self._runner = runner
        self._gate = session.gate(runner)
        self._case = case
        self._runs = ModelRuns(runner, case)
        self._known_nodes: dict[str, Finding] = {}  # by kind, if `judge` found nothing new

    @classmethod
    def of(cls, session: Session, runner: Runner, case: ModelCase) -> Self | None:
        """Return the check; None if the model has no form in ops that the backend speaks."""
        spoken = case.for_families(runner.families)
        return cls(session, runner, spoken) if spoken else None

    def both(self) -> tuple[Result, Result]:
        """Return the models row and the warmup row, with the warm-up in the freshest worker."""
        if self._obstacle("warmup"):
            return self.judge(), self.warmup()
        self._runs.warm_up()
        judged = self._judge()
        if self._runner.injections and judged.status.judged:
            judged = replace(judged, message=joined(judged.message, _SEE_WARMUP))
        return judged, self.warmup()

    def quick(self) -> tuple[Result, Comparison | None]:
        """Load, warm up and judge end to end, with no run node by node."""
        if refused := self._obstacle("warmup", reported=True):
            return refused, None
        seen = self._warm_evidence(self._runs.warm_up(reloads=0), None)
        seen.comparison = comparison = self._runs.compare(seen.ran.outputs(REAL))
        seen.judged = bool(comparison and comparison.judged)
        if comparison and comparison.mismatch and not self._overflow:
            seen.findings.append(_end_to_end(comparison.mismatch))
        self._add_overflow(seen)
        return self._swept(self._row("warmup", seen), seen.ran, until_failure=True), comparison

    def warmup(self) -> Result:
        if refused := self._obstacle("warmup"):
            return refused
        warm = self._runs.warm_up()
        seen = self._warm_evidence(warm, None if warm.failure else self._runs.cold)
        seen.findings = [f.known_as(self._known_nodes.get(f.kind)) for f in seen.findings]
        return self._swept(self._row("warmup", seen), warm)

    def judge(self) -> Result:
        return self._obstacle("models", reported=True) or self._swept(
            self._judge(), self._runs.cold
        )

    def _judge(self) -> Result:
        """Judge a cold run end to end, and then the model node by node."""
        support, cold = self._runs.support, self._runs.cold
        row = Result("models", self._runner.name, self._case.subject, Status.PASS)
        natively = support.native and cold.outputs(COLD) is not None
        entry_for = partial(self._gate.entry_for, row)
        nodes = NodeJudge(self._runner, entry_for, support.outside_kernels, ran_natively=natively)
        stepwise = nodes.walk(self._case) if support.node_by_node else None
        row = self._row("models", self._cold_evidence(nodes, stepwise))
        if row.status is Status.KNOWN:
            self._known_nodes = {finding.kind: finding for finding in row.findings if finding.node}
        failed = row.status is not Status.PASS
        needs = needs_of(self._runner, self._case, cold, self._runs.source, failed=failed)
        # It is one case. How it fails is for the entries, since it may have many findings.
        name = fingerprint([Case(self._case.subject, self._case.feeds)])
        record = Record(blocks={name: [State.UNJUDGED if failed else State.PASSED]})
        return replace(nodes.added_to(row, needs=needs), record=record)

    def _cold_evidence(self, nodes: NodeJudge, stepwise: Tensors | None) -> _Evidence:
        cold = self._runs.cold
        comparison = self._runs.compare(got := cold.outputs(COLD))
        explained = OVERFLOW_REASONS if self._overflow else ()
        notes = [note for (_, reason), note in nodes.notes.items() if reason not in explained]
        seen = _Evidence(cold, comparison, list(nodes.findings.values()), notes)
        if cold.declined and nodes.declined and not self._may_decline(cold):
            seen.findings += nodes.refusals()
        elif cold.failure and not _follows_from(cold.failure, seen.findings):
            seen.findings += [] if self._may_decline(cold) else [cold.failure]
        if comparison and (mismatch := comparison.mismatch):
            from_nodes = self._runs.compare(got, stepwise) if stepwise else None
            if any(finding.kind != "leak" for finding in seen.findings):
                seen.remarks.append(f"end to end: {mismatch.message}")
            elif self._overflow:
                pass  # that is the finding
            elif from_nodes and not from_nodes.mismatch:
                seen.notes.append(Finding(mismatch.kind, None, _SENSITIVE + mismatch.message))
            else:
                seen.findings.append(_end_to_end(mismatch))
        nodes_are_right = stepwise and not nodes.findings and not cold.declined
        if seen.findings and nodes_are_right and self._runs.is_right_unoptimized():
            seen.findings = [replace(f, message=_OPTIMIZED + f.message) for f in seen.findings]
            seen.remarks.append("it passes with graph optimisation off")
        if self._runs.support.node_by_node and stepwise is None:
            seen.remarks.append("some nodes were not reached")
        seen.judged = bool(comparison and (comparison.judged or (stepwise and nodes.rows)))
        self._add_overflow(seen)
        return seen

    def _warm_evidence(self, warm: Exercise, cold: Exercise | None) -> _Evidence:
        leaks, notes = warmup.leaks(warm)
        findings = [warm.failure] if warm.failure and not self._may_decline(warm) else []
        findings += warmup.state_findings(self._case, self._runner.numerics, warm, cold)
        findings += warmup.slowness(warm, self._session.settings.warmup_budget)
        return _Evidence(warm, None, findings + leaks, notes)

    @cached_property
    def _overflow(self) -> Finding | None:
        """The first node to leave the range of the device's storage, if that is narrow."""
        narrow = self._runner.numerics.storage
        return half.first_overflow(self._case.model, self._case.feeds) if narrow else None

    def _add_overflow(self, seen: _Evidence) -> None:
        """Add an overflow as a note, or as a finding if it changes the model's answer."""
        if (overflow := self._overflow) and seen.comparison and seen.comparison.mismatch:
            message = f"{overflow.message}; end to end: {seen.comparison.mismatch.message}"
            seen.findings.insert(0, replace(overflow, message=message))
        elif overflow:
            seen.notes.insert(0, overflow)

    def _obstacle(self, suite: str, *, reported: bool = False) -> Result | None:
        """Return the row if the backend cannot even try. `reported` gives it the findings."""
        row = Result(suite, self._runner.name, self._case.subject, Status.MISSING)
        if isinstance(asked := self._runs.preflight, Failed):
            message = f"during preflight: {asked.mismatch.message}"
            found: tuple[Finding, ...] = (Finding(asked.mismatch.kind, None, message),)
            return replace(row, status=Status.FAIL, findings=found)
        if asked.missing:
            needs = {op: self._case.trace.nodes_by_op[op] for op in sorted(asked.missing)}
            row = replace(row, message=f"it has no kernel for {', '.join(needs)}")
            if reported and self._case.shipped:
                found = tuple(_missing_kernel(op, nodes) for op, nodes in needs.items())
                row = replace(row, status=Status.FAIL, findings=found, details={"missing": needs})
            return self._gate.excuse(row)
        if not asked.native and not asked.node_by_node:
            return replace(row, status=Status.UNCOVERED, message=asked.remark)
        return None

    def _may_decline(self, ran: Exercise) -> bool:
        tolerated = bool(ran.failed and ran.failed.by_profile and not self._case.strict)
        return ran.declined and (tolerated or not self._case.shipped)

    def _row(self, suite: str, seen: _Evidence) -> Result:
        ran, findings = seen.ran, tuple(seen.findings)
        details: dict[str, Any] = warmup.measurements(self._runs.warm or ran)
        details["inputs"] = {name: list(x.shape) for name, x in self._case.feeds.items()}
        excused = ran.failure.message if ran.failure and not findings else ""
        remarks = [excused, *seen.remarks, self._runs.support.remark]
        if comparison := seen.comparison:
            narrow = f", {half.DESCRIPTION}" if self._runner.numerics.storage else ""
            details["end_to_end"] = {"tolerance": DESCRIPTION + narrow}
            if comparison.judged:
                details["end_to_end"]["worst"] = round(comparison.worst, 4)
            if unsure := comparison.inconclusive:
                details["end_to_end"]["inconclusive"] = unsure
                names = first_few(unsure, _NAMED)
                remarks.append(f"inconclusive end to end, as rounding changes them: {names}")
        status = status_of(findings, judged=seen.judged and not ran.failure)
        runs = sum(event.outputs is not None for event in ran.finished)
        row = Result(suite, self._runner.name, self._case.subject, status, runs, findings)
        row = replace(row, notes=tuple(seen.notes), message=joined(*remarks), details=details)
        return self._gate.excuse(row)

    def _swept(self, row: Result, ran: Exercise, *, until_failure: bool = False) -> Result:
        """Return the row with what the profile's injections do to the phases of `ran`."""
        runner, case = self._runner, self._case
        if not runner.injections:
            return row
        if ran.failure:
            remark = "nothing was injected, as it fails without that"
            return replace(row, message=joined(row.message, remark))
        runs = {COLD: case.feeds}
        if ran is self._runs.warm:
            zeros = zeros_like(case.feeds)
            runs = {ZEROS: zeros if case.takes(zeros) else case.feeds, REAL: case.feeds}
        target = ModelTarget(runner, case, runs, self._runs.source, case.strict)
        return self._gate.excuse(sweep(runner, target, row, until_failure=until_failure))


def _missing_kernel(op: str, nodes: list[str]) -> Finding:
    need = "the node" if len(nodes) == 1 else f"{len(nodes)} nodes:"
    message = f"it has no kernel for {op}, needed by {need} {first_few(nodes, _NAMED)}"
    return Finding("missing", op, message, nodes[0], count=len(nodes))


def _end_to_end(mismatch: Mismatch) -> Finding:
    return Finding(mismatch.kind, None, f"end to end: {mismatch.message}", symptom=mismatch.symptom)


def _follows_from(failure: Finding, by_node: list[Finding]) -> bool:
    """Say whether a node explains it: a wrong shape or index can make a later node raise."""
    if failure.kind in ("error", "value"):
        return any(finding.kind != "leak" for finding in by_node)
    return any(finding.kind == failure.kind for finding in by_node)
