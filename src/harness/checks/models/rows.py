"""Step 6: the evidence becomes a row of the results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kernelproof.core import Case
from kernelproof.core.record import Record, State, fingerprint
from kernelproof.core.results import Finding, Result, Status, status_of
from kernelproof.core.text import first_few, joined
from kernelproof.harness.checks.sweep import sweep
from kernelproof.harness.workers.model_tasks import LOAD
from kernelproof.models.inputs import zeros_like
from kernelproof.models.model import Model
from kernelproof.reference.oracle import yardstick
from kernelproof.reference.oracle.sampled import Sampled

from .nodes.report import NodeReport
from .outputs.end_to_end import Evidence
from .preflight import Obstacle
from .runs.injections import ModelTarget
from .runs.phases import COLD, REAL, RUN, SECOND, ZEROS, Exercise
from .runs.runs import ModelRuns
from .trace.case import DESCRIPTION

_NAMED = 5  # nodes, in a message
_IN_HALF = ", and with every tensor rounded to float16: down, up and at random"


def obstacle_row(row: Result, obstacle: Obstacle, *, must_run: bool) -> Result:
    """Return the row of a model that didn't run. If it `must_run`, a missing kernel fails it."""
    if not (missing := obstacle.missing):
        status, findings = obstacle.status, obstacle.findings
        return replace(row, status=status, message=obstacle.message, findings=findings)
    row = replace(row, status=obstacle.status, message=f"it has no kernel for {', '.join(missing)}")
    found = tuple(_missing_kernel(op, nodes, obstacle.message) for op, nodes in missing.items())
    failed = replace(row, status=Status.FAIL, findings=found, details={"missing": missing})
    return failed if must_run else row


def _missing_kernel(op: str, nodes: Sequence[str], cause: str) -> Finding:
    need = "the node" if len(nodes) == 1 else f"{len(nodes)} nodes:"
    message = f"it has no kernel for {op}, needed by {need} {first_few(nodes, _NAMED)}{cause}"
    return Finding("missing", op, message, nodes[0], count=len(nodes))


def evidence_row(row: Result, runs: ModelRuns, seen: Evidence, *, by_nodes: bool = False) -> Result:
    """Return the row with its verdict. `by_nodes` says that its tolerance came from its nodes."""
    ran, findings, case = seen.ran, tuple(seen.findings), runs.case
    details = _measurements(runs.warm or ran)
    details["inputs"] = {name: list(x.shape) for name, x in case.feeds.items()}
    if case.digest:
        details["digest"] = case.digest
    for key, start in (("other_shapes", f"{RUN} at "), ("other_paths", f"{RUN} with ")):
        if told := [phase.removeprefix(start) for phase in runs.others if phase.startswith(start)]:
            details[key] = told
    counts = {"samples": runs.samples and 1 + len(runs.samples), "steps": len(runs.token_phases)}
    details |= {key: count for key, count in counts.items() if count}
    if sampled := [name for name, x in case.trace.outputs.items() if isinstance(x, Sampled)]:
        details["sampled_outputs"] = sampled
    excused = ran.failure.message if ran.failure and not findings else ""
    remarks = [excused, *seen.remarks, runs.support.remark]
    if seen.comparison:
        by_noise = DESCRIPTION + (_IN_HALF if runs.runner.model_numerics.storage else "")
        basis = yardstick.DESCRIPTION if by_nodes else by_noise
        details["end_to_end"] = {"tolerance": basis, **seen.comparison.figures()}
    status = status_of(findings, judged=not ran.failure)
    if status is Status.PASS and seen.unjudged:
        status, remarks = Status.INCONCLUSIVE, [seen.unjudged, *remarks]
    cases = sum(event.outputs is not None for event in ran.finished)
    row = replace(row, status=status, cases=cases, findings=findings, notes=tuple(seen.notes))
    return replace(row, message=joined(*remarks), details=details)


def with_nodes(row: Result, runs: ModelRuns, nodes: NodeReport) -> Result:
    """Return a models row with what became of each node, the model's needs, and its record."""
    if on_host := [{"name": name, "op": op} for name, op in runs.host_nodes]:
        row = replace(row, details={**row.details, "host_nodes": on_host})
    case, failed = runs.case, row.status is not Status.PASS
    # It is one case. How it fails is for the entries, since it may have many findings.
    name = fingerprint([Case(case.subject, case.feeds)])
    record = Record(blocks={name: [State.UNJUDGED if failed else State.PASSED]})
    return replace(nodes.added_to(row, case, needs=runs.needs(failed=failed)), record=record)


def with_injections(row: Result, runs: ModelRuns, ran: Exercise, until_failure: bool) -> Result:
    """Return the row with what the profile's injected failures do to the phases of `ran`."""
    runner, case = runs.runner, runs.case
    if ran.failure:
        remark = "nothing was injected, as it fails without that"
        return replace(row, message=joined(row.message, remark))
    phases = {COLD: case.feeds}
    if ran is runs.warm:
        zeros = zeros_like(case.feeds)
        phases = {ZEROS: zeros if case.takes(zeros) else case.feeds, REAL: case.feeds}
    target = ModelTarget(runner, case, phases, runs.source, case.strict)
    return sweep(runner, target, row, until_failure=until_failure)


def with_sources(row: Result, model: Model) -> Result:
    """Return the row with the user's source line on each finding and note whose node has one."""

    def placed(findings: Sequence[Finding]) -> tuple[Finding, ...]:
        return tuple(replace(each, source=model.sources.get(each.node or "")) for each in findings)

    return replace(row, findings=placed(row.findings), notes=placed(row.notes))


def _measurements(ran: Exercise) -> dict[str, Any]:
    """Return the times and counts that are known, for `Result.details`."""
    runs = [event for event in ran.finished if event.phase in (ZEROS, REAL, SECOND, COLD)]
    times = {"load": loaded.milliseconds} if (loaded := ran.first(LOAD)) else {}
    details: dict[str, Any] = {}
    if runs:
        times["first_run"] = runs[0].milliseconds
        details = {"compiles": runs[-1].usage.compiles, "peak_buffers": runs[-1].usage.peak_buffers}
    if runs[1:]:
        times["steady"] = min(event.milliseconds for event in runs[1:])
    details["times_ms"] = {name: round(value, 1) for name, value in times.items()} or None
    return {key: value for key, value in details.items() if value is not None}
