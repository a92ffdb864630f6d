"""One model on one backend: does it load, does it warm up, is it right, and which node is not?"""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any, Self
from weakref import WeakSet

from ....backends.base import ModelSupport
from ....core.mismatch import Mismatch
from ....core.results import Finding, Result, Status, status_of
from ....models.inputs import another, zeros_like
from ....models.model import Tensors
from ....models.source import UNOPTIMIZED
from ...session import Session
from ...workers import model_tasks as tasks
from ...workers.runner import Runner
from ...workers.worker import WorkerLost
from . import warmup
from .envelope import DESCRIPTION, Comparison
from .nodes import NodeJudge
from .phases import Exercise, exercise
from .reference_run import NONSENSE, ModelCase
from .warmup import COLD, REAL, RELOADS, SECOND, ZEROS

_NAMED = 5  # nodes, in a message
_USED: WeakSet[Runner] = WeakSet()  # whose worker may have run a model


class ModelCheck:
    """Each method gives one row of the results. They share the runs that they have in common."""

    def __init__(self, session: Session, runner: Runner, case: ModelCase) -> None:
        self._first = runner not in _USED
        _USED.add(runner)
        self._session = session
        self._runner = runner
        self._case = case
        self._warm: Exercise | None = None
        self._judged: Result | None = None

    @classmethod
    def of(cls, session: Session, runner: Runner, case: ModelCase) -> Self | None:
        """None if the model has no form in ops that the backend speaks."""
        spoken = case.for_families(runner.families)
        return cls(session, runner, spoken) if spoken else None

    def both(self) -> tuple[Result, Result]:
        """The rows of the models and warmup suites, with the warm-up in the freshest worker."""
        if not self._preflight("warmup", reported=False):
            self._warm_up()
        return self.judge(), self.warmup()

    def quick(self) -> Result:
        """Load, warm up and judge end to end, with no run node by node."""
        if refused := self._preflight("warmup", reported=True):
            return refused
        warm = self._warm_up(reloads=0)
        findings = self._warmup_findings(warm, None)
        comparison = self._compare(warm.outputs(REAL))
        if comparison and comparison.mismatch:
            findings.append(_end_to_end(comparison.mismatch))
        judged = bool(comparison and comparison.judged)
        return self._row("warmup", warm, findings, warmup.leaks(warm)[1], comparison, judged=judged)

    def warmup(self) -> Result:
        if refused := self._preflight("warmup", reported=False):
            return refused
        warm = self._warm_up()
        findings = self._warmup_findings(warm, None if warm.failure else self._cold)
        causes = {f.kind: f for f in self._judged.findings if f.node} if self._judged else {}
        if self._judged and self._judged.status is Status.KNOWN:
            findings = [_known_as(f, causes.get(f.kind)) for f in findings]
        return self._row("warmup", warm, findings, warmup.leaks(warm)[1], None)

    def judge(self) -> Result:
        if refused := self._preflight("models", reported=True):
            return refused
        cold = self._cold
        got = cold.outputs(COLD)
        comparison = self._compare(got)
        natively = self._support.native and got is not None
        nodes = NodeJudge(
            self._runner,
            self._session.baseline,
            self._support.outside_kernels,
            ran_natively=natively,
        )
        stepwise = self._node_by_node(nodes) if self._support.node_by_node else None
        findings, notes = list(nodes.findings.values()), list(nodes.notes.values())
        remarks = []
        if cold.declined and nodes.declined and not self._may_decline(cold):
            findings += nodes.refusals()
        elif cold.failure and not _explained(cold.failure, findings):
            findings += [] if self._may_decline(cold) else [cold.failure]
        if got and comparison and (mismatch := comparison.mismatch):
            if any(finding.kind != "leak" for finding in findings):
                remarks.append(f"end to end: {mismatch.message}")
            elif stepwise and not self._compare_with(got, stepwise).mismatch:
                # Every node is within its bound, and the model gives what its nodes give.
                notes.append(replace(_end_to_end(mismatch), message=_SENSITIVE + mismatch.message))
            else:
                findings.append(_end_to_end(mismatch))
        if (
            findings
            and stepwise
            and not nodes.findings
            and not cold.declined
            and self._is_right_unoptimized()
        ):
            findings = [replace(f, message=_OPTIMIZED + f.message) for f in findings]
            remarks.append("it passes with graph optimisation off")
        if self._support.node_by_node and stepwise is None:
            remarks.append("some nodes were not reached")
        judged = bool(comparison and (comparison.judged or (stepwise and nodes.rows)))
        row = self._row("models", cold, findings, notes, comparison, remarks, judged=judged)
        counts = nodes.counts
        self._judged = replace(
            row,
            cases=row.cases + counts["cases"],
            declined=dict(Counter(f.message for f in nodes.declined.values()).most_common(8)),
            skipped=counts["skipped"],
            on_host=counts["on_host"],
            elements=counts["elements"],
            unjudged=counts["unjudged"],
            worst=nodes.worst,
            details={**row.details, "nodes": list(nodes.rows.values())},
        )
        return self._judged

    def _is_right_unoptimized(self) -> bool:
        """End to end, on a backend that can load the model with graph optimisation off."""
        case, source = self._case, self._case.model.source
        source = replace(source, format=source.format + UNOPTIMIZED)
        if isinstance(asked := self._ask(source.format), tasks.Failed) or not asked.native:
            return False
        self._runner.reset()
        ran = exercise(self._runner, case, {COLD: case.feeds}, native=True, source=source)
        comparison = self._compare(ran.outputs(COLD))
        return bool(comparison and comparison.judged and not (comparison.mismatch or ran.failure))

    @cached_property
    def _asked(self) -> ModelSupport | tasks.Failed:
        return self._ask(self._case.model.source.format)

    def _ask(self, model_format: str) -> ModelSupport | tasks.Failed:
        needs = frozenset(self._case.trace.needs)
        try:
            (answer,) = self._runner.stream(tasks.support, model_format, needs)
        except WorkerLost as lost:
            return tasks.Failed(Mismatch(lost.kind, str(lost)))
        return answer

    @property
    def _support(self) -> ModelSupport:
        assert isinstance(self._asked, ModelSupport)
        return self._asked

    def _preflight(self, suite: str, *, reported: bool) -> Result | None:
        """The row, if the backend cannot even try. `reported` gives it the findings."""
        row = Result(suite, self._runner.name, self._case.subject, Status.MISSING)
        if isinstance(asked := self._asked, tasks.Failed):
            message = f"during preflight: {asked.mismatch.message}"
            found: tuple[Finding, ...] = (Finding(asked.mismatch.kind, None, message),)
            return replace(row, status=Status.FAIL, findings=found)
        if asked.missing:
            needs = {op: self._case.trace.needs[op] for op in sorted(asked.missing)}
            row = replace(row, message=f"it has no kernel for {', '.join(needs)}")
            if reported and self._case.shipped:
                found = tuple(_missing(op, nodes) for op, nodes in needs.items())
                row = replace(row, status=Status.FAIL, findings=found, details={"missing": needs})
            return self._session.baseline.excuse(row)
        if not asked.native and not asked.node_by_node:
            return replace(row, status=Status.UNCOVERED, message=asked.remark)
        return None

    def _warm_up(self, reloads: int = RELOADS) -> Exercise:
        if self._warm is None:
            feeds = self._case.feeds
            runs = {ZEROS: zeros_like(feeds), REAL: feeds, SECOND: another(feeds)}
            self._warm = self._exercise(runs, reloads)
            while (phase := self._warm.failed_in) in runs and not self._valid(runs[phase]):
                runs[phase] = feeds  # the model itself refuses those inputs
                self._warm = self._exercise(runs, reloads)
        return self._warm

    def _may_decline(self, ran: Exercise) -> bool:
        case = self._case
        return ran.declined and (not case.shipped or (ran.by_profile and not case.strict))

    def _valid(self, feeds: Tensors) -> bool:
        return feeds is self._case.feeds or self._case.reference(feeds) is not None

    @cached_property
    def _cold(self) -> Exercise:
        warm = self._warm
        if warm and warm.failure and warm.failure.kind == "timeout" and not warm.first(REAL):
            return Exercise([], warm.failure, warm.failed_in)  # it would only hang again
        return self._exercise({COLD: self._case.feeds})

    def _exercise(self, runs: dict[str, Tensors], reloads: int = 0) -> Exercise:
        if self._case.shipped and (self._warm or self._runner.history or not self._first):
            self._runner.reset()
        return exercise(
            self._runner, self._case, runs, native=self._support.native, reloads=reloads
        )

    def _warmup_findings(self, warm: Exercise, cold: Exercise | None) -> list[Finding]:
        budget = self._session.settings.warmup_budget
        findings = [
            *warmup.state_findings(self._case, self._runner.model, warm, cold),
            *warmup.slowness(warm, budget),
            *warmup.leaks(warm)[0],
        ]
        if warm.failure and not self._may_decline(warm):
            findings.insert(0, warm.failure)
        return findings

    def _node_by_node(self, nodes: NodeJudge) -> Tensors | None:
        try:
            return self._case.model.evaluate(nodes, self._case.feeds, lambda: nodes.given_up)
        except NONSENSE:
            if not nodes.notes:
                raise
            return None  # a value that an op leaves open has led to an invalid call

    def _compare(self, got: Tensors | None) -> Comparison | None:
        return None if got is None else self._compare_with(got, None)

    def _compare_with(self, got: Tensors, against: Tensors | None) -> Comparison:
        return self._case.envelope(self._runner.model).compare(got, against)

    def _row(
        self,
        suite: str,
        ran: Exercise,
        findings: list[Finding],
        notes: list[Finding],
        comparison: Comparison | None,
        remarks: list[str] | None = None,
        *,
        judged: bool = True,
    ) -> Result:
        details: dict[str, Any] = warmup.measurements(self._warm or ran)
        details["inputs"] = {name: list(x.shape) for name, x in self._case.feeds.items()}
        remarks = [*(remarks or ()), self._support.remark]
        if comparison:
            details["end_to_end"] = {"tolerance": DESCRIPTION}
            if comparison.judged:
                details["end_to_end"]["worst"] = round(comparison.worst, 4)
            if unsure := comparison.inconclusive:
                details["end_to_end"]["inconclusive"] = unsure
                remarks.append(
                    f"inconclusive end to end, as rounding changes them: {_some(unsure)}"
                )
        if ran.failure and not findings:
            remarks.insert(0, ran.failure.message)
        row = Result(
            suite,
            self._runner.name,
            self._case.subject,
            status_of(tuple(findings), judged=judged and not ran.failure),
            sum(event.outputs is not None for event in ran.finished),
            tuple(findings),
            tuple(notes),
            message="; ".join(filter(None, remarks)),
            details=details,
        )
        return self._session.baseline.excuse(row)


_OPTIMIZED = "only under graph optimisation: "
_SENSITIVE = "every node is within its bound, but the model amplifies their differences: "


def _some(names: list[str]) -> str:
    rest = len(names) - _NAMED
    return ", ".join(names[:_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def _missing(op: str, nodes: list[str]) -> Finding:
    need = "the node" if len(nodes) == 1 else f"{len(nodes)} nodes:"
    message = f"it has no kernel for {op}, needed by {need} {_some(nodes)}"
    return Finding("missing", op, message, nodes[0], count=len(nodes))


def _end_to_end(mismatch: Mismatch) -> Finding:
    return Finding(mismatch.kind, None, f"end to end: {mismatch.message}")


def _explained(failure: Finding, by_node: list[Finding]) -> bool:
    """A wrong shape or index from one node can make a later one raise, or be malformed."""
    if failure.kind in ("error", "value"):
        return any(finding.kind != "leak" for finding in by_node)
    return any(finding.kind == failure.kind for finding in by_node)


def _known_as(finding: Finding, cause: Finding | None) -> Finding:
    return replace(finding, known=True, reason=cause.reason, link=cause.link) if cause else finding
