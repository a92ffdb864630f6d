"""Is this worse than before? The one comparison, for a run with a baseline and for `diff`."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from ..mismatch import FATAL, OCCASIONAL
from ..record import CaseResult, Failure, Record, State
from ..results import LOST, Finding, Result, Status, status_of
from ..settings.options import Suite
from ..symptom import Symptom
from ..text import one_line, plural
from .entries import Known, form_of, key_of
from .privacy import portable

_LUCK = 20  # so many more cases may fail by chance, beside twice those on record
# A row that ends in one of these may not get as far as another fault.
_CUTS_SHORT = ("error", "missing", *FATAL)


@dataclass(frozen=True)
class Recorded:
    """The result that a row had when the baseline was written."""

    judged: bool = False
    record: Record = field(default_factory=Record)


@dataclass(frozen=True)
class Ruling:
    entry: Known | None
    earlier: str = ""  # what the same case did better when it was recorded

    @property
    def known(self) -> bool:
        return bool(self.entry) and not self.earlier


class Gate:
    """Compares one backend with its baseline. Entries excuse failures; the record never does."""

    def __init__(
        self,
        entries: Iterable[Known] = (),
        recorded: Mapping[tuple[str, str], Recorded] = {},
        covered: frozenset[str] = frozenset(),
        *,
        every_dtype: bool = True,
    ) -> None:
        self._entries: dict[str, list[Known]] = defaultdict(list)
        for entry in entries:
            self._entries[entry.op].append(entry)
        self._recorded = recorded
        self._covered = covered  # ops that had a verdict, for when there is no record
        self._every_dtype = every_dtype  # or the run has only some, in which an op may lack one

    @classmethod
    def of_rows(cls, rows: Iterable[Result]) -> Self:
        """Return the gate of a baseline written from these rows of one backend."""
        bare = [row.without_losses() for row in rows]
        entries = (form_of(row, finding) for row in bare for finding in row.findings)
        return cls(entries, {_key(row): recorded(row) for row in bare})

    def entries(self, row: Result, op: str) -> list[Known]:
        return [entry for entry in self._entries.get(portable(op), ()) if entry.holds_in(row)]

    def before(self, row: Result) -> Record:
        return self._recorded.get(_key(row), Recorded()).record

    def had_verdict(self, row: Result) -> bool:
        was = self._recorded.get(_key(row))
        return was.judged if was else row.is_generated and row.subject in self._covered

    def entry_for(self, row: Result, op: str, failure: Failure) -> Known | None:
        return self.rule(row, op, failure).entry

    def rule(
        self, row: Result, op: str, failure: Failure, before: CaseResult | None = None
    ) -> Ruling:
        """Decide whether a failure is known. `before` is the same case's recorded result."""
        covering = [entry for entry in self.entries(row, op) if entry.covers(failure)]
        for entry in covering:
            if entry.occasional or _is_by_luck(failure.kind, entry.symptom):
                return Ruling(entry)  # which cases it strikes says nothing; see `spread`
        return Ruling(next(iter(covering), None), _better_before(failure, before))

    def rule_on(self, row: Result, finding: Finding) -> Ruling:
        """Decide whether a finding is known. A saved case or a model may be on record."""
        before = None
        if not row.is_generated and row.record:
            pairs = row.record.beside(self.before(row))
            before = next((was for was, now in pairs if now is not State.PASSED), None)
        return self.rule(row, key_of(row, finding), finding.failure, before)

    def spread(self, row: Result) -> dict[Finding, str]:
        """Return the intermittent findings that fail far more cases than before."""
        pairs = list(row.record.beside(self.before(row))) if row.record else []
        failed = [now for before, now in pairs if isinstance(before, Failure)]
        # An occasional fault has a number to keep to only if the recorded machine showed it.
        shown = {self.entry_for(row, row.subject, n) for n in failed if isinstance(n, Failure)}
        struck = 0
        for before, now in pairs:
            if before is State.PASSED and isinstance(now, Failure):
                ruling = self.rule(row, row.subject, now, before)
                entry = ruling.entry if ruling.known else None
                struck += bool(entry and (not entry.occasional or entry in shown))
        more = struck - failed.count(State.PASSED)
        if more <= len(failed) + _LUCK:
            return {}
        earlier = f"{plural(len(failed), 'case')} failed, and now {more} more do"
        entries = {f: self.entry_for(row, row.subject, f.failure) for f in row.faults}
        return {
            f: earlier
            for f, entry in entries.items()
            if _is_by_luck(f.kind, f.symptom) or (entry and entry.occasional)
        }

    def losses(self, row: Result) -> Iterator[str]:
        """Yield what the backend did before and no longer does."""
        if row.suite == Suite.WARMUP and (Suite.OPS, row.subject) in self._recorded:
            return  # the op's own row says why
        narrowed = row.is_generated and not self._every_dtype and row.status is not Status.MISSING
        had_verdict = self.had_verdict(row) and not narrowed
        earlier, record = self.before(row), row.record or Record()
        shared = [(before, now) for before, now in record.beside(earlier) if before]
        lapses = (State.DECLINED,) if row.status.judged else (State.DECLINED, State.UNJUDGED)
        lapsed = sum(before is State.PASSED and now in lapses for before, now in shared)
        # With fewer cases than were recorded, evidence may be short though nothing has changed.
        other_sample = shared and record.blocks.keys() != earlier.blocks.keys()
        if had_verdict and row.status.lacks_verdict and (lapsed or not other_sample):
            yield f"now {row.status}: {row.message}" if row.message else f"now {row.status}"
        elif dtypes := [dtype for dtype in record.refused if dtype in earlier.dtypes]:
            reason = _reason(row) or "it is not among its extra_dtypes"
            yield f"now declines {', '.join(dtypes)}: {reason}"
        elif lapsed:
            yield f"now declines {plural(lapsed, 'case')} that passed: {_reason(row)}"

    def excuse(self, row: Result) -> Result:
        """Return the row with each finding that is no worse than before marked as known."""
        if not row.findings or row.status is Status.BLOCKED:
            return row
        findings = tuple(self._ruled(row, finding) for finding in row.findings)
        if row.status.judged or not all(finding.known for finding in findings):
            return replace(row, findings=findings, status=status_of(findings))
        return replace(row, findings=findings)

    def _ruled(self, row: Result, finding: Finding) -> Finding:
        if finding.earlier or finding.symptom == LOST:
            return finding
        ruling = self.rule_on(row, finding)
        if ruling.entry and ruling.earlier:
            return replace(finding, known=False, earlier=f"this case {ruling.earlier}")
        return finding if finding.known else finding.known_as(ruling.entry)

    def mark(self, row: Result) -> Result:
        """Return a finished row as the baseline sees it: what is known, fixed and lost."""
        row = self.excuse(row)
        if spread := self.spread(row):
            worse = {f: replace(f, known=False, earlier=earlier) for f, earlier in spread.items()}
            row = row.keeping(worse.get(finding, finding) for finding in row.findings)
        if row.status.judged:
            row = replace(row, fixed=tuple(dict.fromkeys(self._fixed(row))))
        was = self._recorded.get(_key(row))
        op = self.before(row).op or (row.subject if row.subject in self._covered else None)
        if lost := tuple(Finding("missing", op, loss, symptom=LOST) for loss in self.losses(row)):
            return row.charged_with(lost)
        return replace(row, accepted=bool(was and not was.judged and row.status.lacks_verdict))

    def _fixed(self, row: Result) -> Iterator[Finding]:
        """Yield the entries that were put to the test, and that nothing in the row needs."""
        passed = {(finding.kind, frozenset(finding.traits)) for finding in row.fixed}  # witnesses
        for entry in (entry for entries in self._entries.values() for entry in entries):
            if not entry.belongs_to(row) or entry.comes_and_goes:
                continue
            tried = (
                (entry.kind, entry.traits) in passed if entry.witness else self._tests(entry, row)
            )
            # One that has only grown worse, or changed its message, isn't fixed.
            loose = replace(entry, symptom=None, assumed_error=math.inf)
            if tried and not any(loose.accounts_for(row, f) for f in row.findings):
                traits = tuple(sorted(entry.traits))
                gone = Finding(entry.kind, entry.op, "it no longer fails", traits=traits)
                yield replace(gone, reason=entry.reason, link=entry.link)

    def _tests(self, entry: Known, row: Result) -> bool:
        """Say whether a row would have shown the fault of an entry that has no witness."""
        if row.suite == Suite.CONTRACT:
            return entry.traits <= set(row.traits)
        if not row.is_generated:
            return not any(f.kind in _CUTS_SHORT and f.kind != entry.kind for f in row.faults)
        earlier, record = self.before(row), row.record or Record()
        hidden = any(
            now is not State.PASSED and not (isinstance(now, Failure) and now.kind == entry.kind)
            for before, now in record.beside(earlier)
            if isinstance(before, Failure) and before.kind == entry.kind
        )
        return bool(earlier.blocks) and earlier.blocks.keys() <= record.blocks.keys() and not hidden


def _key(row: Result) -> tuple[str, str]:
    return row.suite, portable(row.subject)


def _is_by_luck(kind: str, symptom: Symptom | None) -> bool:
    return kind in OCCASIONAL or bool(symptom and symptom.varies)


def recorded(row: Result) -> Recorded:
    return Recorded(row.status.judged, row.record or Record())


def _better_before(failure: Failure, before: CaseResult | None) -> str:
    if before is State.PASSED:
        return "passed"
    if before is State.DECLINED and failure.kind != "missing":  # which is to decline
        return "was declined"
    if not isinstance(before, Failure):
        return ""
    if before.shows_as != failure.shows_as:
        heap_decides = {before.shows_as, failure.shows_as} == set(FATAL)
        return "" if heap_decides else f"failed in another way ({before.shows_as})"
    if failure.symptom and before.symptom and before.kind == failure.kind:
        return failure.symptom.worsening_since(before.symptom)
    return ""


def _reason(row: Result) -> str:
    return one_line(next(iter(row.refusals or row.declined), row.message), 200)
