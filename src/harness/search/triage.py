"""Grouping one op's new failures into findings, so that one fault doesn't hide the next."""

from collections.abc import Callable, Iterable, Iterator, MutableSet, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from operator import is_not

from ...core import Case
from ...core.baseline.entries import Known
from ...core.mismatch import PASS
from ...core.record import CaseResult, Failure, State
from ...core.results import Finding
from .attempt import Attempt, Outcome
from .group import Group, Members
from .investigate import Diagnosis, answer_varies, failures_near, investigate
from .shrink import Budget, Shrinker
from .slides import faults_left_behind
from .subject import Subject

MAX_INVESTIGATIONS = 24
_RESERVED = 10  # of those, for failures that no group covers
_WITH_A_COMPILER = 3  # where each takes a dozen compilations
_MAX_PENDING = 500  # above the usual cases, so that no search comes between those
_MAX_ESCAPES = 60
_UNREPEATABLE_TRIES = 2


@dataclass
class _Pending:
    outcome: Outcome
    history: tuple[Case, ...] = ()
    members: Members = field(default_factory=Members)
    simpler: Outcome | None = None  # that the search for its group has reached


class Triage:
    """Turns the failures of one op into findings.

    `history` is a live view of what the backend has run, and `failed` gathers the cases that may
    have damaged it. `entry_for` gives the baseline's entry for a failure, if it has one.
    """

    def __init__(
        self,
        attempt: Attempt,
        history: Sequence[Case],
        failed: MutableSet[Case],
        entry_for: Callable[[Failure], Known | None] = lambda failure: None,
    ) -> None:
        self._attempt = attempt
        self._history = history
        self._failed = failed
        self._entry_for = entry_for
        self._groups: list[Group] = []
        self._unexamined: dict[tuple[str, str], Group] = {}  # once the investigations ran out
        self._pending: dict[tuple[tuple[str, str], frozenset[str]], _Pending] = {}
        self._investigations = self._escapes = self._unrepeatable = 0

    def would_be_fatal(self, subject: Subject) -> bool:
        return any(g.fatal and g.diagnosis.traits <= subject.traits for g in self._groups)

    @property
    def shared_fatal_traits(self) -> frozenset[str]:
        """The traits that every crash and hang has needed."""
        needed = [group.diagnosis.traits for group in self._groups if group.fatal]
        return frozenset.intersection(*needed) if needed else frozenset()

    def add(self, outcome: Outcome, place: int | None = None) -> None:
        """Keep the smallest failure of each sort, to be settled later."""
        self._failed.add(outcome.case)
        item = self._pending.get(key := (outcome.fault.sort, outcome.traits))
        if not item or outcome.case.size < item.outcome.case.size:
            members = item.members if item else Members()
            # The backend may have run later cases already.
            earlier = tuple(takewhile(partial(is_not, outcome.case), self._history))
            item = self._pending[key] = _Pending(outcome, earlier, members)
        item.members.add(outcome, place)

    @property
    def is_crowded(self) -> bool:
        return len(self._pending) >= _MAX_PENDING

    def settle(self) -> None:
        """Give each pending failure its group, the smallest first."""
        pending, self._pending = self._pending.values(), {}
        for item in sorted(pending, key=lambda p: (p.outcome.case.size, len(p.outcome.traits))):
            self._settle(item)

    def explore(self, samples: Iterable[Outcome]) -> None:
        """Search near known failures, for forms of them that no entry covers."""
        self.settle()
        for sample in samples:
            for outcome in reversed(failures_near(self._attempt, sample)):
                self._failed.add(outcome.case)
                if self._is_explained(outcome) or self._investigations >= MAX_INVESTIGATIONS:
                    continue
                again = self._attempt(outcome.subject, fresh=True)
                if not again.mismatch or self._is_explained(again):
                    break  # the runtime had been damaged, so the rest say nothing either
                self._settle(_Pending(again))

    def _is_known(self, outcome: Outcome) -> bool:
        return self._entry_for(outcome.failure) is not None

    def _is_explained(self, outcome: Outcome) -> bool:
        return self._is_known(outcome) or self._group_of(outcome) is not None

    def _group_of(self, outcome: Outcome) -> Group | None:
        return next((g for g in self._groups if g.covers(outcome.fault, outcome.traits)), None)

    def _settle(self, item: _Pending) -> None:
        by_needs = item.outcome.subject.trait_moves
        if group := self._group_by_needs(item) if by_needs else self._group_of(item.outcome):
            group.members.absorb(item.members)
            if not (escaped := self._escape(item.outcome, group)):
                return
            item = _Pending(escaped, tuple(self._history))
        if self._join_unrepeatable(item):
            return
        if self._investigations >= (
            _WITH_A_COMPILER if item.outcome.compiled else MAX_INVESTIGATIONS
        ):
            self._leave_unexamined(item)
            return
        known = self._is_known if not self._is_known(item.outcome) else lambda outcome: False
        diagnosis = investigate(
            self._attempt, item.outcome, item.history, self._failed, known, item.simpler
        )
        self._failed.add(diagnosis.witness.case)
        self._record(diagnosis, item)

    def _group_by_needs(self, item: _Pending) -> Group | None:
        """Return the group that has all the traits which the failure can't do without."""
        outcome, mismatch = item.outcome, item.outcome.fault
        groups = [group for group in self._groups if group.covers(mismatch, outcome.traits)]
        passes = {trait for trait in outcome.traits if trait.startswith(PASS)}
        groups = [group for group in groups if passes <= group.diagnosis.traits]
        if (
            not groups
            or groups[0].fatal
            or outcome.compiled
            or self._investigations >= MAX_INVESTIGATIONS - _RESERVED
        ):
            return next(iter(groups), None)
        persists = lambda other: mismatch.like(other.mismatch)  # noqa: E731
        shrinker = Shrinker(self._attempt, outcome, persists, Budget(60, workers=1), like=outcome)
        item.simpler = shrinker.shrink(outcome.subject.trait_moves)
        needed = shrinker.essential_traits() & outcome.traits
        return next((group for group in groups if needed <= group.diagnosis.traits), None)

    def _leave_unexamined(self, item: _Pending) -> None:
        """Put a failure with others of its sort, unshrunk, under the traits that all have."""
        mismatch = item.outcome.fault
        if not item.members.failures:
            return
        if not (group := self._unexamined.get(mismatch.sort)):
            first = Diagnosis.of(item.outcome)
            told = f"not shrunk, as the op has many faults: {first.message}"
            group = self._unexamined[mismatch.sort] = Group(replace(first, message=told), mismatch)
        shared = group.diagnosis.traits & item.outcome.traits
        group.diagnosis = replace(group.diagnosis, traits=shared)
        group.members.absorb(item.members)

    def _join_unrepeatable(self, item: _Pending) -> bool:
        """Count a failure with a flaky fault that it resembles, since examining it is slow."""
        unrepeatable = (group for group in self._groups if not group.diagnosis.repeatable)
        group = next((g for g in unrepeatable if g.first.like(item.outcome.mismatch)), None)
        if self._unrepeatable < _UNREPEATABLE_TRIES or not group:
            return False
        if self._investigations < MAX_INVESTIGATIONS // 2:
            self._investigations += 1
            if self._attempt(item.outcome.subject, fresh=True).mismatch:
                return False
        group.members.absorb(item.members)
        return True

    def _escape(self, outcome: Outcome, group: Group) -> Outcome | None:
        """Return a case that still fails without the values that explain its finding, if any."""
        for trait in sorted(group.diagnosis.traits):
            case = outcome.subject.without(trait)
            if case is None or group.fatal or self._escapes >= _MAX_ESCAPES:
                continue
            self._escapes += 1
            mended = outcome.subject.variant(case)
            if not mended or not (other := self._attempt(mended)).mismatch:
                continue
            self._failed.add(other.case)
            if self._is_known(other):
                continue
            covering = self._group_of(other)
            if found := self._escape(other, covering) if covering else other:
                return found
        return None

    def _record(self, diagnosis: Diagnosis, item: _Pending) -> None:
        """Add a diagnosis to the group that has it, or start one that absorbs narrower ones."""
        mismatch = item.outcome.fault
        self._investigations += 1
        self._unrepeatable += not diagnosis.repeatable
        new = Group(diagnosis, mismatch, item.members, item.outcome.answer.fatal, item.outcome)
        new.fatal &= diagnosis.repeatable
        apart = bool(item.outcome.subject.trait_moves) and not new.fatal
        for group in self._groups:
            covered = diagnosis.repeatable and group.covers(mismatch, diagnosis.traits)
            covered &= not apart or diagnosis.traits == group.diagnosis.traits
            if covered or diagnosis.repeats(group.diagnosis):
                group.members.absorb(new.members)
                return
        for group in () if apart else list(self._groups):
            if group.diagnosis.repeatable and new.covers(group.first, group.diagnosis.traits):
                new.members.absorb(group.members)
                self._groups.remove(group)
        self._groups.append(new)

    def findings(self) -> Iterator[Finding]:
        self.settle()
        for group in (*self._groups, *self._unexamined.values()):
            if group.diagnosis.repeatable:
                varies = answer_varies(self._attempt, group.members.samples)
                group.diagnosis = group.diagnosis.varying() if varies else group.diagnosis
                yield group.finding()
                yield from self._left_behind(group)
            else:
                entries = [self._entry_for(f) for _, f in _as_diagnosed(group) if f] or [None]
                yield group.finding().known_as(entries[0] if all(entries) else None)

    def _left_behind(self, group: Group) -> Iterator[Finding]:
        """Yield the faults among a group's members that its own case doesn't show."""
        if (
            not group.start or group.start.compiled
        ):  # a second search would double a compiler's time
            return
        starts = dict.fromkeys([group.start, *group.members.worst.values()])
        for other, start in faults_left_behind(
            self._attempt, group.diagnosis, filter(None, starts)
        ):
            alike = (each.diagnosis for each in self._groups if each.first.like(start.mismatch))
            if not any(
                each.traits <= other.traits for each in alike if each is not group.diagnosis
            ):
                yield other.finding()

    def corrections(self) -> Iterator[tuple[int, CaseResult]]:
        """Yield the place and result of each case that turned out not to fail by itself."""
        for group in self._groups:
            if not group.diagnosis.repeatable:
                yield from ((place, f or State.UNJUDGED) for place, f in _as_diagnosed(group))


def _as_diagnosed(group: Group) -> Iterator[tuple[int, Failure | None]]:
    """Yield each member as a failure of the group's kind; None if another op is to blame."""
    diagnosis = group.diagnosis
    for place, failure in group.members.failures.items():
        own = Failure(diagnosis.kind, diagnosis.symptom, failure.traits)
        yield place, own if diagnosis.op == diagnosis.witness.case.op else None
