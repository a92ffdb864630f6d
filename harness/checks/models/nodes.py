"""Judging a model node by node, each on the inputs that the backend itself produced."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from ....core.baseline.entries import Baseline
from ....core.case import Case, CaseFile
from ....core.mismatch import Mismatch
from ....core.results import Finding
from ....models.model import Machine, Tensor
from ....reference.cases import moves
from ....reference.registry import get_op
from ...search.attempt import Outcome, Prepared, attempt
from ...search.investigate import Diagnosis, explain_note, investigate
from ...search.shrink import Budget, Shrinker, vetted
from ...workers.runner import Runner

_SMALL = 256  # elements; below this the shrinker's own moves are cheap
_TOO_LARGE_TO_SHRINK = 2**18
_CUT_CALLS = 120
_CUT_CANDIDATES = 400
_SHRINKS_PER_OP = 3
_MAX_NOTES = 6
_HISTORY_ELEMENTS = 2**22
_MAX_TIMEOUTS = 2


@dataclass
class _Fault:
    first: Mismatch
    diagnosis: Diagnosis


class NodeJudge(Machine):
    """After a bad node the reference's output goes on, so that it doesn't hide the next."""

    def __init__(
        self, runner: Runner, baseline: Baseline, skipped: frozenset[str], *, ran_natively: bool
    ) -> None:
        self.findings: dict[str, Finding] = {}  # by node
        self.declined: dict[str, Finding] = {}
        self.notes: dict[tuple[str, str], Finding] = {}
        self.rows: dict[str, dict[str, Any]] = {}
        self.counts: Counter[str] = Counter()
        self.worst = 0.0
        self._runner = runner
        self._baseline = baseline
        self._skipped = set(skipped)
        self._ran_natively = ran_natively
        self._faults: dict[str, list[_Fault]] = {}
        self._refused: dict[tuple[str | None, str], Outcome] = {}

    @property
    def given_up(self) -> bool:
        return self.counts["timeouts"] >= _MAX_TIMEOUTS

    def run(self, case: Case) -> Sequence[Tensor]:
        prepared = Prepared(get_op(case.op), case)
        prepared.vet(self._runner.model)
        if case.op in self._skipped:
            self.counts["skipped"] += 1
        elif (outputs := self._judged(prepared)) is not None:
            return outputs
        return [output.rounded() for output in prepared.expected(self._runner.model)]

    def _judged(self, prepared: Prepared) -> Sequence[Tensor] | None:
        history = self._runner.history
        while sum(case.size for case in history) > _HISTORY_ELEMENTS or len(history) > 64:
            history.popleft()
        earlier, outcome = tuple(history), attempt(self._runner, prepared)
        answer, verdict, op = outcome.answer, outcome.verdict, prepared.op.name
        self.counts.update(
            cases=1, on_host=answer.on_host, elements=verdict.elements, unjudged=verdict.unjudged
        )
        if answer.declined:
            message = f"it declines: {answer.declined}"
            self.declined[self.node] = Finding("error", op, message, self.node)
            self._refused.setdefault((op, message), outcome)
            return None
        if (mismatch := outcome.mismatch) and mismatch.kind == "error" and self._ran_natively:
            # The runtime's own executor got past this node, so it makes another call there.
            message = f"the model runs, but this kernel alone raises: {mismatch.message}"
            self.notes.setdefault((op, "error"), Finding("error", op, message, self.node))
            return None
        self._record(outcome)
        if mismatch:
            if self.node not in self.findings:
                self.findings[self.node] = self._finding(outcome, mismatch, earlier)
            if mismatch.kind == "timeout":  # each further node would take as long
                self._skipped.add(op)
                self.counts["timeouts"] += 1
            return None
        for reason in sorted(verdict.notes):
            self._note(outcome, reason)
        return answer.outputs

    def refusals(self) -> list[Finding]:
        """The declined nodes, each with a shrunk case."""
        cases = {key: _shrunk_refusal(self._runner, first) for key, first in self._refused.items()}
        return [replace(f, witness=cases[f.op, f.message]) for f in self.declined.values()]

    def _record(self, outcome: Outcome) -> None:
        """A node that makes several calls gets one row: that of the last, or of a bad one."""
        row, worst = self.rows.get(self.node, {"ok": True}), round(outcome.verdict.worst, 4)
        if not row["ok"]:
            return
        self.rows[self.node] = {
            "name": self.node,
            "op": outcome.case.op,
            "ok": not outcome.mismatch,
        }
        if not outcome.mismatch:
            self.rows[self.node]["worst"] = max(worst, row.get("worst", 0.0))
            self.worst = max(self.worst, worst)

    def _finding(self, outcome: Outcome, mismatch: Mismatch, earlier: Sequence[Case]) -> Finding:
        op = outcome.case.op
        for entry in self._baseline.entries(self._runner.name, op):
            if entry.witness and entry.covers(mismatch.kind, outcome.traits):
                found = Diagnosis(entry.kind, mismatch.message, entry.traits, entry.witness)
                known = found.finding(node=self.node)
                return replace(known, known=True, reason=entry.reason, link=entry.link)
        faults = self._faults.setdefault(op, [])
        alike = [fault.diagnosis for fault in faults if fault.first.like(mismatch)]
        diagnosis = next((d for d in alike if d.traits <= outcome.traits), None)
        if diagnosis is None and alike and len(faults) >= _SHRINKS_PER_OP:
            diagnosis = alike[0]
        if diagnosis is None:
            diagnosis = _diagnose(self._runner, outcome, mismatch, earlier)
            faults.append(_Fault(mismatch, diagnosis))
        own = replace(diagnosis, message=mismatch.message) if diagnosis.repeatable else diagnosis
        return own.finding(node=self.node)

    def _note(self, outcome: Outcome, reason: str) -> None:
        if note := self.notes.get(key := (outcome.case.op, reason)):
            self.notes[key] = replace(note, count=note.count + 1)
        elif len(self.notes) < _MAX_NOTES:
            small = _cut_down(self._runner, outcome, lambda other: reason in other.verdict.notes)
            note = Finding("value", outcome.case.op, reason)
            if small.case.size <= _TOO_LARGE_TO_SHRINK:
                note = explain_note(self._runner, small, reason, 1)
            self.notes[key] = replace(note, node=self.node)


def _shrunk_refusal(runner: Runner, start: Outcome) -> CaseFile:
    def persists(other: Outcome) -> bool:
        return other.answer.declined == start.answer.declined

    small = _cut_down(runner, start, persists)
    return Shrinker(runner, small, persists, Budget(60, 400, workers=1)).shrink().witness()


def _diagnose(
    runner: Runner, failure: Outcome, mismatch: Mismatch, earlier: Sequence[Case]
) -> Diagnosis:
    small = _cut_down(runner, failure, lambda other: mismatch.like(other.mismatch))
    if small.case.size > _TOO_LARGE_TO_SHRINK:
        runner.reset()
        if mismatch.like((alone := attempt(runner, small.prepared)).mismatch):
            return Diagnosis(mismatch.kind, mismatch.message, alone.traits, alone.witness())
        return investigate(runner, failure, earlier)
    diagnosis = investigate(runner, small, earlier)
    if diagnosis.kind == "flaky" and small is not failure:
        return investigate(runner, failure, earlier)  # the cuts left the worker's state behind
    return diagnosis


def _cut_down(runner: Runner, start: Outcome, persists: Callable[[Outcome], bool]) -> Outcome:
    """Only slices that take off a good part, since each try on a real tensor is costly."""
    best, calls, op = start, _CUT_CALLS, start.prepared.op
    if start.answer.fatal:
        return start  # the shrinker rations the tries that cost a worker
    while best.case.size > _SMALL:
        bold = (c for c in moves.slices(op, best.case) if _extent(c) <= 0.8 * _extent(best.case))
        for case in islice(bold, _CUT_CANDIDATES):
            if calls <= 0:
                return best
            if prepared := vetted(op, case, runner):
                outcome = attempt(runner, prepared)
                calls -= 20 if outcome.answer.fatal else 1
                if persists(outcome):
                    best = outcome
                    break
        else:
            break
    return best


def _extent(case: Case) -> int:
    """The product, so that halving any one input counts, however large the others are."""
    extent = 1
    for array in case.inputs.values():
        extent *= max(array.size, 1)
    return extent
