"""A run as one HTML file that works offline."""

import base64
import gzip
import json
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from markupsafe import Markup

from ...core.errors import Exit
from ...core.results import BackendInfo, Result, Run, Status
from ...core.settings.options import Suite
from ...core.text import one_line, plural
from ...reference.family import CORE, family_of
from ...reference.registry import all_ops
from ..advice import AVOID, PASSED, Advice, advice_of, details_of
from ..faults import by_severity, faults
from ..summary import NOT_RUN, caveats, not_run, qualifiers, tally, verdict
from ..templating import TEMPLATES, render
from ..text.graphs import pass_coverage
from .addresses import address_of
from .data import report_data

_PACKED_ABOVE = 300_000  # bytes of data; a smaller report stays searchable as text
_LONG_NAME = 24
_SUITES = {
    Suite.OPS: ("Ops", "Op"),
    Suite.GRAPHS: ("Graphs", "Idiom"),
    Suite.MODELS: ("Models", "Model"),
    Suite.WARMUP: ("Warm-up", "Model"),
    "warmup of ops": ("Warm-up of ops", "Op"),
    Suite.COMPARE: ("Comparison", "Models"),
    Suite.CONTRACT: ("Contract", "Rule"),
    Suite.REGRESSIONS: ("Saved cases", "Case file"),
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
class Heading:
    verdict: str
    tally: str
    tone: str


def _headings(run: Run) -> dict[str, Heading]:
    """Return the page's heading for each backend alone, and under "" for all."""

    def heading(part: Run) -> Heading:
        cases = plural(sum(r.cases for r in part.results if r.status not in NOT_RUN), "case")
        is_measured = any(row.status is Status.MEASURED for row in part.results)
        passed = part.complete and part.exit_status is Exit.OK
        tone = "fail" if not passed else "" if is_measured else "pass"
        return Heading(verdict(part), " · ".join(filter(None, (tally(part), cases))), tone)

    rows = run.by_backend()
    return {"": heading(run)} | {
        name: heading(replace(run, backends={name: info}, results=tuple(rows.get(name, ()))))
        for name, info in run.backends.items()
    }


@dataclass(frozen=True)
class Row:
    subject: str
    cells: list[Result | None]

    @property
    def tags(self) -> str:
        """The filter under which the row as a whole shows."""
        statuses = {cell.status for cell in self.cells if cell}
        verdicts = {Status.FAIL if status is Status.KNOWN else status for status in statuses}
        return "disagree" if len(verdicts) > 1 else ""


def _tags(result: Result) -> str:
    """Return the filters under which a cell shows."""
    tags = {
        "failing": result.status in (Status.FAIL, Status.KNOWN, Status.HARNESS_ERROR),
        "missing": result.status is Status.MISSING,
        "undecided": result.status in (Status.UNCOVERED, Status.INCONCLUSIVE),
        "partial": qualifiers(result),
        "notes": result.notes,
    }
    return " ".join(tag for tag, holds in tags.items() if holds)


@dataclass(frozen=True)
class Matrix:
    title: str
    corner: str
    backends: list[str]
    rows: list[Row]


def render_html(run: Run, out: Path) -> str:
    advice = _advice(run)
    return render(
        "index.html.jinja",
        run=run,
        verdict=" ".join(_answer(advice).values()) or verdict(run),
        answer=_answer(advice),
        advice=advice,
        times=_times(advice),
        headings=_headings(run),
        caveats=caveats(run),
        statuses=list(Status),
        summaries=_summaries(run),
        new=faults(run, known=False),
        known=faults(run, known=True),
        errors=[result for result in run.results if result.status is Status.HARNESS_ERROR],
        fixed=[(result, finding) for result in run.results for finding in result.fixed],
        matrices=_matrices(run),
        passes=list(pass_coverage(run)),
        address=address_of,
        by_severity=by_severity,
        plural=plural,
        name=_breakable,
        plain=_plain,
        tags=_tags,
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


def _breakable(name: str) -> Markup:
    """Return a name that, if it is long, may wrap after a dot, a slash or an underscore."""
    line = one_line(name)
    parts = re.split(r"(?<=[./_])(?=\w{3})", line) if len(line) > _LONG_NAME else [line]
    return Markup("<wbr>").join(parts)


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return one_line(" ".join(map(str, value)) if isinstance(value, list | tuple) else value, 200)


def _advice(run: Run) -> list[Advice]:
    """Return what to use and to avoid, if the whole run is about one model."""
    about = {(row.subject, row.suite in (Suite.MODELS, Suite.WARMUP)) for row in run.results}
    is_one = len(about) == 1 and all(fits and subject not in all_ops() for subject, fits in about)
    return advice_of(run) if is_one else []


def _answer(advice: list[Advice]) -> dict[str, str]:
    """Return the headline's sentences, by their tone."""
    return {
        tone: f"{verb} {', '.join(names)}."
        for word, verb, tone in ((PASSED, "Use", "pass"), (AVOID, "Avoid", "fail"))
        if (names := [each.backend for each in advice if each.word == word])
    }


def _times(advice: list[Advice]) -> dict[str, dict[str, float]]:
    """Return the milliseconds of each phase, by backend."""
    found = {each.backend: details_of(each.rows).get("times_ms") for each in advice}
    return {
        name: {phase: ms for phase, ms in times.items() if isinstance(ms, int | float)}
        for name, times in found.items()
        if isinstance(times, dict)
    }


def _summaries(run: Run) -> list[Summary]:
    obstacles, summaries = not_run(run), []
    for name, info in run.backends.items():
        ran = [r for r in run.results if r.backend == name and r.status not in NOT_RUN]
        counts, obstacle = Counter(row.status for row in ran), obstacles.get(name, "")
        ops = sum(row.suite == Suite.OPS and row.status.judged for row in ran)
        cases, notes = sum(row.cases for row in ran), sum(len(row.notes) for row in ran)
        summaries.append(Summary(name, info, counts, ops, cases, notes, obstacle))
    return sorted(summaries, key=lambda summary: not summary.info.available)


def _matrices(run: Run) -> list[Matrix]:
    """Return a matrix for each suite and each family of ops, since no backend has them all."""
    groups: dict[tuple[str, str], dict[str, dict[str, Result]]] = {}
    for result in run.results:
        if result.status not in NOT_RUN:
            family = family_of(result.subject).name if result.is_generated else CORE
            of_op = result.suite == Suite.WARMUP and result.subject in all_ops()
            title = f"{result.suite} of ops" if of_op else result.suite
            subjects = groups.setdefault((title, family), {})
            subjects.setdefault(result.subject, {})[result.backend] = result
    ranks = {suite: rank for rank, suite in enumerate(_SUITES)}
    matrices = []
    for suite, family in sorted(groups, key=lambda key: (ranks.get(key[0], len(ranks)), key[1])):
        subjects = groups[suite, family]
        title, corner = _SUITES.get(suite, (suite, "Subject"))
        backends = sorted({backend for row in subjects.values() for backend in row})
        rows = [Row(name, [row.get(b) for b in backends]) for name, row in subjects.items()]
        if family != CORE:
            title = f"{family_of(f'{family}.op').title or family.upper()} {title.lower()}"
        matrices.append(Matrix(title, corner, backends, rows))
    return matrices
