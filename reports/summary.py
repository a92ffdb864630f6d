"""The figures that every report shows."""

from collections import Counter
from collections.abc import Iterator

from ..core.results import Finding, Result, Run, Status


def status_counts(run: Run) -> dict[tuple[str, str], Counter[Status]]:
    """By backend and suite."""
    counts: dict[tuple[str, str], Counter[Status]] = {}
    for result in sorted(run.results, key=lambda result: result.backend):
        counts.setdefault((result.backend, result.suite), Counter())[result.status] += 1
    return counts


def findings_of(run: Run, *, known: bool) -> Iterator[tuple[Result, Finding]]:
    for result in sorted(run.results, key=lambda result: result.backend):
        yield from ((result, finding) for finding in result.findings if finding.known == known)


def cell_text(result: Result) -> str:
    """The status, with what qualifies it."""
    marks = []
    if result.on_host:
        marks.append(
            "host"
            if result.on_host >= result.cases - sum(result.declined.values())
            else "partly host"
        )
    if result.declined and result.status.judged:
        marks.append("partial")
    return f"{result.status} ({', '.join(marks)})" if marks else str(result.status)


def op_matrix(run: Run) -> dict[str, dict[str, Result]]:
    """Results of the ops suite, by op and backend."""
    matrix: dict[str, dict[str, Result]] = {}
    for result in run.results:
        if result.suite == "ops" and result.status is not Status.UNAVAILABLE:
            matrix.setdefault(result.subject, {})[result.backend] = result
    return matrix
