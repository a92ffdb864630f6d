"""The figures that every report shows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ..core.baseline.causes import by_cause
from ..core.baseline.entries import with_implied
from ..core.errors import Exit
from ..core.results import Finding, Result, Run, Status
from ..core.text import first_few, plural

NOTHING_RAN = (
    "nothing ran: no available backend takes what was selected; see `kernelproof backends`"
)
_ONLY_PRELIMINARY = (
    "no verdict: nothing ran but the contract and warm-up, as no available backend takes the ops "
    "or models that were selected; see `kernelproof backends`"
)
NOT_RUN = (Status.BLOCKED, Status.UNAVAILABLE)  # said once for a backend, not for each subject


def status_counts(run: Run) -> dict[tuple[str, str], Counter[Status]]:
    """Count the statuses, by backend and suite."""
    counts: dict[tuple[str, str], Counter[Status]] = {}
    for result in sorted(run.results, key=lambda result: result.backend):
        counts.setdefault((result.backend, result.suite), Counter())[result.status] += 1
    return counts


def findings_of(run: Run, *, known: bool) -> Iterator[tuple[Result, Finding]]:
    for result in sorted(run.results, key=lambda result: result.backend):
        yield from ((result, finding) for finding in result.faults if finding.known == known)


def qualifiers(result: Result) -> list[str]:
    """What keeps a verdict from holding for the whole op, on the backend's own device."""
    marks = []
    if result.on_host:
        always = result.on_host >= result.cases - sum(result.declined.values())
        marks.append("host" if always else "partly host")
    if is_partial(result):
        marks.append("partial")
    return marks


def is_partial(result: Result) -> bool:
    return bool(result.refusals) and (result.bare_status or result.status).judged


def declined_share(result: Result) -> float:
    """Return the share of its cases that it declined, of those in dtypes that it claims."""
    refused = sum(result.refusals.values())
    claimed = result.cases - (sum(result.declined.values()) - refused)
    return refused / max(claimed, refused, 1)


def why_partial(result: Result) -> str:
    reason = max(result.refusals, key=result.refusals.__getitem__)
    return f"declined {max(declined_share(result), 0.01):.0%} of its cases: {reason}"


def caveats(run: Run) -> list[str]:
    """Return a line for each reason why the baseline was applied less strictly than usual."""
    subjects: dict[str, dict[str, None]] = {}
    for result in (result for result in run.results if result.caveat):
        subjects.setdefault(result.caveat, {})[result.subject] = None
    return [f"Baseline: {why} ({first_few(list(own), 3)})" for why, own in subjects.items()]


def why_no_verdict(run: Run) -> str:
    """Say why a run in which nothing failed is no pass either."""
    if not (rows := run.unanswered):
        return NOTHING_RAN if not any(r.status.judged for r in run.results) else _ONLY_PRELIMINARY
    more = f" (and {len(rows) - 1} more)" if rows[1:] else ""
    row = rows[0]
    return f"no verdict: {row.subject} on {row.backend} is {row.status}{more}: {row.message}"


def cell_text(result: Result) -> str:
    marks = qualifiers(result)
    return f"{result.status} ({', '.join(marks)})" if marks else str(result.status)


def op_matrix(run: Run) -> dict[str, dict[str, Result]]:
    """Return the generated rows, by op or idiom, and by backend."""
    matrix: dict[str, dict[str, Result]] = {}
    for result in run.results:
        if result.is_generated and result.status not in NOT_RUN:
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
    compared = [row for row in run.results if row.suite == "compare" and row.status.judged]
    if compared and run.complete and run.exit_status is Exit.OK:
        errors = (float(each["error"]) for row in compared for each in row.details["outputs"])
        return f"The largest relative error is {max(errors):.2g}"
    return {
        Exit.OK: "No new failures" if run.complete else "The run did not finish",
        Exit.FAILURES: "A backend is blocked" if not_run(run) else "Failures",
        Exit.UNAVAILABLE: "A backend is unavailable" if _lost_backend(run) else _no_verdict(run),
    }.get(run.exit_status, "A fault of kernelproof")


def _no_verdict(run: Run) -> str:
    return "No verdict" if run.unanswered else "Nothing ran"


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

    @property
    def extent(self) -> str:
        return plural(len(self.subjects), "idiom" if self.members[0][0].suite == "graphs" else "op")


def faults(run: Run, *, known: bool) -> list[Fault]:
    """Return the new or known faults by backend, the backend-wide ones first."""
    pairs = list(findings_of(run, known=known))
    generated: dict[tuple[str, str | None, str], list[Finding]] = {}
    for result, finding in pairs:
        if result.is_generated:
            generated.setdefault((result.backend, finding.op, finding.kind), []).append(finding)
    echoes: dict[int, list[str]] = {}
    own: list[tuple[Result, Finding]] = []
    for result, finding in pairs:
        candidates = generated.get((result.backend, finding.op, finding.kind), [])
        repeats = result.suite == "regressions" or (result.suite, result.subject) == (
            "warmup",
            finding.op,
        )
        if repeats and (same := _covering(candidates, finding)):
            echoes.setdefault(id(same), []).append(
                result.subject if result.suite == "regressions" else "its warm-up"
            )
        else:
            own.append((result, finding))

    def fault(members: list[tuple[Result, Finding]], cause: str = "") -> Fault:
        members.sort(key=lambda m: m[1].witness.case.size if m[1].witness else 0)
        saved = [name for _, finding in members for name in echoes.get(id(finding), ())]
        return Fault(tuple(members), cause, tuple(saved))

    found = [fault(members, cause) for cause, members in by_cause(own)]
    places = {id(result): place for place, result in enumerate(run.results)}
    return sorted(
        found, key=lambda f: (f.members[0][0].backend, not f.cause, places[id(f.members[0][0])])
    )


def _covering(candidates: list[Finding], finding: Finding) -> Finding | None:
    traits = with_implied(finding.traits)
    return next((other for other in candidates if traits.issuperset(other.traits)), None)
