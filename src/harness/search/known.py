"""The failures of one op that the baseline's entries cover, which need no shrinking."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, zip_longest

from ...core import Case
from ...core.baseline.entries import Known
from ...core.baseline.gate import Ruling
from ...core.mismatch import FATAL
from ...core.numerics import LIBRARY
from ...core.record import CaseResult, Failure, State
from ...core.results import Finding
from ...core.text import plural
from .attempt import Attempt, Outcome
from .graph_subject import subject_if_valid
from .group import Group, Members
from .investigate import HANG_SECONDS, Diagnosis, answer_varies
from .subject import Subject

Rule = Callable[[Failure, CaseResult | None], Ruling]


def is_valid_witness(case: Case) -> bool:
    return subject_if_valid(case, LIBRARY) is not None


class KnownFailures:
    """Counts an op's known failures, and reports those that are worse than on record.

    `refer` gets the failures that it can't account for.
    """

    def __init__(
        self, attempt: Attempt, rule: Rule, refer: Callable[[Outcome, int | None], None]
    ) -> None:
        self.mended: list[Finding] = []  # entries whose witness passes
        self._attempt = attempt
        self._rule = rule
        self._refer = refer
        self._groups: dict[tuple[Known, tuple[str, str]], Group] = {}
        self._worse: dict[tuple[Known, str], dict[int | None, Outcome]] = {}
        self._fatal_fixed = False

    def revisit(self, entry: Known, witness: Subject) -> None:
        """Run an entry's witness, to see what the backend makes of it now."""
        cap = HANG_SECONDS if entry.kind == "timeout" else math.inf
        outcome = self._attempt(witness, cap=cap)
        if outcome.judged and not outcome.mismatch and not entry.occasional:
            # Unwritten memory may hold the right answer by luck.
            outcome = self._attempt(witness, fresh=True)
        if not outcome.mismatch:
            self._fatal_fixed |= entry.kind in FATAL
            if outcome.judged:
                self.mended.append(Finding(entry.kind, entry.op, "", traits=tuple(entry.traits)))
            return
        stated = replace(entry, assumed_error=math.inf)  # the record has no size for a witness
        if stated.covers(replace(outcome.failure, traits=outcome.traits | entry.traits)):
            self._count(entry, outcome, None)
        else:
            self.take(outcome, None, None)

    def take(self, outcome: Outcome, place: int | None, before: CaseResult | None) -> bool:
        """Count a failure if the baseline knows it, and say whether it does."""
        ruling = self._rule(outcome.failure, before)
        if not ruling.entry:
            self._refer(outcome, place)
        elif ruling.earlier:
            self._worse.setdefault((ruling.entry, ruling.earlier), {})[place] = outcome
        else:
            self._count(ruling.entry, outcome, place)
        return ruling.known

    def _count(self, entry: Known, outcome: Outcome, place: int | None) -> None:
        mismatch = outcome.fault
        group = self._groups.get(key := (entry, mismatch.sort))
        if not group or outcome.case.size < group.diagnosis.witness.case.size:
            shown = replace(Diagnosis.of(outcome), traits=entry.traits)
            members = group.members if group else Members()
            group = self._groups[key] = Group(shown, mismatch, members)
        group.fatal |= outcome.answer.fatal
        group.members.add(outcome, place)

    def would_be_fatal(self, subject: Subject, before: CaseResult | None) -> bool:
        """Say whether this case is on record as crashing or hanging, by a fault that remains."""
        was_fatal = isinstance(before, Failure) and before.kind in FATAL
        return was_fatal and not self._fatal_fixed and bool(self._fatal_kinds(subject))

    def may_hang(self, subject: Subject, before: CaseResult | None) -> bool:
        """Say whether a known hang may strike a case of which the record says nothing."""
        return before in (None, State.SKIPPED) and "timeout" in self._fatal_kinds(subject)

    def _fatal_kinds(self, subject: Subject) -> set[str]:
        fatal = (group.diagnosis for group in self._groups.values() if group.fatal)
        return {shown.kind for shown in fatal if shown.traits <= subject.traits}

    def samples(self) -> Iterator[Outcome]:
        """Yield failures of each entry in turn, the largest first."""
        harmless = (g.members.samples[::-1] for g in self._groups.values() if not g.fatal)
        return filter(None, chain(*zip_longest(*harmless)))

    def findings(self) -> Iterator[Finding]:
        for (entry, earlier), outcomes in self._worse.items():
            yield from self._regression(entry, earlier, outcomes)
        for (entry, _), group in self._groups.items():
            finding = group.finding()
            assert finding.symptom
            # An entry of format 1 has yet to learn this.
            varies = entry.symptom.varies if entry.symptom else self._varies(group.members)
            yield replace(finding, symptom=replace(finding.symptom, varies=varies)).known_as(entry)

    def _varies(self, members: Members) -> bool:
        return answer_varies(self._attempt, members.samples)

    def _regression(
        self, entry: Known, earlier: str, outcomes: dict[int | None, Outcome]
    ) -> Iterator[Finding]:
        """Yield the smallest regression unshrunk, since shrinking would lead to the known fault."""
        smallest = min(outcomes.values(), key=lambda outcome: outcome.case.size)
        alone = self._attempt(smallest.subject, fresh=True)
        if not smallest.fault.like(alone.mismatch):
            for place, outcome in outcomes.items():
                self._refer(outcome, place)
            return
        group = Group(replace(Diagnosis.of(smallest), traits=entry.traits), smallest.fault)
        for place, outcome in outcomes.items():
            group.members.add(outcome, place)
        finding = group.finding()
        assert finding.symptom
        symptom = replace(finding.symptom, varies=self._varies(group.members))
        earlier = f"{plural(len(outcomes), 'case')} {earlier}"
        yield replace(finding, symptom=symptom, earlier=earlier)
