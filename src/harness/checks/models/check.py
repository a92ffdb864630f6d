"""One model on one backend: does it load, does it warm up, is it right, and which node is not?"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

from ....core.case import Case
from ....core.record import Record, State, fingerprint
from ....core.results import Finding, Result, Status, status_of
from ....core.text import first_few, joined
from ....models.inputs import describe_shapes, zeros_like
from ....models.model import Tensors
from ...session import Session
from ...workers.model_tasks import Failed
from ...workers.runner import Runner
from ..sweep import sweep
from . import half, reference_run, warmup, yardstick
from .envelope import Comparison, Envelope, Spread
from .feeding import on_backend
from .judgement import Evidence, Judgement, end_to_end, unjudged_outputs
from .needs import needs_of
from .opaque import OpaqueFailed, OpaqueMissing
from .phases import Exercise
from .reference_run import ModelCase
from .runs import ModelRuns
from .sweep import ModelTarget
from .warmup import COLD, REAL, ZEROS

_NAMED = 5  # nodes or outputs, in a message
_SEE_WARMUP = "its nodes were judged with nothing injected; the injections struck in its warm-up"


class ModelCheck:
    """Gives the rows of one model on one backend, from the runs that they have in common."""

    def __init__(self, session: Session, runner: Runner, case: ModelCase) -> None:
        self._session = session
        self._runner = runner
        self._gate = session.gate(runner)
        self._stopped: OpaqueFailed | OpaqueMissing | None = None
        try:
            case = on_backend(case, runner)
        except (OpaqueFailed, OpaqueMissing) as error:
            self._stopped = error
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
        seen = self._warm_evidence(self._runs.warm_up(reloads=0, reshaping=False), None)
        if got := seen.ran.outputs(REAL):
            seen.comparison = self._case.envelope(self._runner.model_numerics).compare(got)
        comparison, overflow = seen.comparison, self._judgement.overflow
        if comparison and (self._case.opinions and self._case.opinions.lacking):
            comparison.inconclusive[:] = self._case.trace.outputs  # it is compared with itself
        seen.unjudged = unjudged_outputs(comparison) if comparison else ""
        if comparison and comparison.mismatch and not overflow:
            seen.findings.append(end_to_end(comparison.mismatch))
        seen.add_overflow(overflow)
        return self._swept(self._row("warmup", seen), seen.ran, until_failure=True), comparison

    def warmup(self) -> Result:
        if refused := self._obstacle("warmup"):
            return refused
        warm = self._runs.warm_up()
        seen = self._warm_evidence(warm, None if warm.failure else self._runs.cold)
        seen.remarks += self._runs.declined_shapes
        for phase, case in self._runs.reshaped.items():
            if got := warm.outputs(phase):
                seen.findings += self._faults_at(case, got, seen)
        if not warm.failure and (unpinned := self._runs.unpinned()) and unpinned.failure:
            seen.findings.append(unpinned.failure)
        seen.findings = [f.known_as(self._known_nodes.get(f.kind)) for f in seen.findings]
        return self._swept(self._row("warmup", seen), warm)

    def judge(self) -> Result:
        return self._obstacle("models", reported=True) or self._swept(
            self._judge(), self._runs.cold
        )

    def _judgement_of(self, runs: ModelRuns) -> Judgement:
        row = Result("models", self._runner.name, self._case.subject, Status.PASS)
        return Judgement(self._runner, runs, partial(self._gate.entry_for, row))

    @cached_property
    def _judgement(self) -> Judgement:
        return self._judgement_of(self._runs)

    def _judge(self) -> Result:
        """Judge the model node by node, and a cold run end to end."""
        case, nodes = self._case, self._judgement.nodes
        row = self._row("models", self._judgement.evidence, by_nodes=bool(nodes.stepwise))
        if row.status is Status.KNOWN:
            self._known_nodes = {finding.kind: finding for finding in row.findings if finding.node}
        if on_host := self._runs.host_nodes:
            listed = [{"name": name, "op": op} for name, op in on_host]
            row = replace(row, details={**row.details, "host_nodes": listed})
        failed = row.status is not Status.PASS
        needs = needs_of(self._runner, case, self._runs.cold, self._runs.source, failed=failed)
        # It is one case. How it fails is for the entries, since it may have many findings.
        name = fingerprint([Case(case.subject, case.feeds)])
        record = Record(blocks={name: [State.UNJUDGED if failed else State.PASSED]})
        return replace(nodes.added_to(row, case, needs=needs), record=record)

    def _warm_evidence(self, warm: Exercise, cold: Exercise | None) -> Evidence:
        def compare(real: Tensors, unwarmed: Tensors) -> Comparison:
            return self._judgement.tolerance.compare(real, unwarmed)

        leaks, notes = warmup.leaks(warm)
        findings = [warm.failure] if warm.failure and not self._runs.may_decline(warm) else []
        findings += warmup.state_findings(
            self._case, self._runner.model_numerics, warm, cold, compare
        )
        findings += warmup.slowness(warm, self._session.settings.warmup_budget)
        return Evidence(warm, None, findings + leaks, notes)

    def _faults_at(self, case: ModelCase, got: Tensors, seen: Evidence) -> Iterator[Finding]:
        """Yield what is wrong with the answer that a warm session gave at another shape."""
        first, at = self._judgement.evidence, f"at {describe_shapes(case.feeds)}"
        if not first.comparison or not all(finding.harmless for finding in first.findings):
            return  # it is wrong at the first shape already
        if _is_as_close(got, case.trace.outputs, first.comparison):
            return
        judgement = self._judgement_of(ModelRuns(self._runner, case))
        if found := [finding for finding in judgement.evidence.findings if not finding.harmless]:
            yield from (replace(each, message=f"{at}: {each.message}") for each in found)
        elif mismatch := (comparison := judgement.compare(got)).mismatch:
            yield Finding("state", None, f"{at}, only after another shape: {mismatch.message}")
        elif unjudged := judgement.evidence.unjudged or unjudged_outputs(comparison):
            seen.unjudged = f"{at}: {unjudged}"

    def _obstacle(self, suite: str, *, reported: bool = False) -> Result | None:
        """Return the row if the backend cannot even try. `reported` gives it the findings."""
        row = Result(suite, self._runner.name, self._case.subject, Status.MISSING)
        if isinstance(stopped := self._stopped, OpaqueFailed):
            return replace(row, status=Status.INCONCLUSIVE, message=str(stopped))
        if stopped:
            cause = "" if stopped.failed.declined else f" ({stopped})"
            return self._missing(row, {stopped.op: [stopped.node]}, reported, cause)
        if isinstance(asked := self._runs.preflight, Failed):
            message = f"during preflight: {asked.mismatch.message}"
            found = (Finding(asked.mismatch.kind, None, message),)
            return replace(row, status=Status.FAIL, findings=found)
        if asked.missing:
            needs = {op: self._case.trace.nodes_by_op[op] for op in sorted(asked.missing)}
            return self._missing(row, needs, reported)
        if not asked.native and not asked.node_by_node:
            return replace(row, status=Status.UNCOVERED, message=asked.remark)
        return None

    def _missing(
        self, row: Result, needs: dict[str, list[str]], reported: bool, cause: str = ""
    ) -> Result:
        row = replace(row, message=f"it has no kernel for {', '.join(needs)}")
        if reported and self._case.shipped:
            found = tuple(_missing_kernel(op, nodes, cause) for op, nodes in needs.items())
            row = replace(row, status=Status.FAIL, findings=found, details={"missing": needs})
        return self._gate.excuse(row)

    def _row(self, suite: str, seen: Evidence, *, by_nodes: bool = False) -> Result:
        ran, findings = seen.ran, tuple(seen.findings)
        details: dict[str, Any] = warmup.measurements(self._runs.warm or ran)
        details["inputs"] = {name: list(x.shape) for name, x in self._case.feeds.items()}
        if self._case.digest:
            details["digest"] = self._case.digest
        if others := [describe_shapes(case.feeds) for case in self._runs.reshaped.values()]:
            details["other_shapes"] = others
        excused = ran.failure.message if ran.failure and not findings else ""
        remarks = [excused, *seen.remarks, self._runs.support.remark]
        if comparison := seen.comparison:
            narrow = f", {half.DESCRIPTION}" if self._runner.model_numerics.storage else ""
            basis = yardstick.DESCRIPTION if by_nodes else reference_run.DESCRIPTION + narrow
            details["end_to_end"] = {"tolerance": basis, **comparison.figures()}
        status = status_of(findings, judged=not ran.failure)
        if status is Status.PASS and seen.unjudged:
            status, remarks = Status.INCONCLUSIVE, [seen.unjudged, *remarks]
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


def _is_as_close(got: Tensors, want: Tensors, first: Comparison) -> bool:
    """Say whether an answer is within the relative tolerances that held at the first shape."""
    tolerances = {
        name: Spread.size_of(x).times(first.measured[name].allowed)
        if name in first.measured
        else None
        for name, x in want.items()
    }
    comparison = Envelope(want, tolerances, "").compare(got)
    return not comparison.mismatch and set(comparison.inconclusive) <= set(first.inconclusive)


def _missing_kernel(op: str, nodes: list[str], cause: str) -> Finding:
    need = "the node" if len(nodes) == 1 else f"{len(nodes)} nodes:"
    message = f"it has no kernel for {op}, needed by {need} {first_few(nodes, _NAMED)}{cause}"
    return Finding("missing", op, message, nodes[0], count=len(nodes))
