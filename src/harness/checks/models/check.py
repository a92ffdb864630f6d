"""One model on one backend: does it load, does it warm up, is it right, and which node is not?"""

from dataclasses import replace
from functools import partial
from typing import Self

from kernelproof.core.results import Finding, Result, Status
from kernelproof.core.settings.options import Suite
from kernelproof.core.text import joined
from kernelproof.harness.session import Session
from kernelproof.harness.workers.runner import Runner
from kernelproof.reference.oracle.envelope import Comparison

from . import rows
from .outputs.end_to_end import Evidence, Judgement, end_to_end, unjudged_outputs
from .outputs.warmup import add_other_inputs, warm_evidence
from .preflight import preflight
from .runs.phases import REAL, Exercise
from .runs.runs import ModelRuns
from .trace.case import ModelCase

_SEE_WARMUP = "its nodes were judged with nothing injected; the injections struck in its warm-up"


class ModelCheck:
    """Gives the rows of one model on one backend, from the runs that they have in common."""

    def __init__(self, session: Session, runner: Runner, case: ModelCase) -> None:
        self._runner, self._gate = runner, session.gate(runner)
        self._budget = session.settings.warmup_budget
        self._preflight = preflight(runner, case)
        self._runs = ModelRuns(runner, self._preflight)
        self._entry_for = partial(self._gate.entry_for, self._blank(Suite.MODELS))
        self._judgement = Judgement(self._runs, self._entry_for)
        self._known_nodes: dict[str, Finding] = {}  # by kind, if `judge` found nothing new

    @classmethod
    def of(cls, session: Session, runner: Runner, case: ModelCase) -> Self | None:
        """Return the check; None if the model has no form in ops that the backend has."""
        spoken = case.for_families(runner.families)
        return cls(session, runner, spoken) if spoken else None

    def judge(self) -> Result:
        """Return the models row: each node alone, and a cold run end to end."""
        return self._refused(Suite.MODELS) or self._injected(self._judge(), self._runs.cold)

    def warmup(self) -> Result:
        """Return the warmup row: runs on zeros, on the real inputs and at other shapes."""
        if refused := self._refused(Suite.WARMUP, reported=False):
            return refused
        runs, warm = self._runs, self._runs.warm_up()
        cold = None if warm.failure else runs.cold
        seen = warm_evidence(runs, self._judgement, cold, self._budget)
        seen.remarks += runs.declined_shapes
        if not warm.failure or any(map(warm.outputs, [*runs.others, *runs.steps, *runs.samples])):
            add_other_inputs(seen, runs, self._judgement, self._entry_for)
        if not warm.failure and (unpinned := runs.unpinned()) and unpinned.failure:
            seen.findings.append(unpinned.failure)
        seen.findings = [f.known_as(self._known_nodes.get(f.kind)) for f in seen.findings]
        return self._injected(self._row(Suite.WARMUP, seen), warm)

    def both(self) -> tuple[Result, Result]:
        """Return the models row and the warmup row, with the warm-up in the freshest worker."""
        if self._preflight.obstacle:
            return self.judge(), self.warmup()
        self._runs.warm_up()
        judged = self._judge()
        if self._runner.injections and judged.status.judged:
            judged = replace(judged, message=joined(judged.message, _SEE_WARMUP))
        return judged, self.warmup()

    def quick(self) -> tuple[Result, Comparison | None]:
        """Load, warm up and judge end to end, with no run node by node."""
        if refused := self._refused(Suite.WARMUP):
            return refused, None
        case, warm = self._runs.case, self._runs.warm_up(reloads=0, reshaping=False)
        seen = warm_evidence(self._runs, self._judgement, None, self._budget)
        if got := warm.outputs(REAL):
            seen.comparison = case.envelope(self._runner.model_numerics).compare(got)
        comparison, overflow = seen.comparison, self._judgement.overflow
        if comparison and case.opinions and case.opinions.lacking:
            comparison.inconclusive[:] = case.trace.outputs  # it is compared with itself
        seen.unjudged = unjudged_outputs(comparison) if comparison else ""
        if comparison and comparison.mismatch and not overflow:
            seen.findings.append(end_to_end(comparison.mismatch))
        seen.add_overflow(overflow)
        return self._injected(self._row(Suite.WARMUP, seen), warm, until_failure=True), comparison

    def _judge(self) -> Result:
        nodes = self._judgement.nodes
        row = self._row(Suite.MODELS, self._judgement.evidence, by_nodes=bool(nodes.stepwise))
        if row.status is Status.KNOWN:
            self._known_nodes = {finding.kind: finding for finding in row.findings if finding.node}
        return rows.with_nodes(row, self._runs, nodes)

    def _blank(self, suite: str) -> Result:
        return Result(suite, self._runner.name, self._runs.case.subject, Status.PASS)

    def _refused(self, suite: str, *, reported: bool = True) -> Result | None:
        """Return the row if the backend can't even try. Only one row reports a missing kernel."""
        if not (obstacle := self._preflight.obstacle):
            return None
        must_run = reported and self._runs.case.shipped
        row = rows.obstacle_row(self._blank(suite), obstacle, must_run=must_run)
        row = rows.with_sources(row, self._runs.case.model)
        return self._gate.excuse(row) if obstacle.missing else row

    def _row(self, suite: str, seen: Evidence, *, by_nodes: bool = False) -> Result:
        row = rows.evidence_row(self._blank(suite), self._runs, seen, by_nodes=by_nodes)
        return self._gate.excuse(rows.with_sources(row, self._runs.case.model))

    def _injected(self, row: Result, ran: Exercise, *, until_failure: bool = False) -> Result:
        if not self._runner.injections:
            return row
        return self._gate.excuse(rows.with_injections(row, self._runs, ran, until_failure))
