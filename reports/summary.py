"""The figures that every report shows."""

from collections import Counter
from dataclasses import replace

from ..core.errors import Exit
from ..core.results import Result, Run, Status
from ..core.settings.options import Suite
from ..core.text import first_few, plural
from .faults import faults

NOTHING_RAN = (
    "nothing ran: no available backend takes what was selected; see `kernelproof backends`"
)
_ONLY_PRELIMINARY = (
    "no verdict: nothing ran but the contract and warm-up, as no available backend takes the ops "
    "or models that were selected; see `kernelproof backends`"
)
NOT_RUN = (Status.BLOCKED, Status.UNAVAILABLE)  # said once for a backend, not for each subject


def totals(run: Run) -> Counter[Status]:
    """Count the tests, by status. A test is one subject on one backend."""
    return Counter(result.status for result in run.results if result.status not in NOT_RUN)


def tally(run: Run) -> str:
    """Return the counts that every report states, in the same words."""
    counts = totals(run)
    parts = (f"{counts[status]:,} {status}" for status in Status if counts[status])
    return f"{plural(counts.total(), 'test')}: {', '.join(parts)}" if counts else ""


def qualifiers(result: Result) -> list[str]:
    """Return the caveats of a verdict, such as declined cases or work done on the host."""
    marks = []
    if result.on_host:
        always = result.on_host >= result.cases - sum(result.declined.values())
        marks.append("host" if always else "partly host")
    if is_partial(result):
        marks.append("partial")
    return marks


def is_partial(result: Result) -> bool:
    return bool(result.refusals) and result.own_status.judged


def declined_share(result: Result) -> float:
    """Return the share of a row's cases that the backend declined, in dtypes that it claims."""
    refused = sum(result.refusals.values())
    claimed = result.cases - (sum(result.declined.values()) - refused)
    return refused / max(claimed, refused, 1)


def why_partial(result: Result) -> str:
    reason = max(result.refusals, key=result.refusals.__getitem__)
    return f"declined {max(declined_share(result), 0.01):.0%} of its cases: {reason}"


def as_caveat(result: Result) -> str:
    return f"Baseline: {'not met: ' if result.breach else ''}{result.caveat}"


def caveats(run: Run) -> list[str]:
    """Return a line for each term of the baseline that isn't met, or that it couldn't apply."""
    subjects: dict[str, dict[str, None]] = {}
    for result in (result for result in run.results if result.caveat):
        subjects.setdefault(as_caveat(result), {})[result.subject] = None
    return [f"{line} ({first_few(list(own), 3)})" for line, own in subjects.items()]


def skips(run: Run) -> list[str]:
    """Return a line for each backend that wasn't given some cases, as they would crash or hang."""
    most_first = replace(run, results=tuple(sorted(run.results, key=lambda row: -row.skipped)))
    rows = most_first.by_backend(lambda row: row.skipped)
    return [
        f"{backend}: skipped {plural(sum(row.skipped for row in own), 'case')} after a crash or a "
        f"hang: {first_few([f'{r.subject} {r.skipped} of {r.skipped + r.cases}' for r in own], 4)}"
        for backend, own in sorted(rows.items())
    ]


def why_no_verdict(run: Run) -> str:
    """Say why a run in which nothing failed is no pass either."""
    saved = (row for row in run.results if row.suite == Suite.REGRESSIONS)
    declined = [row for row in saved if row.status is Status.UNCOVERED]
    if not (rows := run.unanswered or ([] if run.ran_something else declined)):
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
    """Return why each blocked or unavailable backend didn't run, and how much it missed."""
    rows = run.by_backend(lambda row: row.status in NOT_RUN)
    lines = {name: f"not run: {i.reason}" for name, i in run.backends.items() if not i.available}
    for name, (first, *others) in rows.items():
        why = f": {first.message}" if first.message else ""
        lines.setdefault(name, f"{first.status}, {plural(1 + len(others), 'test')} not run{why}")
    return lines


def verdict(run: Run) -> str:
    """The run in one sentence."""
    if new := faults(run, known=False):
        tests = sum(any(not found.known for found in row.faults) for row in run.results)
        return f"{plural(len(new), 'new fault')} in {plural(tests, 'test')}"
    if run.exit_status is Exit.FAILURES and any(row.breach for row in run.results):
        return "The baseline's terms are not met"
    compared = [row for row in run.results if row.suite == Suite.COMPARE and row.status.judged]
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
