"""A run as one HTML file that works offline."""

import base64
import gzip
import json
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from ...core.errors import Exit
from ...core.results import BackendInfo, Result, Run, Status
from ...core.text import one_line
from ...reference.op import family_of
from ..summary import NOT_RUN, Fault, caveats, faults, not_run, qualifiers, verdict
from ..templating import TEMPLATES, render
from ..text.graphs import pass_coverage
from .data import report_data

_PACKED_ABOVE = 300_000  # bytes of data; a smaller report stays searchable as text
_SUITES = {
    "ops": ("Ops", "Op"),
    "graphs": ("Graphs", "Idiom"),
    "models": ("Models", "Model"),
    "warmup": ("Warm-up", "Model"),
    "compare": ("Comparison", "Models"),
    "contract": ("Contract", "Rule"),
    "regressions": ("Saved cases", "Case file"),
}


@dataclass(frozen=True)
class Summary:
    name: str
    info: BackendInfo
    counts: Counter[Status]
    ops: int  # that were judged
    cases: int
    notes: int
    obstacle: str  # why some or all of its tests didn't run


@dataclass(frozen=True)
class Row:
    subject: str
    cells: list[Result | None]

    @property
    def tags(self) -> str:
        """The filters under which it shows."""
        results = [cell for cell in self.cells if cell]
        statuses = {result.status for result in results}
        verdicts = {Status.FAIL if status is Status.KNOWN else status for status in statuses}
        tags = {
            "failing": statuses & {Status.FAIL, Status.KNOWN, Status.HARNESS_ERROR},
            "missing": any(status.lacks_verdict for status in statuses),
            "disagree": len(verdicts) > 1,
            "partial": any(qualifiers(result) for result in results),
            "notes": any(result.notes for result in results),
        }
        return " ".join(tag for tag, holds in tags.items() if holds)


@dataclass(frozen=True)
class Matrix:
    title: str
    corner: str
    backends: list[str]
    rows: list[Row]


def render_html(run: Run, out: Path) -> str:
    return render(
        "index.html.jinja",
        run=run,
        verdict=verdict(run),
        passed=run.complete and run.exit_status is Exit.OK,
        caveats=caveats(run),
        statuses=list(Status),
        summaries=_summaries(run),
        new=_by_backend(faults(run, known=False)),
        known=_by_backend(faults(run, known=True)),
        errors=[result for result in run.results if result.status is Status.HARNESS_ERROR],
        fixed=[(result, finding) for result in run.results for finding in result.fixed],
        matrices=_matrices(run),
        passes=list(pass_coverage(run)),
        places={_key(result): place for place, result in enumerate(run.results)},
        key=_key,
        qualifiers=qualifiers,
        one_line=one_line,
        asset=lambda name: (TEMPLATES / name).read_text("utf-8"),
        data=_embedded(report_data(run, out)),
    )


def _embedded(data: dict[str, Any]) -> str:
    """JSON that can't end its element: an object, or a string that holds it packed."""
    text = json.dumps(data, separators=(",", ":"))
    if len(text) <= _PACKED_ABOVE:
        return text.replace("<", "\\u003c")
    return json.dumps(base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode())


def _key(result: Result) -> tuple[str, str, str]:
    return result.suite, result.backend, result.subject


def _by_backend(found: list[Fault]) -> dict[str, list[Fault]]:
    return {name: list(own) for name, own in groupby(found, lambda f: f.members[0][0].backend)}


def _summaries(run: Run) -> list[Summary]:
    obstacles, summaries = not_run(run), []
    for name, info in run.backends.items():
        ran = [r for r in run.results if r.backend == name and r.status not in NOT_RUN]
        summaries.append(
            Summary(
                name,
                info,
                Counter(result.status for result in ran),
                sum(result.suite == "ops" and result.status.judged for result in ran),
                sum(result.cases for result in ran),
                sum(len(result.notes) for result in ran),
                obstacles.get(name, ""),
            )
        )
    return sorted(summaries, key=lambda summary: not summary.info.available)


def _matrices(run: Run) -> list[Matrix]:
    """Return one for each suite, and for each family of ops, since no backend speaks them all."""
    groups: dict[tuple[str, str], dict[str, dict[str, Result]]] = {}
    for result in run.results:
        if result.status not in NOT_RUN:
            family = family_of(result.subject) if result.is_generated else "core"
            subjects = groups.setdefault((result.suite, family), {})
            subjects.setdefault(result.subject, {})[result.backend] = result
    ranks = {suite: rank for rank, suite in enumerate(_SUITES)}
    matrices = []
    for suite, family in sorted(groups, key=lambda key: (ranks.get(key[0], len(ranks)), key[1])):
        subjects = groups[suite, family]
        title, corner = _SUITES.get(suite, (suite, "Subject"))
        backends = sorted({backend for row in subjects.values() for backend in row})
        rows = [Row(name, [row.get(b) for b in backends]) for name, row in subjects.items()]
        title = title if family == "core" else f"{family.upper()} {title.lower()}"
        matrices.append(Matrix(title, corner, backends, rows))
    return matrices
