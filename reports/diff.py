"""What changed between two runs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from ..core.baseline.entries import form_of, key_of, with_implied
from ..core.baseline.gate import Gate
from ..core.baseline.looseness import stored_model
from ..core.baseline.terms import Terms
from ..core.numerics import NUMERIC_MODELS
from ..core.record import Failure
from ..core.results import BackendInfo, Finding, Result, Run, Status
from ..core.text import first_few, one_line, plural
from .summary import skips
from .text.terminal import table


class Sort(StrEnum):
    FAILING = "newly failing"
    MISSING = "newly missing"
    WEAKER = "weaker terms"
    FIXED = "fixed"
    COVERED = "newly covered"


@dataclass(frozen=True)
class Change:
    sort: Sort
    backend: str
    suite: str
    subject: str
    detail: str
    backend_wide: bool = False  # it says nothing of this subject in particular
    accepted: bool = False  # by the new run's baseline

    @property
    def regression(self) -> bool:
        return self.sort in (Sort.FAILING, Sort.MISSING, Sort.WEAKER)


def changes_between(old: Run, new: Run) -> list[Change]:
    """Gate each run with the other as its baseline. What only the old run fails is fixed."""
    before, after = ({row.key: row.without_losses() for row in run.results} for run in (old, new))
    changes: list[Change] = []
    for backend in sorted({key[0] for key in before | after}):
        was, now = (
            Gate.of_rows(row for row in rows.values() if row.backend == backend)
            for rows in (before, after)
        )
        for key in sorted(key for key in before | after if key[0] == backend):
            changes += _changes(key, before.get(key), after.get(key), was, now)
        changes += (
            Change(Sort.WEAKER, backend, "", "", loss) for loss in _weaker(backend, old, new)
        )
    return sorted(dict.fromkeys(changes), key=lambda change: list(Sort).index(change.sort))


def _weaker(backend: str, old: Run, new: Run) -> Iterator[str]:
    """Yield what the backend itself has given up. A profile or a flag is the user's choice."""
    infos = [run.backends[backend] for run in (old, new) if backend in run.backends]
    if len(infos) < 2 or not all(info.available for info in infos):
        return
    if not all(info.numerics for info in infos):
        infos = list(map(_with_named_model, infos))
    was, now = (Terms.declared(backend, info) for info in infos)
    if was.profile == now.profile:
        yield from (f"it {loss}" for loss in was.given_up_in(now))
    if 0 < now.examples < was.examples and not new.settings.get("examples"):
        yield f"it asks for {now.examples} cases for each op, down from {was.examples}"


def _with_named_model(info: BackendInfo) -> BackendInfo:
    """Return the backend with only what all results tell: the name of its numeric model."""
    model = NUMERIC_MODELS.get(info.numeric_model)
    return replace(info, extra_dtypes=(), numerics=stored_model(model) if model else {})


def _changes(
    key: tuple[str, str, str], old: Result | None, new: Result | None, was: Gate, now: Gate
) -> Iterator[Change]:
    if not new or not _ran(new):
        if old and old.status.judged:
            yield Change(Sort.MISSING, *key, f"now {_state(new)}", backend_wide=True)
        return
    for finding, earlier in _unexcused(was, new):
        yield Change(Sort.FAILING, *key, _describe(finding, earlier), accepted=finding.known)
    yield from (Change(Sort.MISSING, *key, loss, accepted=new.accepted) for loss in was.losses(new))
    if not old or not _ran(old):
        if new.status.judged:
            yield Change(Sort.COVERED, *key, f"was {_state(old)}", backend_wide=True)
        return
    if new.status.judged and not old.status.judged:
        yield Change(Sort.COVERED, *key, f"was {old.status}")
    elif any(now.losses(old)):
        yield Change(Sort.COVERED, *key, "it takes cases that it declined")
    if old.status.judged and new.status.judged:
        for finding, _ in _unexcused(now, old):
            if not any(_is_related(finding, other) for other in new.findings):
                yield Change(Sort.FIXED, *key, _describe(finding))
        yield from _changes_without_record(key, old, new)


def _ran(row: Result) -> bool:
    return row.status.judged or row.status.lacks_verdict


def _state(row: Result | None) -> str:
    return row.status if row else "not run"


def _unexcused(gate: Gate, row: Result) -> Iterator[tuple[Finding, str]]:
    """Yield each finding that the gate would not pass, with what its record has against it."""
    pairs = row.record.beside(gate.before(row)) if row.record and row.is_generated else ()
    cases = [(before, now) for before, now in pairs if isinstance(now, Failure)]
    objections: dict[Finding, Counter[str]] = {}
    for before, failure in cases:
        ruling = gate.rule(row, row.subject, failure, before)
        # A case that failed alike was among the other run's findings, however they were grouped.
        if ruling.earlier or not (ruling.entry or isinstance(before, Failure)):
            objections.setdefault(_finding_of(row, failure), Counter())[ruling.earlier] += 1
    for finding, counts in objections.items():
        said = (
            f"{plural(count, 'case')} {earlier}" for earlier, count in counts.items() if earlier
        )
        yield finding, ", ".join(said)
    yield from gate.spread(row).items()
    for finding in row.faults:
        # One with no case of the row comes from a witness or from shrinking, not from the run.
        by_case = any(_explains(row, finding, failure) for _, failure in cases)
        if finding.count and not by_case and not (ruling := gate.rule_on(row, finding)).known:
            yield finding, ruling.earlier and f"this case {ruling.earlier}"


def _explains(row: Result, finding: Finding, failure: Failure) -> bool:
    own = key_of(row, finding) == row.subject and finding.kind == failure.kind
    return own and form_of(row, finding).covers(failure)


def _finding_of(row: Result, failure: Failure) -> Finding:
    """Return the finding that stands for a failing case, a new one before a known one."""
    candidates = [finding for finding in row.findings if _explains(row, finding, failure)]
    unlisted = Finding(failure.kind, row.subject, "cases that no finding explains")
    return min(candidates, key=lambda finding: finding.known, default=unlisted)


def _is_related(a: Finding, b: Finding) -> bool:
    """Say whether two findings may be one fault that has shrunk or spread."""
    ours, theirs = with_implied(a.traits), with_implied(b.traits)
    return (a.kind, a.op, a.node) == (b.kind, b.op, b.node) and (ours <= theirs or theirs <= ours)


def _changes_without_record(
    key: tuple[str, str, str], old: Result, new: Result
) -> Iterator[Change]:
    """Yield what only the totals tell, for results from the device page or the first release."""
    if old.status is Status.PASS and new.status is not Status.PASS and not new.faults:
        yield Change(Sort.FAILING, *key, new.message or new.status)
    if old.record and new.record:
        return
    if detail := _declined_only_by(new, old):
        yield Change(Sort.MISSING, *key, f"now declines {detail}")
    if detail := _declined_only_by(old, new):
        yield Change(Sort.COVERED, *key, f"no longer declines {detail}")


def _declined_only_by(result: Result, other: Result) -> str:
    reasons = [reason for reason in result.declined if reason not in other.declined]
    traits = sorted(set(other.traits) - set(result.traits))
    return f"{', '.join(traits)}: {reasons[0]}" if reasons and traits else ""


def _describe(finding: Finding, earlier: str = "") -> str:
    where = f"{finding.node}: " if finding.node else ""
    when = f" [{', '.join(finding.traits)}]" if finding.traits else ""
    before = f"; before, {earlier}" if earlier else ""
    return f"{finding.kind}: {where}{one_line(finding.message, 140)}{when}{before}"


def render_diff(old: Run, new: Run, changes: list[Change]) -> str:
    parts = [table(list(_versions(old, new)), ["", "", "old", "new"])]
    for sort in Sort:
        if chosen := [change for change in changes if change.sort is sort]:
            parts.append("\n".join([f"{sort} ({len(chosen)})", *_lines(chosen)]))
    closing = [
        f"The {name} run did not finish."
        for name, run in (("old", old), ("new", new))
        if not run.complete
    ]
    if old.seed != new.seed or old.settings.get("examples") != new.settings.get("examples"):
        closing.append("The runs drew different cases, so a rare fault may show in only one.")
    closing += (one_line(f"In the new run, {line}", 1000) for line in skips(new))
    regressions = sum(change.regression for change in changes)
    closing.append(f"{plural(regressions, 'regression')}." if regressions else "No regressions.")
    return "\n\n".join([*parts, "\n".join(closing)])


def _versions(old: Run, new: Run) -> Iterator[list[object]]:
    def facts(run: Run) -> dict[tuple[str, str], object]:
        found: dict[tuple[str, str], object] = {("run", "seed"): run.seed}
        found |= {("run", name): version for name, version in run.versions.items()}
        for backend, info in run.backends.items():
            found[backend, "device"] = info.device if info.available else "unavailable"
            found |= {(backend, name): version for name, version in info.versions.items()}
        return found

    before, after = facts(old), facts(new)
    for key in sorted(before | after, key=lambda key: (key[0] != "run", key[0])):
        yield [*key, before.get(key, "-"), after.get(key, "-")]


def _lines(changes: list[Change]) -> Iterator[str]:
    """Yield a line for each change. What befell a whole backend is said once."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for change in changes:
        own = "" if change.backend_wide else change.subject
        groups.setdefault((change.backend, own, change.detail), []).append(change.subject)
    for (backend, _, detail), rows in groups.items():
        subjects = list(dict.fromkeys(rows))  # an op has a row in more than one suite
        cells = (backend, first_few(subjects, 8), detail)
        yield "  " + "  ".join(one_line(cell, 600) for cell in cells if cell)
