"""The rules of the contract, their results, and which break blocks everything else."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from weakref import WeakKeyDictionary

from ....core.errors import Unavailable
from ....core.results import Finding, Result, Status, status_of
from ...session import Session
from ...workers.inspection import Inspection, inspect_backend
from ...workers.runner import Runner
from ...workers.worker import WorkerLost
from .probes import Probes, Trial

SUITE = "contract"
# After a break of one of these, no other result means anything. The first that breaks is the cause.
_BLOCKING = ("interface", "methods", "loaded-versions")
_PROBES: dict[str, Callable[[Probes], Iterable[Trial]]] = {
    "round-trip": Probes.round_trip,
    "reference-counts": Probes.reference_counts,
    "live-buffers": Probes.live_buffers,
    "ops-run": Probes.ops_run,
    "error-recovery": Probes.error_recovery,
}
RULES = (*_BLOCKING, "installed-versions", *_PROBES)

_inspections: WeakKeyDictionary[Runner, Inspection] = WeakKeyDictionary()


def _inspection(runner: Runner) -> Inspection:
    if runner not in _inspections:
        try:
            # A short deadline for cases must not cut off the reading of a large node_modules.
            (_inspections[runner],) = runner.stream(
                inspect_backend, timeout=max(runner.timeout, 30)
            )
        except WorkerLost as lost:
            raise Unavailable(f"it failed just after it started: {lost}") from None
    return _inspections[runner]


def blocking_break(session: Session, runner: Runner) -> Result | None:
    """The result of the first blocking rule that is broken, unless the baseline accepts that."""
    broken = (rule for rule in _BLOCKING if _inspection(runner).problems.get(rule))
    results = (check_rule(session, runner, rule) for rule in broken)
    return next((result for result in results if result and result.status is Status.FAIL), None)


def is_blocked(rule: str, cause: Result) -> bool:
    return rule not in _BLOCKING[: _BLOCKING.index(cause.subject) + 1]


def applies(runner: Runner, rule: str) -> bool:
    """False if that is plain without running anything."""
    inspection = _inspection(runner)
    needs = {
        "reference-counts": inspection.has_device_memory,
        "live-buffers": inspection.counts_buffers,
    }
    return needs.get(rule, True) if rule in _PROBES else rule in inspection.problems


def check_rule(session: Session, runner: Runner, rule: str) -> Result | None:
    """None if the rule doesn't apply to the backend."""
    if not applies(runner, rule):
        return None
    inspection = _inspection(runner)
    if rule in _PROBES:
        trials = list(_PROBES[rule](Probes(session, runner, inspection)))
    else:
        trials = [Trial(inspection.problems[rule])]
    if not trials:
        return None
    findings = tuple(_finding(session, runner, trial) for trial in trials if trial.problem)
    result = Result(SUITE, runner.name, rule, status_of(findings), len(trials), findings)
    tried = tuple(sorted({trial.trait for trial in trials if trial.trait}))
    return session.baseline.excuse(replace(result, traits=tried))


def _finding(session: Session, runner: Runner, trial: Trial) -> Finding:
    assert trial.problem
    finding = Finding(SUITE, None, trial.problem, traits=(trial.trait,) if trial.trait else ())
    if (failure := trial.failure) and failure.mismatch:
        finding = replace(finding, op=failure.case.op, witness=failure.witness())
        for entry in session.baseline.entries(runner.name, failure.case.op):
            if entry.covers(failure.mismatch.kind, failure.traits):  # known to the ops suite
                return replace(finding, known=True, reason=entry.reason, link=entry.link)
    return finding
