"""Grouping one op's failures into findings, so that one fault doesn't hide the next."""

import math
from collections.abc import MutableSet, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest

from ...core.baseline.entries import OCCASIONAL, Known
from ...core.case import Case
from ...core.results import Finding
from .attempt import Attempt, Outcome
from .group import Group
from .investigate import HANG_SECONDS, Diagnosis, failures_near, investigate
from .subject import OpSubject

MAX_INVESTIGATIONS = 24
_MAX_PENDING = 200
_MAX_ESCAPES = 60
_UNREPEATABLE_TRIES = 2


@dataclass
class _Pending:
    outcome: Outcome
    history: tuple[Case, ...]
    count: int = 1


class Triage:
    """Turns the failures of one op into findings.

    `history` is a live view of what the backend has run, and `failed` gathers the cases that may
    have damaged it. It also searches near `explore` of the failures that the baseline knows.
    """

    def __init__(
        self, attempt: Attempt, history: Sequence[Case], failed: MutableSet[Case], explore: int = 0
    ) -> None:
        self.fixed: list[Finding] = []
        self.aftermath: list[Finding] = []  # notes: failures that an earlier failure explains
        self.unexamined = 0  # failures left over when the investigations ran out
        self._attempt = attempt
        self._history = history
        self._failed = failed
        self._explore = explore
        self._groups: list[Group] = []
        self._occasional: list[Known] = []
        self._pending: dict[tuple[str, str, frozenset[str]], _Pending] = {}
        self._investigations = self._escapes = self._unrepeatable = 0

    def _try(self, subject: OpSubject, cap: float = math.inf, fresh: bool = False) -> Outcome:
        if (outcome := self._attempt(subject, cap=cap, fresh=fresh)).mismatch:
            self._failed.add(outcome.case)
        return outcome

    def revisit(self, entry: Known, witness: OpSubject | None) -> None:
        """Take in an entry of the baseline. It holds for as long as its witness fails."""
        if entry.kind in OCCASIONAL:
            self._occasional.append(entry)
        if entry.kind in OCCASIONAL or not witness:
            return
        outcome = self._try(witness, HANG_SECONDS if entry.kind == "timeout" else math.inf)
        if outcome.judged and not outcome.mismatch:
            # Unwritten memory may hold the right answer by luck, which a dirtied heap won't.
            outcome = self._try(witness, fresh=True)
        if outcome.mismatch:
            found = Diagnosis(entry.kind, outcome.mismatch.message, entry.traits, outcome.witness())
            same = entry.shows_as(outcome.mismatch.kind)
            self._groups.append(Group(found, entry=entry, fatal=same and outcome.answer.fatal))
            if not same:
                self.add(outcome)
        elif outcome.judged:
            gone = Diagnosis(entry.kind, "its witness passes", entry.traits, outcome.witness())
            self.fixed.append(replace(gone.finding(0), reason=entry.reason, link=entry.link))

    def would_be_fatal(self, subject: OpSubject) -> bool:
        return any(g.fatal and g.diagnosis.traits <= subject.traits for g in self._groups)

    def add(self, outcome: Outcome) -> None:
        """Keep the smallest failure of each sort, to be settled later."""
        assert outcome.mismatch
        self._failed.add(outcome.case)
        group = self._group_of(outcome) if self._explore else None
        if group and group.entry and not outcome.answer.fatal:
            group.latest.appendleft(outcome)
        key = (outcome.mismatch.kind, outcome.mismatch.symptom, outcome.traits)
        earlier = self._pending.get(key)
        if earlier and earlier.outcome.case.size <= outcome.case.size:
            earlier.count += 1
        else:
            count = earlier.count + 1 if earlier else 1
            self._pending[key] = _Pending(outcome, tuple(self._history), count)

    @property
    def is_crowded(self) -> bool:
        return len(self._pending) >= _MAX_PENDING

    def settle(self) -> None:
        """Give each pending failure its group, the smallest first."""
        pending, self._pending = self._pending.values(), {}
        for item in sorted(pending, key=lambda p: (p.outcome.case.size, len(p.outcome.traits))):
            self._settle(item)

    def _explore_known(self) -> None:
        """Search near each entry's latest failures in turn; its first are the same on any seed."""
        in_turn = filter(None, chain(*zip_longest(*(group.latest for group in self._groups))))
        for sample in list(islice(in_turn, self._explore)):
            for outcome in reversed(failures_near(self._attempt, sample)):
                self._failed.add(outcome.case)
                if self._group_of(outcome) or self._investigations >= MAX_INVESTIGATIONS:
                    continue
                again = self._attempt(outcome.subject, fresh=True)
                if not again.mismatch or self._group_of(again):
                    break  # the runtime had been damaged, so the rest say nothing either
                self._settle(_Pending(again, ()))

    def _group_of(self, outcome: Outcome) -> Group | None:
        assert outcome.mismatch
        return next((g for g in self._groups if g.covers(outcome.mismatch, outcome.traits)), None)

    def _settle(self, item: _Pending) -> None:
        outcome = item.outcome
        if group := self._group_of(outcome):
            group.count += item.count
            # Searching on from a known failure would make it new on some seeds.
            if group.entry or not (escaped := self._escape(outcome, group)):
                return
            item = _Pending(escaped, tuple(self._history), 0)
        if self._join_unrepeatable(item):
            return
        if self._investigations >= MAX_INVESTIGATIONS:
            self.unexamined += item.count
            return
        sound = [case for case in item.history if case not in self._failed]
        diagnosis = investigate(self._attempt, item.outcome, sound)
        self._failed.add(diagnosis.witness.case)
        self._record(diagnosis, item)

    def _join_unrepeatable(self, item: _Pending) -> bool:
        """Count it with an unrepeatable fault if it seems one, since explaining it is costly."""
        alike = (
            group
            for group in self._groups
            if not group.diagnosis.repeatable and group.first
            if group.first.like(item.outcome.mismatch)
        )
        if self._unrepeatable < _UNREPEATABLE_TRIES or not (group := next(alike, None)):
            return False
        if self._investigations < MAX_INVESTIGATIONS // 2:
            self._investigations += 1
            if self._attempt(item.outcome.subject, fresh=True).mismatch:
                return False
        group.count += item.count
        return True

    def _escape(self, outcome: Outcome, group: Group) -> Outcome | None:
        """Return a failure that remains once the values that explain it are gone, if any."""
        for trait in sorted(group.diagnosis.traits):
            case = outcome.subject.without(trait)
            if case is None or group.fatal or self._escapes >= _MAX_ESCAPES:
                continue
            self._escapes += 1
            if (mended := outcome.subject.variant(case)) and (other := self._try(mended)).mismatch:
                covering = self._group_of(other)
                if found := self._escape(other, covering) if covering else other:
                    return found
        return None

    def _record(self, diagnosis: Diagnosis, item: _Pending) -> None:
        """Add a diagnosis to the group that has it, or start one that absorbs narrower ones."""
        mismatch, kind, traits = item.outcome.mismatch, diagnosis.kind, item.outcome.traits
        assert mismatch
        self._investigations += 1
        self._unrepeatable += not diagnosis.repeatable
        fatal = item.outcome.answer.fatal and diagnosis.repeatable
        new = Group(diagnosis, mismatch, count=item.count, fatal=fatal)
        new.earlier_failures = frozenset(case.op for case in item.history if case in self._failed)
        for group in self._groups:
            again = not diagnosis.repeatable and group.diagnosis.kind == kind
            again = again or bool(group.entry and group.entry.covers(kind, traits))
            if again or (diagnosis.repeatable and group.covers(mismatch, diagnosis.traits)):
                group.count += new.count
                return
        new.entry = next((e for e in self._occasional if e.covers(kind, traits)), None)
        for group in list(self._groups):
            narrower = group.first and new.covers(group.first, group.diagnosis.traits)
            if narrower and group.diagnosis.repeatable:
                new.count += group.count
                self._groups.remove(group)
        self._groups.append(new)

    def _is_aftermath(self, group: Group) -> bool:
        """Say whether it follows a failure, already found, that may have corrupted the runtime."""
        culprits = set(group.earlier_failures)
        if not any(other.diagnosis.repeatable for other in self._groups):
            culprits.discard(group.diagnosis.witness.case.op)
        return group.diagnosis.kind == "flaky" and bool(culprits)

    def findings(self, op: str) -> tuple[Finding, ...]:
        self.settle()
        self._explore_known()
        found = []
        for group in self._groups:
            finding = group.diagnosis.finding(max(group.count, 1))
            if self._is_aftermath(group):
                after = ", ".join(sorted(group.earlier_failures))
                message = f"after {after} had failed in the same worker, {finding.message}"
                self.aftermath.append(replace(finding, message=message))
                continue
            found.append(finding.known_as(group.entry))
        if self.unexamined and all(finding.known for finding in found):
            message = f"{self.unexamined} failures outside the baseline were left unexamined"
            found.append(Finding("value", op, message, count=self.unexamined))
        return tuple(found)
