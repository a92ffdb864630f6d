"""What a run changes in a baseline."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..case import CaseFile
from ..results import Finding, Result, Run, Status
from ..text import one_line
from .entries import Baseline, Known, key_of, with_implied
from .file import BaselineFile

_MAX_WITNESS = 4096  # elements; a larger one, from a model's node, would swamp the file


@dataclass(frozen=True)
class Update:
    run: Run  # as it reads under the new baseline
    added: tuple[Known, ...]
    dropped: tuple[Known, ...]


def update_baseline(
    path: Path,
    run: Run,
    provisional: Sequence[Known] = (),
    widen: Callable[[Known], Known] | None = None,
) -> Update:
    """Add the run's new findings and drop what it shows to be gone. The rest is left alone.

    `provisional` entries, from an earlier pass of this update, give way to wider ones.
    """
    file = BaselineFile(path)
    old = file.baseline
    rows = {(result.backend, result.subject): result for result in run.results if _is_op(result)}
    fixed = [(result, finding) for result in run.results for finding in result.fixed]
    dropped = [
        index
        for index, entry in enumerate(old.known)
        if any(_is_fixed(entry, *pair) for pair in fixed)
        or (entry.witness and _lacks_op(rows.get((entry.backend, entry.op))))
    ]
    kept = [entry for index, entry in enumerate(old.known) if index not in dropped]
    gone = [old.known[index] for index in dropped]
    added: list[Known] = []
    # The ops suite's findings first: they are shrunk, so they cover those of other suites.
    for result in sorted(run.results, key=lambda result: not _is_op(result)):
        for finding in result.findings:
            if _is_op(result):
                new = not finding.known and not _any_accounts_for(added, result, finding)
            else:  # it may have been known through an entry that is now dropped
                new = not finding.known or _any_accounts_for(gone, result, finding)
                new = new and not _any_accounts_for(kept + added, result, finding)
            if new and (entry := _entry(result, finding)):
                added.append(widen(entry) if widen and _is_op(result) else entry)
    added = [entry for entry in added if not _has_wider(entry, added)]
    narrow = {identity(entry) for entry in provisional if _has_wider(entry, added)}
    dropped += [index for index, entry in enumerate(old.known) if identity(entry) in narrow]
    gone += [entry for entry in kept if identity(entry) in narrow]
    file.write(dropped, added, _covered_ops(old, list(rows.values())))
    results = tuple(
        _under_new_baseline(result, Baseline(tuple(kept + added))) for result in run.results
    )
    return Update(replace(run, results=results), tuple(added), tuple(gone))


def identity(entry: Known) -> Hashable:
    """Return what tells an entry from all others, before and after it is written."""
    witness = entry.witness and entry.witness.case.digest()
    return entry.backend, entry.op, entry.kind, entry.traits, entry.subject, witness


def _has_wider(entry: Known, others: Sequence[Known]) -> bool:
    return any(
        (other.backend, other.op, other.kind) == (entry.backend, entry.op, entry.kind)
        and other.witness
        and entry.witness
        and with_implied(other.traits) < with_implied(entry.traits)
        for other in others
    )


def _any_accounts_for(entries: list[Known], result: Result, finding: Finding) -> bool:
    return any(entry.accounts_for(result, finding) for entry in entries)


def _is_op(result: Result) -> bool:
    return result.suite == "ops"


def _lacks_op(result: Result | None) -> bool:
    if result is None:
        return False
    return result.status is Status.MISSING or any(f.kind == "missing" for f in result.findings)


def _is_fixed(entry: Known, result: Result, fixed: Finding) -> bool:
    same = (entry.backend, entry.op, entry.kind) == (result.backend, fixed.op, fixed.kind)
    if not same or with_implied(entry.traits) != with_implied(fixed.traits):
        return False
    if entry.witness is None or not _is_op(result):
        return entry.belongs_to(result)
    # Two entries may differ only in their witnesses, of which one still fails.
    twins = [f for f in result.findings if f.known and entry.accounts_for(result, f)]
    inputs = entry.witness.case.to_json()["inputs"]
    return not any(f.witness and f.witness.case.to_json()["inputs"] == inputs for f in twins)


def _entry(result: Result, finding: Finding) -> Known | None:
    key, witness = key_of(result, finding), finding.witness
    reason = one_line(finding.message.encode(errors="replace").decode(), 160)
    entry = Known(result.backend, key, finding.kind, frozenset(finding.traits), reason=reason)
    if witness and witness.case.op == key and (_is_op(result) or witness.case.size <= _MAX_WITNESS):
        brief = sum(case.size for case in witness.before) <= _MAX_WITNESS
        return replace(
            entry, witness=CaseFile(witness.case, before=witness.before if brief else ())
        )
    if _is_op(result):
        return None  # a lost op, or failures that were left unexamined
    return replace(
        entry, suite=result.suite, subject="" if result.subject == key else result.subject
    )


def _covered_ops(old: Baseline, rows: list[Result]) -> dict[str, set[str]]:
    covered = {backend: set(ops) for backend, ops in old.covered.items()}
    for result in rows:
        if _lacks_op(result):
            covered.get(result.backend, set()).discard(result.subject)
        elif result.status.judged:
            covered.setdefault(result.backend, set()).add(result.subject)
    return covered


def _under_new_baseline(result: Result, baseline: Baseline) -> Result:
    if _is_op(result) and _lacks_op(result):
        return replace(result, status=Status.MISSING, findings=())
    return replace(baseline.excuse(result), fixed=())
