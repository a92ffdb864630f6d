"""What changed between two runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from ..core.baseline.entries import with_implied
from ..core.results import Finding, Result, Run, Status
from ..core.text import first_few, one_line, plural
from .summary import NOT_RUN
from .text.terminal import table


class Sort(StrEnum):
    FAILING = "newly failing"
    MISSING = "newly missing"
    FIXED = "fixed"
    COVERED = "newly covered"


@dataclass(frozen=True)
class Change:
    sort: Sort
    backend: str
    suite: str
    subject: str
    detail: str
    accepted: bool = False  # a fault that the baseline knows, in something that didn't run before
    backend_wide: bool = False  # it says nothing of this subject in particular

    @property
    def regression(self) -> bool:
        return self.sort in (Sort.FAILING, Sort.MISSING) and not self.accepted


def changes_between(old: Run, new: Run) -> list[Change]:
    before, after = (
        {(r.backend, r.suite, r.subject): r for r in run.results} for run in (old, new)
    )
    changes = [
        change
        for key in sorted(before.keys() | after.keys())
        for change in _changes(key, before.get(key), after.get(key))
    ]
    return sorted(dict.fromkeys(changes), key=lambda change: list(Sort).index(change.sort))


def _changes(key: tuple[str, str, str], old: Result | None, new: Result | None) -> Iterator[Change]:
    was, now = _judged(old), _judged(new)
    if was and not now:
        yield Change(Sort.MISSING, *key, f"now {_state(new)}", backend_wide=_not_run(new))
    if now and not was:
        yield Change(Sort.COVERED, *key, f"was {_state(old)}", backend_wide=_not_run(old))
        for finding in now.findings:
            detail = f"{_describe(finding)} (was {_state(old)})"
            yield Change(Sort.FAILING, *key, detail, finding.known)
    if was and now:
        yield from (Change(Sort.FAILING, *key, _describe(f)) for f in _only_in(now, was))
        yield from (Change(Sort.FIXED, *key, _describe(f)) for f in _only_in(was, now))
        if was.status is Status.PASS and now.status is not Status.PASS and not now.findings:
            yield Change(Sort.FAILING, *key, now.message or now.status)
        if detail := _declined_only_by(now, was):
            yield Change(Sort.MISSING, *key, f"now declines {detail}")
        if detail := _declined_only_by(was, now):
            yield Change(Sort.COVERED, *key, f"no longer declines {detail}")


def _lost_op(result: Result) -> bool:
    """Say whether it fails only because the baseline expects an op that is missing."""
    return result.suite == "ops" and any(f.kind == "missing" for f in result.findings)


def _judged(result: Result | None) -> Result | None:
    return result if result and result.status.judged and not _lost_op(result) else None


def _not_run(result: Result | None) -> bool:
    return result is None or result.status in NOT_RUN


def _state(result: Result | None) -> str:
    if result is None:
        return "not run"
    return Status.MISSING if _lost_op(result) else result.status


def _only_in(result: Result, other: Result) -> list[Finding]:
    return [f for f in result.findings if not any(_same_fault(f, g) for g in other.findings)]


def _same_fault(a: Finding, b: Finding) -> bool:
    """Say whether they are one fault. Shrinking may stop earlier in one, with more traits."""
    ours, theirs = with_implied(a.traits), with_implied(b.traits)
    return (a.kind, a.op, a.node) == (b.kind, b.op, b.node) and (ours <= theirs or theirs <= ours)


def _declined_only_by(result: Result, other: Result) -> str:
    reasons = [reason for reason in result.declined if reason not in other.declined]
    traits = sorted(set(other.traits) - set(result.traits))
    return f"{', '.join(traits)}: {reasons[0]}" if reasons and traits else ""


def _describe(finding: Finding) -> str:
    where = f"{finding.node}: " if finding.node else ""
    when = f" [{', '.join(finding.traits)}]" if finding.traits else ""
    return f"{finding.kind}: {where}{one_line(finding.message, 140)}{when}"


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
        yield "  " + "  ".join(one_line(cell, 600) for cell in cells)
