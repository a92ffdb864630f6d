"""A run as text for the terminal."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from ..core.errors import one_line
from ..core.results import Run, Status
from ..core.settings import Settings
from .findings import describe_finding, replay_command
from .summary import cell_text, findings_of, op_matrix, status_counts

_WHOLE_MATRIX = 30  # with more ops than this, rows that plainly pass are left out


def render_run(run: Run, out: Path | None, settings: Settings | None = None) -> str:
    """`out` is where the report was written, if it was."""
    parts = (_coverage(run), *_new_findings(run, out, settings), _known(run), _totals(run))
    return "\n\n".join(filter(None, (*parts, "\n".join(_closing(run, out)))))


def _table(rows: list[list[object]], headers: list[str]) -> str:
    cells = [[one_line(cell) for cell in row] for row in rows]
    return tabulate(cells, [one_line(header) for header in headers], disable_numparse=True)


def _coverage(run: Run) -> str:
    matrix = op_matrix(run)
    backends = sorted({backend for row in matrix.values() for backend in row})
    quiet = {"pass", "missing", ""} if len(matrix) > _WHOLE_MATRIX else set()
    rows: list[list[object]] = []
    for op, row in matrix.items():
        cells = [cell_text(row[backend]) if backend in row else "" for backend in backends]
        if not {cell.removesuffix(" (partial)") for cell in cells} <= quiet | {"blocked"}:
            rows.append([op, *cells])
    if not rows:
        return ""
    rest = len(matrix) - len(rows)
    return _table(rows, ["op", *backends]) + (f"\n… and {rest} more ops" if rest else "")


def _new_findings(run: Run, out: Path | None, settings: Settings | None) -> Iterator[str]:
    for result, finding in findings_of(run, known=False):
        more = []
        if out and finding.case:
            more.append(
                ("replay", replay_command(run, result.backend, out / finding.case, settings))
            )
        yield describe_finding(result, finding, more)


def _known(run: Run) -> str:
    lines = [
        f"known  {result.backend}  {result.subject}  "
        + one_line(finding.reason or finding.message, 90)
        for result, finding in findings_of(run, known=True)
    ]
    lines += [
        f"fixed  {result.backend}  {result.subject}  {finding.kind} ({', '.join(finding.traits)}): "
        "remove it from the baseline"
        for result in run.results
        for finding in result.fixed
    ]
    return "\n".join(dict.fromkeys(lines))


def _totals(run: Run) -> str:
    counts = status_counts(run)
    statuses = [status for status in Status if any(status in count for count in counts.values())]
    cases, notes = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for result in run.results:
        cases[result.backend, result.suite] += result.cases
        notes[result.backend, result.suite] += len(result.notes)
    rows: list[list[object]] = [
        [*key, *(count[status] for status in statuses), cases[key], notes[key]]
        for key, count in counts.items()
    ]
    return _table(rows, ["backend", "suite", *statuses, "cases", "notes"]) if rows else ""


def _closing(run: Run, out: Path | None) -> Iterator[str]:
    for name, info in run.backends.items():
        if not info.available:
            yield one_line(f"{name}: not run: {info.reason}")
            continue
        yield one_line(f"{name}: on {info.device}{' (software)' * info.software}")
        if info.untested:
            yield one_line(f"{name}: untested, for want of a reference: {', '.join(info.untested)}")
    if not run.complete:
        yield "The run did not finish; these results are partial."
    if out:
        yield f"Report: {out / 'index.html'}"
