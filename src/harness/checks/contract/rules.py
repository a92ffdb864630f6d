"""The rules of the contract, their results, and which break blocks everything else."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from ....core.results import Finding, Result, Status, status_of
from ....core.settings.options import Suite
from ....core.symptom import Symptom
from ...session import Session
from ...workers.runner import Runner
from .probes import Probe, Probes

# After a break of one of these, no other result means anything. The first that breaks is the cause.
_BLOCKING = ("interface", "methods", "loaded-versions")
_PROBES: dict[str, Callable[[Probes], Iterable[Probe]]] = {
    "round-trip": Probes.round_trip,
    "reference-counts": Probes.reference_counts,
    "live-buffers": Probes.live_buffers,
    "ops-run": Probes.ops_run,
    "error-recovery": Probes.error_recovery,
}
RULES = (*_BLOCKING, "installed-versions", *_PROBES)


def blocking_break(session: Session, runner: Runner) -> Result | None:
    """Return the row of the first blocking rule that is broken, and not in the baseline."""
    broken = (rule for rule in _BLOCKING if runner.inspection.problems.get(rule))
    results = (check_rule(session, runner, rule) for rule in broken)
    return next((result for result in results if result and result.status is Status.FAIL), None)


def is_blocked(rule: str, cause: Result) -> bool:
    return rule not in _BLOCKING[: _BLOCKING.index(cause.subject) + 1]


def applies(runner: Runner, rule: str) -> bool:
    """Say whether the rule may apply, as far as can be told without running anything."""
    inspection = runner.inspection
    needs = {
        "reference-counts": inspection.has_device_memory,
        "live-buffers": inspection.counts_buffers,
    }
    return needs.get(rule, True) if rule in _PROBES else rule in inspection.problems


def check_rule(session: Session, runner: Runner, rule: str) -> Result | None:
    """Return the rule's row; None if it doesn't apply to the backend."""
    if not applies(runner, rule):
        return None
    if rule in _PROBES:
        probes = list(_PROBES[rule](Probes(session, runner)))
    else:
        probes = [Probe(runner.inspection.problems[rule])]
    if not probes:
        return None
    tried = tuple(sorted({probe.trait for probe in probes if probe.trait}))
    row = Result(Suite.CONTRACT, runner.name, rule, Status.PASS, len(probes), traits=tried)
    findings = tuple(_finding(probe) for probe in probes if probe.problem)
    return session.gate(runner).excuse(replace(row, status=status_of(findings), findings=findings))


def _finding(probe: Probe) -> Finding:
    assert probe.problem
    finding = Finding("contract", None, probe.problem, traits=(probe.trait,) if probe.trait else ())
    if not (failure := probe.failure) or not (mismatch := failure.mismatch):
        return finding
    shows_as = Symptom(f"{mismatch.kind} {mismatch.symptom.message}".strip())
    return replace(finding, op=failure.case.op, witness=failure.witness(), symptom=shows_as)
