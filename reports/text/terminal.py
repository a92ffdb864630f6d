"""A run as text for the terminal."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from ...core.results import Run, Status
from ...core.text import one_line
from ..summary import (
    caveats,
    cell_text,
    declined_share,
    faults,
    is_partial,
    not_run,
    op_matrix,
    status_counts,
    why_partial,
)
from .findings import as_known, as_rows, describe_finding, next_steps
from .graphs import pass_coverage

_WHOLE_MATRIX = 30  # with more ops than this, rows that plainly pass are left out
_KNOWN_SHOWN = 30
_GAPS_SHOWN = 10


def render_run(run: Run, out: Path | None, *, shown: bool = False) -> str:
    """Return the run as text. `out` is where the report was written, if it was.

    If the new findings have been `shown` already, it gives only how to replay each.
    """
    findings = ["\n".join(_replays(run, out))] if shown else _new_findings(run, out)
    parts = (_coverage(run), _gaps(run), *findings, _known(run), _totals(run))
    return "\n\n".join(filter(None, (*parts, "\n".join(_closing(run, out)))))


def table(rows: list[list[object]], headers: list[str]) -> str:
    cells = [[one_line(cell) for cell in row] for row in rows]
    return tabulate(cells, [one_line(header) for header in headers], disable_numparse=True)


def _coverage(run: Run) -> str:
    matrix = op_matrix(run)
    backends = sorted({backend for row in matrix.values() for backend in row})
    quiet = {"pass", "missing", ""} if len(matrix) > _WHOLE_MATRIX else set()
    rows: list[list[object]] = []
    for op, row in matrix.items():
        cells = [cell_text(row[backend]) if backend in row else "" for backend in backends]
        if not {cell.removesuffix(" (partial)") for cell in cells} <= quiet:
            rows.append([op, *cells])
    if not rows:
        return ""
    rest = len(matrix) - len(rows)
    return table(rows, ["op", *backends]) + (f"\n… and {rest} more ops" if rest else "")


def _gaps(run: Run) -> str:
    """Return why ops have no verdict, and then what the most partial ones declined."""
    ops = [r for r in run.results if r.is_generated and r.status is not Status.MISSING]
    lines = [(r.status, r, r.message) for r in ops if r.status.lacks_verdict]
    partial = sorted(filter(is_partial, ops), key=declined_share)
    rows = [*lines, *(("partial", row, why_partial(row)) for row in reversed(partial))]
    shown = [one_line(f"{word} {r.backend} {r.subject}: {why}", 180) for word, r, why in rows]
    rest = len(shown) - _GAPS_SHOWN
    return "\n".join(shown[:_GAPS_SHOWN]) + (
        f"\n… and {rest} more, in the report" if rest > 0 else ""
    )


def _new_findings(run: Run, out: Path | None) -> Iterator[str]:
    for fault in faults(run, known=False):
        result, finding = fault.members[0]
        more = next_steps(run, result, finding, out)
        if fault.cause:
            subjects = ", ".join(fault.subjects)
            more.append(("alike", f"{fault.extent} fail {one_line(fault.cause)}: {subjects}"))
        if fault.saved_cases:
            more.append(("also in", ", ".join(fault.saved_cases)))
        yield describe_finding(result, finding, more)


def _replays(run: Run, out: Path | None) -> Iterator[str]:
    for fault in faults(run, known=False):
        result, finding = fault.members[0]
        if result.status is not Status.FAIL:  # no test failed with it
            yield describe_finding(result, finding)
        yield from as_rows(next_steps(run, result, finding, out))


def _known(run: Run) -> str:
    known = faults(run, known=True)
    rows = []
    for fault in known[:_KNOWN_SHOWN]:
        result, finding = fault.members[0]
        what = f"{fault.extent}, such as {result.subject}" if fault.cause else result.subject
        why = one_line(as_known(finding), 200)
        rows.append(("known", result.backend, what, why))
    if len(known) > _KNOWN_SHOWN:
        rows.append(("known", "…", "", f"and {len(known) - _KNOWN_SHOWN} more"))
    for result in run.results:
        for finding in result.fixed:
            when = f" ({', '.join(finding.traits)})" if finding.traits else ""
            advice = f"{finding.kind}{when}: remove it from the baseline, or pass --update-baseline"
            rows.append(("fixed", result.backend, result.subject, advice))
    return "\n".join("  ".join(map(one_line, filter(None, row))) for row in dict.fromkeys(rows))


def _totals(run: Run) -> str:
    counts = status_counts(run)
    statuses = [status for status in Status if any(status in count for count in counts.values())]
    cases, notes = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    elements, unjudged = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for result in run.results:
        elements[result.backend, result.suite] += result.elements
        unjudged[result.backend, result.suite] += result.unjudged
        cases[result.backend, result.suite] += result.cases
        notes[result.backend, result.suite] += len(result.notes)
    shares = {key: f"{unjudged[key] / total:.1%}" for key, total in elements.items() if total}
    rows: list[list[object]] = [
        [*key, *(count[status] for status in statuses), cases[key], notes[key], shares.get(key, "")]
        for key, count in counts.items()
    ]
    headers = ["backend", "suite", *statuses, "cases", "notes", "unjudged"]
    return table(rows, headers) if rows else ""


def _closing(run: Run, out: Path | None) -> Iterator[str]:
    yield from (one_line(f"{name}: {why}", 1000) for name, why in not_run(run).items())
    for name, info in run.backends.items():
        if not info.available:
            continue
        yield one_line(f"{name}: on {info.place}")
        if info.untested and any(result.suite == "ops" for result in run.results):
            yield one_line(f"{name}: untested, for want of a reference: {', '.join(info.untested)}")
    for name, fired, idle in pass_coverage(run):
        total = len(fired) + len(idle)
        yield one_line(f"{name}: the graphs fired {len(fired)} of its {total} optimiser passes")
    yield from (one_line(line, 1000) for line in caveats(run))
    if not run.complete:
        yield "The run did not finish; these results are partial."
    if out:
        yield f"Report: {out / 'index.html'}"
