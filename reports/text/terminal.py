"""A run as text for the terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from tabulate import tabulate

from ...core.results import Finding, Result, Run, Status
from ...core.settings.options import Suite
from ...core.text import first_few, one_line, plural
from ..faults import Fault, by_severity, faults
from ..summary import (
    caveats,
    cell_text,
    declined_share,
    is_partial,
    not_run,
    op_matrix,
    skips,
    why_partial,
)
from .findings import as_known, as_rows, describe_finding, next_steps
from .graphs import pass_coverage

_WHOLE_MATRIX = 12  # with more ops than this, it is left to the report
_NEW_SHOWN = 12  # in full; as many more get a line each
_KNOWN_SHOWN = 5
_GAPS_SHOWN = 3
_TOTALS_SHOWN = 8  # rows; past that, a backend's suites are added up


def render_run(run: Run, out: Path | None, *, shown: bool = False) -> str:
    """Return the run as text. `out` is where the report was written, if it was.

    If the new findings have been `shown` already, it gives only how to replay each.
    """
    findings = ["\n".join(_replays(run, out))] if shown else _new_findings(run, out)
    parts = (*findings, _known(run), _coverage(run), _gaps(run), _totals(run))
    return "\n\n".join(filter(None, (*parts, "\n".join(_closing(run, out)))))


def table(rows: Iterable[Iterable[object]], headers: list[str]) -> str:
    """Return the rows in columns; nothing if there are none."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    return tabulate(cells, list(map(one_line, headers)), disable_numparse=True) if cells else ""


def _coverage(run: Run) -> str:
    matrix = op_matrix(run)
    backends = sorted({backend for row in matrix.values() for backend in row})
    rows = [
        [op, *(cell_text(row[backend]) if backend in row else "" for backend in backends)]
        for op, row in matrix.items()
    ]
    return table(rows, ["op", *backends]) if 0 < len(rows) <= _WHOLE_MATRIX else ""


def _gaps(run: Run) -> str:
    """Return why ops have no verdict, and then what the most partial ones declined."""
    ops = [r for r in run.results if r.is_generated and r.status is not Status.MISSING]
    lines = [(r.status, r, r.message) for r in ops if r.status.lacks_verdict]
    partial = sorted(filter(is_partial, ops), key=declined_share)
    rows = [*lines, *(("partial", row, why_partial(row)) for row in reversed(partial))]
    shown = [one_line(f"{word} {r.backend} {r.subject}: {why}", 180) for word, r, why in rows]
    if rest := shown[_GAPS_SHOWN:]:
        shown[_GAPS_SHOWN:] = [f"… and {len(rest)} more, in the report"]
    return "\n".join(shown)


def _new_findings(run: Run, out: Path | None) -> Iterator[str]:
    found = faults(run, known=False)
    in_full = _NEW_SHOWN if out else len(found)  # with no report, this is all there is
    for fault in found[:in_full]:
        result, finding = fault.members[0]
        more = next_steps(run, result, finding, out)
        if fault.cause:
            subjects = ", ".join(fault.subjects)
            more.append(("alike", f"{fault.extent} fail {one_line(fault.cause)}: {subjects}"))
        if fault.saved_cases:
            more.append(("also in", ", ".join(fault.saved_cases)))
        yield describe_finding(result, finding, more)
    if rest := found[in_full:][:_NEW_SHOWN]:
        lines = [_brief(fault, _with_conditions(fault.members[0][1])) for fault in rest]
        total = f"{plural(len(found), 'new fault')}: {by_severity(found)}. See the report."
        yield "\n".join([*lines, total])


def _with_conditions(finding: Finding) -> str:
    when = f" (when {', '.join(finding.traits)})" if finding.traits else ""
    return one_line(finding.message, 90) + when


def _brief(fault: Fault, words: str) -> str:
    result = fault.members[0][0]
    what = f"{fault.extent}, such as {result.subject}" if fault.cause else result.subject
    cells = (fault.severity, result.backend, what, one_line(words, 200))
    return "  ".join(map(one_line, filter(None, cells)))


def _replays(run: Run, out: Path | None) -> Iterator[str]:
    for fault in faults(run, known=False):
        result, finding = fault.members[0]
        if result.status is not Status.FAIL:  # no test failed with it
            yield describe_finding(result, finding)
        yield from as_rows(next_steps(run, result, finding, out))


def _known(run: Run) -> str:
    known = faults(run, known=True)
    rows: list[tuple[str, ...]] = []
    lines = [
        f"known  {_brief(fault, as_known(fault.members[0][1]))}" for fault in known[:_KNOWN_SHOWN]
    ]
    if known[_KNOWN_SHOWN:]:
        lines.append(f"known  … {plural(len(known), 'fault')} in all: {by_severity(known)}")
    for result in run.results:
        for finding in result.fixed:
            when = f" ({', '.join(finding.traits)})" if finding.traits else ""
            advice = f"{finding.kind}{when}: remove it from the baseline with --update-baseline"
            rows.append(("fixed", result.backend, result.subject, advice))
    return "\n".join(dict.fromkeys(lines + ["  ".join(map(one_line, row)) for row in rows]))


def _totals(run: Run) -> str:
    by_suite = len({(row.backend, row.suite) for row in run.results}) <= _TOTALS_SHOWN
    groups: dict[tuple[str, str], list[Result]] = {}
    for row in sorted(run.results, key=lambda row: row.backend):
        groups.setdefault((row.backend, row.suite if by_suite else "all"), []).append(row)
    statuses = [status for status in Status if any(row.status is status for row in run.results)]

    def cells(own: list[Result]) -> list[object]:
        counts, elements = Counter(row.status for row in own), sum(row.elements for row in own)
        unjudged = f"{sum(row.unjudged for row in own) / elements:.1%}" if elements else ""
        sums = (sum(row.cases for row in own), sum(len(row.notes) for row in own))
        return [*(counts[status] for status in statuses), *sums, unjudged]

    rows = [[*key, *cells(own)] for key, own in groups.items()]
    return table(rows, ["backend", "suite", *statuses, "cases", "notes", "unjudged"])


def _closing(run: Run, out: Path | None) -> Iterator[str]:
    yield from (one_line(f"{name}: {why}", 1000) for name, why in not_run(run).items())
    for name, info in run.backends.items():
        if not info.available:
            continue
        yield one_line(f"{name}: on {info.place}")
        if info.untested and any(result.suite == Suite.OPS for result in run.results):
            untested = first_few(info.untested, 3)
            yield one_line(f"{name}: untested, for want of a reference: {untested}")
    for name, fired, idle in pass_coverage(run):
        total = len(fired) + len(idle)
        yield one_line(f"{name}: the graphs fired {len(fired)} of its {total} optimiser passes")
    yield from (one_line(line, 1000) for line in (*skips(run), *caveats(run)))
    if not run.complete:
        yield "The run did not finish; these results are partial."
    if out:
        yield f"Report: {out / 'index.html'}"
