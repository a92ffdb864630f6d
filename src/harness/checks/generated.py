"""What the ops and graphs suites share: a row of generated cases, run, recorded and triaged."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, takewhile
from typing import Any

from ...core import EXTRA_DTYPES
from ...core.baseline.entries import Known
from ...core.mismatch import FATAL, OCCASIONAL
from ...core.record import CaseResult, Record, State, fingerprint
from ...core.results import WRONG_ANSWERS, Finding, Result, status_of
from ...reference.cases.generation import block_sizes
from ..search.attempt import Attempt, Outcome, deadline_of
from ..search.graph_subject import subject_if_valid
from ..search.investigate import explain_note
from ..search.known import KnownFailures
from ..search.subject import Subject
from ..search.triage import Triage
from ..session import Session
from ..workers.runner import Runner
from .batches import Planned, batches_of, outcomes_of
from .evidence import Evidence, Topic

_CASES_PER_SHRINK = 60  # about the calls that one takes, so exploring doubles the work
# After so many workers lost to new faults, an op's cases are skipped if they have the traits which
# those faults share. After one more, all are.
_MAX_LOSSES = {"timeout": 2, "crash": 8}
_KNOWN_HANG_SECONDS = 5.0  # for each of the many cases that may have a known hang
_FURTHER_BLOCK = 25
_REASONS = 8  # for declining, that a row lists


class GeneratedCheck(ABC):
    def __init__(
        self, session: Session, runner: Runner, op: Topic, row: Result, attempt: Attempt
    ) -> None:
        self._session, self._runner, self._op, self._row = session, runner, op, row
        self._gate = gate = session.gate(runner)
        self._attempt = attempt
        entry_for = partial(gate.entry_for, row, op.name)
        self._triage = Triage(self._attempt, runner.history, runner.failed, entry_for)
        self._known = KnownFailures(
            self._attempt, partial(gate.rule, row, op.name), self._triage.add
        )
        self._evidence = Evidence(op)
        self._results: list[CaseResult] = []
        self._blocks: dict[str, slice] = {}  # of `_results`, by fingerprint
        self._counts: Any = Counter()  # by the names of the row's fields
        self._losses: Counter[str] = Counter()
        self._declined: Counter[str] = Counter()
        self._unclaimed: set[str] = set()
        self._noted: Counter[str] = Counter()
        self._notes: dict[str, Outcome] = {}
        self._traits: set[str] = set()
        self._worst = 0.0
        self._deadline: float | None = None  # for each case. None: the runner's

    @abstractmethod
    def _after_batch(self, judged: Sequence[Subject]) -> None:
        """Add the traits of these cases to the row's. The worker is free meanwhile."""

    def _follow_ups(self) -> Iterable[Sequence[Subject]]:
        """Return rounds of further cases, each chosen by what those before it showed."""
        return ()

    def _compile_ahead(self, cases: Iterable[Subject]) -> Iterable[Subject]:
        """Have the backend compile more than a batch at once, if that pays. Returns the cases."""
        return cases

    def _witness(self, entry: Known) -> Subject | None:
        witness = entry.witness
        return subject_if_valid(witness.case, self._runner.numerics) if witness else None

    def run(self, cases: Iterable[Subject], count: int, further: Iterator[Subject]) -> Result:
        """Run `count` cases, and then `further` ones for as long as the session has time."""
        entries = self._gate.entries(self._row, self._op.name)
        saved = [(each, self._witness(each)) for each in entries if each.kind not in OCCASIONAL]
        self._runner.compile_ahead(w.case for each, w in saved if w and each.kind in WRONG_ANSWERS)
        for entry, witness in saved:
            if witness:
                self._known.revisit(entry, witness)
        self._runner.renew_heap()
        if self._runner.compiles:  # or a search among earlier calls would compile them all again
            self._runner.history.clear()
        cases = self._compile_ahead(cases)
        planned = batches_of(self._plan(iter(cases), count))
        self._run_blocks(chain(planned, self._plan_further(further)))
        for subjects in self._follow_ups():  # only these have hundreds of outputs
            self._deadline = max((deadline_of(self._runner, x) for x in subjects), default=None)
            self._run_blocks(iter([self._off_the_record(subjects)]))
        return self._concluded(self._findings())

    def _run_blocks(self, blocks: Iterator[deque[Planned]]) -> None:
        upcoming = deque[deque[Planned]]()

        def prepare_next() -> None:  # while the worker is busy with this one
            upcoming.extend(islice(blocks, 1 - len(upcoming)))

        prepare_next()
        while upcoming:
            batch = upcoming.pop()
            while batch := self._runnable(batch):
                self._run_until_lost(batch, prepare_next)
            prepare_next()

    def _plan(self, cases: Iterator[Subject], count: int) -> Iterator[deque[Planned]]:
        """Yield the cases in the blocks that the record names, each with what it did before."""
        earlier = self._gate.before(self._row)
        for size in block_sizes(count):
            block, start = list(islice(cases, size)), len(self._results)
            name = fingerprint((subject.case for subject in block), start)
            self._blocks[name] = slice(start, start + len(block))
            self._results += [State.SKIPPED] * len(block)
            pairs = zip(block, earlier.block(name, len(block)), strict=True)
            yield deque(Planned(s, start + i, before) for i, (s, before) in enumerate(pairs))

    def _plan_further(self, cases: Iterator[Subject]) -> Iterator[deque[Planned]]:
        """Yield cases that stay off the record, since their number depends on the machine."""
        while self._session.pace.has_time and not self._has_given_up:
            yield self._off_the_record(list(islice(cases, _FURTHER_BLOCK)))

    def _off_the_record(self, block: Sequence[Subject]) -> deque[Planned]:
        start = len(self._results)
        self._results += [State.SKIPPED] * len(block)
        return deque(Planned(subject, start + i, None) for i, subject in enumerate(block))

    @property
    def _has_given_up(self) -> bool:
        if any(self._losses[kind] > limit for kind, limit in _MAX_LOSSES.items()):
            return True
        return self._is_wary and not self._triage.shared_fatal_traits

    @property
    def _is_wary(self) -> bool:
        return any(self._losses[kind] >= limit for kind, limit in _MAX_LOSSES.items())

    def _runnable(self, batch: deque[Planned]) -> deque[Planned]:
        given_up = self._has_given_up
        kept = deque(p for p in batch if not given_up and not self._would_be_fatal(p))
        self._counts["skipped"] += len(batch) - len(kept)
        return kept

    def _would_be_fatal(self, planned: Planned) -> bool:
        if self._is_wary and self._triage.shared_fatal_traits <= planned.subject.traits:
            return True
        new = self._triage.would_be_fatal(planned.subject)
        return new or self._known.would_be_fatal(planned.subject, planned.before)

    def _may_hang(self, planned: Planned) -> bool:
        return self._known.may_hang(planned.subject, planned.before)

    def _run_until_lost(self, batch: deque[Planned], meanwhile: Callable[[], None]) -> None:
        lost, judged = False, []
        hangs = self._may_hang(batch[0])
        alike = takewhile(lambda planned: self._may_hang(planned) == hangs, batch)
        timeout = min(_KNOWN_HANG_SECONDS, self._runner.timeout) if hangs else self._deadline
        cases = [planned.subject.case for planned in alike]
        answers = self._runner.answers(cases, timeout, meanwhile=meanwhile)
        for outcome, planned in outcomes_of(answers, batch):
            if self._runner.compiles:
                outcome = replace(outcome, compiled=True)
            self._tally(outcome, planned)
            if outcome.judged:
                judged.append(outcome.subject)
            lost |= outcome.answer.fatal
        self._after_batch(judged)
        if lost or self._triage.is_crowded:
            self._triage.settle()

    def _tally(self, outcome: Outcome, planned: Planned) -> None:
        answer, verdict = outcome.answer, outcome.verdict
        for name, count in outcome.counts.items():
            self._counts[name] += count
        self._results[planned.place] = outcome.result
        self._evidence.add(outcome)
        if answer.declined:
            self._declined[answer.declined] += 1
            self._unclaimed.update([answer.declined] if answer.unclaimed else [])
        if verdict.mismatch:
            self._runner.failed.add(outcome.case)
            if not self._known.take(outcome, planned.place, planned.before) and answer.fatal:
                self._losses[verdict.mismatch.kind] += 1
            return
        self._worst = max(self._worst, verdict.worst)
        for reason in verdict.notes:
            self._noted[reason] += 1
            if reason not in self._notes or outcome.case.size < self._notes[reason].case.size:
                self._notes[reason] = outcome

    def _findings(self) -> tuple[Finding, ...]:
        known = tuple(self._known.findings())  # first, as it may refer failures to the triage
        if self._session.settings.explore:
            searches = len(self._results) // _CASES_PER_SHRINK
            self._triage.explore(islice(self._known.samples(), searches))
        new = tuple(self._triage.findings())
        for place, result in self._triage.corrections():
            self._results[place] = result
        return new + known

    def _concluded(self, findings: tuple[Finding, ...]) -> Result:
        notes = tuple(
            explain_note(self._attempt, outcome, reason, self._noted[reason])
            for reason, outcome in sorted(self._notes.items())
        )
        if any(finding.kind in FATAL + OCCASIONAL for finding in findings):
            self._runner.refresh()  # or the next op's verdict would depend on the order of ops
        declined, evidence = self._commonest_reasons(), self._evidence
        blocks = {name: self._results[part] for name, part in self._blocks.items()}
        seed = self._session.settings.seed
        row = replace(
            self._row,
            status=status_of(findings),
            findings=findings,
            notes=notes,
            fixed=tuple(self._known.mended),
            declined=declined,
            unclaimed=tuple(sorted(self._unclaimed & declined.keys())),
            worst=round(self._worst, 4),
            traits=tuple(sorted(self._traits)),
            record=Record(self._op.name, seed, blocks, evidence.dtypes, self._refused_dtypes()),
            **self._counts,
        )
        reason = next(iter(row.refusals or declined), "")
        shortfall = evidence.shortfall(reason)
        if not shortfall or (findings and self._counts["skipped"]):
            return row if findings else replace(row, message=evidence.summary())
        bare = replace(row, status=shortfall[0], message=shortfall[1], findings=())
        return bare.charged_with(findings) if findings else bare

    def _refused_dtypes(self) -> tuple[str, ...]:
        """Return the op's dtypes that the backend declines throughout, or doesn't claim."""
        chosen = self._session.settings.dtypes or self._op.dtypes
        asked = EXTRA_DTYPES.intersection(self._op.dtypes[1:], chosen)  # the first needs no claim
        unclaimed = asked.difference(self._runner.description.extra_dtypes, self._evidence.dtypes)
        return tuple(sorted(unclaimed.union(self._evidence.refused_dtypes)))

    def _commonest_reasons(self) -> dict[str, int]:
        reasons = dict(self._declined.most_common(_REASONS))
        others = self._declined.total() - sum(reasons.values())
        return reasons | {"other reasons": others} if others else reasons
