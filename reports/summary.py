"""The figures that every report shows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ..core.baseline.entries import with_implied
from ..core.errors import Exit
from ..core.results import Finding, Result, Run, Status
from ..core.text import plural

NOTHING_RAN = (
    "nothing ran: no available backend takes what was selected; see `kernelproof backends`"
)
NOT_RUN = (Status.BLOCKED, Status.UNAVAILABLE)  # said once for a backend, not for each subject

# Traits that point at how a backend stores or indexes tensors, not at any one kernel.
_WIDE_TRAITS = {
    "large-int": "integers above 2^24",
    "nan": "NaN",
    "inf": "infinity",
    "empty": "empty tensors",
    "rank>=5": "rank 5 and above",
    "rank>=6": "rank 6 and above",
}
_WIDE_OPS = 4  # so many ops failing alike make a fault backend-wide


def status_counts(run: Run) -> dict[tuple[str, str], Counter[Status]]:
    """Count the statuses, by backend and suite."""
    counts: dict[tuple[str, str], Counter[Status]] = {}
    for result in sorted(run.results, key=lambda result: result.backend):
        counts.setdefault((result.backend, result.suite), Counter())[result.status] += 1
    return counts


def findings_of(run: Run, *, known: bool) -> Iterator[tuple[Result, Finding]]:
    for result in sorted(run.results, key=lambda result: result.backend):
        yield from ((result, finding) for finding in result.findings if finding.known == known)


def qualifiers(result: Result) -> list[str]:
    """What keeps a verdict from holding for the whole op, on the backend's own device."""
    marks = []
    if result.on_host:
        always = result.on_host >= result.cases - sum(result.declined.values())
        marks.append("host" if always else "partly host")
    if result.declined and result.status.judged:
        marks.append("partial")
    return marks


def cell_text(result: Result) -> str:
    marks = qualifiers(result)
    return f"{result.status} ({', '.join(marks)})" if marks else str(result.status)


def op_matrix(run: Run) -> dict[str, dict[str, Result]]:
    """Results of the ops suite, by op and backend."""
    matrix: dict[str, dict[str, Result]] = {}
    for result in run.results:
        if result.suite == "ops" and result.status not in NOT_RUN:
            matrix.setdefault(result.subject, {})[result.backend] = result
    return matrix


def not_run(run: Run) -> dict[str, str]:
    """For each backend that was blocked or unavailable, why, and how much that cost."""
    rows: dict[str, list[Result]] = {}
    for result in run.results:
        if result.status in NOT_RUN:
            rows.setdefault(result.backend, []).append(result)
    lines = {name: f"not run: {i.reason}" for name, i in run.backends.items() if not i.available}
    for name, (first, *others) in rows.items():
        why = f": {first.message}" if first.message else ""
        lines.setdefault(name, f"{first.status}, {plural(1 + len(others), 'test')} not run{why}")
    return lines


def verdict(run: Run) -> str:
    """The run in one sentence."""
    new = len(faults(run, known=False))
    if new:
        return plural(new, "new failure")
    return {
        Exit.OK: "No new failures" if run.complete else "The run did not finish",
        Exit.FAILURES: "A backend is blocked" if not_run(run) else "Failures",
        Exit.UNAVAILABLE: "A backend is unavailable" if _lost_backend(run) else "Nothing ran",
    }.get(run.exit_status, "A fault of kernelproof")


def _lost_backend(run: Run) -> bool:
    return any(result.status is Status.UNAVAILABLE for result in run.results)


@dataclass(frozen=True)
class Fault:
    """One finding, or several of a backend that fail alike. The smallest stands for them all."""

    members: tuple[tuple[Result, Finding], ...]
    cause: str = ""  # what the members share
    saved_cases: tuple[str, ...] = ()  # case files that fail in the same way

    @property
    def subjects(self) -> list[str]:
        return sorted({result.subject for result, _ in self.members})


def faults(run: Run, *, known: bool) -> list[Fault]:
    """Return the new or known faults by backend, the backend-wide ones first."""
    pairs = list(findings_of(run, known=known))
    generated: dict[tuple[str, str | None, str], list[Finding]] = {}
    for result, finding in pairs:
        if result.suite == "ops":
            generated.setdefault((result.backend, finding.op, finding.kind), []).append(finding)
    echoes: dict[int, list[str]] = {}
    alike: dict[tuple[str, str, str], list[tuple[Result, Finding]]] = {}
    for result, finding in pairs:
        candidates = generated.get((result.backend, finding.op, finding.kind), [])
        if result.suite == "regressions" and (same := _covering(candidates, finding)):
            echoes.setdefault(id(same), []).append(result.subject)
        else:
            key = (result.backend, finding.kind, _cause(result, finding))
            alike.setdefault(key, []).append((result, finding))

    def fault(members: list[tuple[Result, Finding]], cause: str = "") -> Fault:
        members.sort(key=lambda m: m[1].witness.case.size if m[1].witness else 0)
        saved = [name for _, finding in members for name in echoes.get(id(finding), ())]
        return Fault(tuple(members), cause, tuple(saved))

    found = []
    for (_, _, cause), members in alike.items():
        wide = cause and len({finding.op for _, finding in members}) >= _WIDE_OPS
        found += [fault(members, cause)] if wide else [fault([member]) for member in members]
    places = {id(result): place for place, result in enumerate(run.results)}
    return sorted(
        found, key=lambda f: (f.members[0][0].backend, not f.cause, places[id(f.members[0][0])])
    )


def _covering(candidates: list[Finding], finding: Finding) -> Finding | None:
    traits = with_implied(finding.traits)
    return next((other for other in candidates if traits.issuperset(other.traits)), None)


def _cause(result: Result, finding: Finding) -> str:
    if result.suite != "ops":  # elsewhere a case isn't shrunk, so its traits needn't matter
        return ""
    if trait := next((trait for trait in _WIDE_TRAITS if trait in finding.traits), None):
        return f"only for {_WIDE_TRAITS[trait]} ({trait})"
    return f"with {finding.message}" if finding.kind in ("error", "missing") else ""
