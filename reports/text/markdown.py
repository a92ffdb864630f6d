"""A run as a short Markdown summary, for a pull request or a job summary."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ...core.results import Run, Status
from ...core.text import one_line, plural
from ..faults import Fault, by_severity, faults
from ..summary import NOT_RUN, caveats, not_run, skips, tally, verdict
from .findings import rating

# GitHub takes 65,536 characters in a comment.
_MAX_ROWS = 40
_MAX_CELL = 200
_MAX_LINE = 600  # a caveat ends in its fix
_KNOWN_SHOWN = 5


def render_markdown(run: Run) -> str:
    parts = [f"## kernelproof: {verdict(run).replace('No new', 'no new')}"]
    if not run.complete:
        parts.append("**The run did not finish; these results are partial.**")
    if new := faults(run, known=False):
        parts += [f"### New failures ({by_severity(new)})".replace(" ()", ""), _faults_table(new)]
    parts += [tally(run), _totals(run)]
    parts.append("\n".join(f"- {_code(name)}: {_code(why)}" for name, why in not_run(run).items()))
    parts += (_code(line, _MAX_LINE) for line in (*skips(run), *caveats(run)))
    errors = [r for r in run.results if r.status is Status.HARNESS_ERROR]
    if errors:
        rows = [[_code(r.backend), _code(r.subject), _code(r.message)] for r in errors]
        parts += ["### Faults of kernelproof", _table(["Backend", "Subject", "What"], rows)]
    fixed = [
        [_code(result.backend), _code(result.subject), _code(finding.kind)]
        for result in run.results
        for finding in result.fixed
    ]
    if fixed:
        title = "### Fixed\n\nRemove these from the baseline with `--update-baseline`."
        parts += [title, _table(["Backend", "Subject", "Kind"], fixed)]
    if known := faults(run, known=True):
        title = f"### The worst of {plural(len(known), 'known fault')} ({by_severity(known)})"
        parts += [title.replace(" ()", ""), _faults_table(known[:_KNOWN_SHOWN])]
    notes = sum(len(result.notes) for result in run.results)
    parts.append(f"{plural(notes, 'note')}; seed {run.seed}.")
    return "\n\n".join(filter(None, parts)) + "\n"


def _code(text: object, limit: int = _MAX_CELL) -> str:
    """Return `text` as a code span, in which nothing is markup, a link or a mention."""
    line = one_line(text, limit).replace("\\|", "\\ |").replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    padding = " " if "`" in line else ""
    return f"{fence}{padding}{line}{padding}{fence}" if line else ""


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rows = list(rows)
    shown = [headers, ["---"] * len(headers), *rows[:_MAX_ROWS]]
    lines = [f"| {' | '.join(row)} |" for row in shown]
    rest = len(rows) - _MAX_ROWS
    return "\n".join(lines) + (f"\n\n… and {rest} more in index.html." if rest > 0 else "")


def _totals(run: Run) -> str:
    ran = run.by_backend(lambda row: row.status not in NOT_RUN)
    counts = {name: Counter(row.status for row in rows) for name, rows in ran.items()}
    statuses = [status for status in Status if any(status in count for count in counts.values())]
    rows = []
    for name, count in sorted(counts.items()):
        info = run.backends.get(name)
        device = _code(info.place) if info else ""
        rows.append([_code(name), device, *(str(count[status]) for status in statuses)])
    return _table(["Backend", "Device", *statuses], rows) if rows else ""


def _faults_table(found: list[Fault]) -> str:
    return _table(["Severity", "Backend", "Subject", "Kind", "What"], _rows(found))


def _rows(found: list[Fault]) -> Iterator[list[str]]:
    for fault in found:
        result, finding = fault.members[0]
        subject = _code(f"{result.subject} {finding.node or ''}")
        what = _code(finding.message)
        if fault.cause:
            subject = f"{fault.extent}: {_code(', '.join(fault.subjects))}"
            what = _code(fault.cause)
        severity, backend = _code(rating(result, finding)), _code(result.backend)
        yield [severity, backend, subject, _code(finding.kind), what]
