"""Grouping one op's failures into findings, so that one fault doesn't hide the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from weakref import WeakKeyDictionary, WeakSet

from ...core.baseline.entries import Known
from ...core.case import Case
from ...core.results import Finding
from ...reference.cases.value_moves import without_trait
from ...reference.op import Op
from ..workers.runner import Runner
from .attempt import Outcome, Prepared, attempt
from .group import Group, other_symptoms
from .investigate import HANG_SECONDS, Diagnosis, attempt_afresh, failures_near, investigate
from .shrink import vetted

MAX_INVESTIGATIONS = 24
_MAX_PENDING = 200
_MAX_ESCAPES = 60
_UNREPEATABLE_TRIES = 2
_FAILED: WeakKeyDictionary[Runner, WeakSet[Case]] = WeakKeyDictionary()  # may have done damage


@dataclass
class _Pending:
    outcome: Outcome
    history: tuple[Case, ...]
    count: int = 1


class Triage:
    """With `explore`, it also looks for new failures near so many that the baseline knows."""

    def __init__(self, runner: Runner, op: Op, known: Sequence[Known], explore: int = 0) -> None:
        self.fixed: list[Finding] = []
        self.aftermath: list[Finding] = []  # notes: failures that an earlier failure explains
        self.unexamined = 0  # failures left over when the investigations ran out
        self._runner = runner
        self._op = op
        self._failed = _FAILED.setdefault(runner, WeakSet())
        self._groups: list[Group] = []
        self._pending: dict[tuple[str, str, frozenset[str]], _Pending] = {}
        self._investigations = self._escapes = self._unrepeatable = 0
        self._explore = explore
        self._occasional = [entry for entry in known if entry.kind in ("state", "flaky")]
        for entry in known:
            if entry.witness and entry not in self._occasional:
                self._revisit(entry, entry.witness.case)

    def _attempt(self, prepared: Prepared, timeout: float | None = None) -> Outcome:
        outcome = attempt(self._runner, prepared, timeout=timeout)
        if outcome.mismatch:
            self._failed.add(outcome.case)
        return outcome

    def _revisit(self, entry: Known, witness: Case) -> None:
        """An entry holds for as long as its witness fails."""
        if not (prepared := vetted(self._op, witness, self._runner)):
            return
        hangs = entry.kind == "timeout"
        outcome = self._attempt(
            prepared, min(self._runner.timeout, HANG_SECONDS) if hangs else None
        )
        if outcome.judged and not outcome.mismatch:
            # Unwritten memory may hold the right answer by luck, which a dirtied heap won't.
            self._runner.refresh()
            outcome = self._attempt(prepared)
        if outcome.mismatch:
            found = Diagnosis(entry.kind, outcome.mismatch.message, entry.traits, outcome.witness())
            same = outcome.mismatch.kind in (entry.kind, *other_symptoms(entry))
            self._groups.append(Group(found, entry=entry, fatal=same and outcome.answer.fatal))
            if not same:
                self.add(outcome)
        elif outcome.judged:
            gone = Diagnosis(entry.kind, "its witness passes", entry.traits, outcome.witness())
            self.fixed.append(replace(gone.finding(0), reason=entry.reason, link=entry.link))

    def would_be_fatal(self, prepared: Prepared) -> bool:
        return any(g.fatal and g.diagnosis.traits <= prepared.traits for g in self._groups)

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
            self._pending[key] = _Pending(outcome, tuple(self._runner.history), count)

    @property
    def crowded(self) -> bool:
        return len(self._pending) >= _MAX_PENDING

    def settle(self) -> None:
        pending, self._pending = self._pending.values(), {}
        for item in sorted(pending, key=lambda p: (p.outcome.case.size, len(p.outcome.traits))):
            self._settle(item)

    def _explore_known(self) -> None:
        """Entry by entry in turn, from its latest failures, since the first ignore the seed."""
        in_turn = filter(None, chain(*zip_longest(*(group.latest for group in self._groups))))
        for sample in list(islice(in_turn, self._explore)):
            for outcome in reversed(failures_near(self._runner, sample)):
                self._failed.add(outcome.case)
                if self._group_of(outcome) or self._investigations >= MAX_INVESTIGATIONS:
                    continue
                again = attempt_afresh(self._runner, outcome)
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
            item = _Pending(escaped, tuple(self._runner.history), 0)
        if self._absorbed(item):
            return
        if self._investigations >= MAX_INVESTIGATIONS:
            self.unexamined += item.count
            return
        sound = [case for case in item.history if case not in self._failed]
        diagnosis = investigate(self._runner, item.outcome, sound)
        self._failed.add(diagnosis.witness.case)
        self._record(diagnosis, item)

    def _absorbed(self, item: _Pending) -> bool:
        """Whether it is more of an unrepeatable fault, which costs a dozen workers to explain."""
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
            if attempt_afresh(self._runner, item.outcome).mismatch:
                return False
        group.count += item.count
        return True

    def _escape(self, outcome: Outcome, group: Group) -> Outcome | None:
        """A failure that remains once the values that explain it are gone: another fault."""
        for trait in sorted(group.diagnosis.traits):
            case = next(without_trait(self._op, outcome.case, trait), None)
            if case is None or group.fatal or self._escapes >= _MAX_ESCAPES:
                continue
            self._escapes += 1
            if prepared := vetted(self._op, case, self._runner):
                other = self._attempt(prepared)
                if other.mismatch:
                    covering = self._group_of(other)
                    if found := self._escape(other, covering) if covering else other:
                        return found
        return None

    def _record(self, diagnosis: Diagnosis, item: _Pending) -> None:
        mismatch = item.outcome.mismatch
        assert mismatch
        self._investigations += 1
        self._unrepeatable += not diagnosis.repeatable
        fatal = item.outcome.answer.fatal and diagnosis.repeatable
        new = Group(diagnosis, mismatch, count=item.count, fatal=fatal)
        new.earlier_failures = frozenset(case.op for case in item.history if case in self._failed)
        for group in self._groups:
            again = not diagnosis.repeatable and group.diagnosis.kind == diagnosis.kind
            again = again or group.explains(diagnosis.kind, item.outcome.traits)
            if again or (diagnosis.repeatable and group.covers(mismatch, diagnosis.traits)):
                group.count += new.count
                return
        new.entry = next((e for e in self._occasional if e.kind == diagnosis.kind), None)
        for group in list(self._groups):
            narrower = group.first and new.covers(group.first, group.diagnosis.traits)
            if narrower and group.diagnosis.repeatable:
                new.count += group.count
                self._groups.remove(group)
        self._groups.append(new)

    def _is_aftermath(self, group: Group) -> bool:
        """One bad call can corrupt a runtime. What follows is that call's fault, already found."""
        culprits = set(group.earlier_failures)
        if not any(other.diagnosis.repeatable for other in self._groups):
            culprits.discard(self._op.name)
        return group.diagnosis.kind == "flaky" and bool(culprits)

    def findings(self) -> tuple[Finding, ...]:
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
            if entry := group.entry:
                finding = replace(finding, known=True, reason=entry.reason, link=entry.link)
            found.append(finding)
        if self.unexamined and all(finding.known for finding in found):
            message = f"{self.unexamined} failures outside the baseline were left unexamined"
            found.append(Finding("value", self._op.name, message, count=self.unexamined))
        return tuple(found)
