"""Judging a model node by node, each on the inputs that the backend itself produced."""

from collections import Counter
from collections.abc import Callable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ....core.baseline.entries import Known
from ....core.case import Case, CaseFile
from ....core.mismatch import Mismatch
from ....core.record import Failure
from ....core.results import Finding, Result
from ....core.tensors import Array
from ....models.model import NeedsBackend, Tensor
from ....reference.bounds.bounded import Bounded
from ....reference.bounds.storage import OVERFLOW_REASONS
from ....reference.registry import get_op
from ...search.attempt import Attempt, Outcome, attempt
from ...search.investigate import Diagnosis, explain_note, investigate
from ...search.shrink import Budget, Shrinker, cut_down
from ...search.subject import OpSubject
from ...workers.runner import Runner
from .near_misses import AT_A_TIE, near_miss
from .observing import Observed, Observer
from .opaque import OpaqueFailed
from .reference_run import NONSENSE, ModelCase

_TOO_LARGE_TO_SHRINK = 2**18
_SHRINKS_PER_OP = 3
_MAX_NOTES = 6
_HISTORY_ELEMENTS = 2**22
_MAX_TIMEOUTS = 2


class NodeJudge(Observer):
    """Runs a model on a backend, judging each call. `entry_for` gives the baseline's entries.

    After a bad node the reference's output goes on, so that it doesn't hide the next.
    """

    def __init__(
        self,
        runner: Runner,
        entry_for: Callable[[str, Failure], Known | None],
        outside_kernels: frozenset[str],
        *,
        ran_natively: bool,
    ) -> None:
        super().__init__()
        self.stepwise: Observed | None = None  # once `walk` has reached the end
        self.findings: dict[str, Finding] = {}  # by node
        self.near_misses: dict[str, str] = {}  # by node: how it misses, if that is all
        self.judged: set[str] = set()
        self._passed_over: dict[str, tuple[str, str]] = {}  # by node: its op, and why
        self.declined: dict[str, Finding] = {}
        self.notes: dict[tuple[str, str], Finding] = {}
        self.rows: dict[str, dict[str, Any]] = {}
        self._counts: Counter[str] = Counter()  # by the names of the row's fields
        self._timeouts = 0
        self._worst = 0.0
        self._runner = runner
        self._attempt = partial(attempt, runner)
        self._entry_for = entry_for
        self._outside_kernels = outside_kernels
        self._hanging: set[str] = set()  # ops
        self._ran_natively = ran_natively
        self._faults: dict[str, list[tuple[Mismatch, Diagnosis]]] = {}
        self._pinned: AbstractSet[str] = frozenset()
        self._refused: dict[tuple[str | None, str], Outcome] = {}

    @property
    def gives_up(self) -> bool:
        return self._timeouts >= _MAX_TIMEOUTS

    def walk(self, case: ModelCase) -> None:
        """Judge every node."""
        self._pinned = case.model.pinned
        self.go_on_from(case.taken, case.model)
        try:
            self.stepwise = self.follow(case.model, case.feeds, case.oracle)
        except (OpaqueFailed, NeedsBackend):
            pass
        except NONSENSE:
            if not self.notes:  # or a value that an op leaves open has led to an invalid call
                raise

    def findings_if(self, *, outputs_agree: bool) -> list[Finding]:
        found = dict(self.findings)
        for node, how in self.near_misses.items() if outputs_agree else ():
            message = f"{how}, and the outputs agree: {found[node].message}"
            found[node] = replace(found[node], message=message, severity="low", harmless=True)
        return list(found.values())

    def added_to(self, row: Result, case: ModelCase, **details: Any) -> Result:
        """Return the model's row with what was counted node by node."""
        counts: dict[str, Any] = {**self._counts, "cases": row.cases + self._counts["cases"]}
        declined = dict(Counter(f.message for f in self.declined.values()).most_common(8))
        rows = [each for node, each in self.rows.items() if node in self.judged]
        details = {**row.details, "nodes": rows, **self._coverage(case), **details}
        return replace(row, **counts, declined=declined, worst=self._worst, details=details)

    def _coverage(self, case: ModelCase) -> dict[str, Any]:
        """Return what became of the nodes that were not judged."""
        trace, taken = case.trace, self.reached if self.stepwise else case.trace.reached
        calling = {node: op for op, nodes in trace.nodes_by_op.items() for node in nodes}
        unreached = {n: (op, "it was not reached") for n, op in calling.items() if n in taken}
        causes = (
            ({} if self.stepwise else unreached | trace.opaque) | self._passed_over | self.opaque
        )
        unjudged = [
            {"name": node, "op": op, "reason": reason}
            for node, (op, reason) in causes.items()
            if node not in self.judged
        ]
        counts = {
            "judged": len(self.judged),
            "unjudged": len(unjudged),
            "not_taken": len(set(case.model.node_names()) - taken),
            "no_kernel": len(taken - self.judged - causes.keys()),
        }
        return {"node_counts": counts, "unjudged_nodes": unjudged}

    def compute(self, case: Case) -> Sequence[Tensor]:
        if self.node in self._pinned:
            self._passed_over[self.node] = "random", "its numbers were replaced by fixed ones"
            return [output.rounded() for output in get_op(case.op).values_of(case)]
        subject = OpSubject.checked(get_op(case.op), case, self._runner.numerics)
        if case.op in self._outside_kernels:
            self._pass_over(case, "the runtime computes it outside its kernels")
        elif case.op in self._hanging:
            self._counts["skipped"] += 1
            self._pass_over(case, "another node of its op hung")
        elif (outputs := self._right_outputs(subject)) is not None:
            return outputs
        return [output.rounded() for output in subject.expectation.outputs]

    def _pass_over(self, case: Case, reason: str) -> None:
        self._passed_over.setdefault(self.node, (case.op, reason))

    def _right_outputs(self, subject: OpSubject) -> Sequence[Tensor] | None:
        """Run one call and record what became of it. Return its outputs if they are right."""
        history = self._runner.history
        while sum(case.size for case in history) > _HISTORY_ELEMENTS or len(history) > 64:
            history.popleft()
        earlier, outcome = tuple(history), self._attempt(subject)
        answer, verdict, op = outcome.answer, outcome.verdict, subject.op.name
        self._counts.update(outcome.counts)
        if answer.declined:
            message = f"it declines: {answer.declined}"
            self.declined[self.node] = Finding("error", op, message, self.node)
            self._refused.setdefault((op, message), outcome)
            self._pass_over(subject.case, message)
            return None
        if (mismatch := outcome.mismatch) and mismatch.kind == "error" and self._ran_natively:
            # The runtime's own executor got past this node, so it makes another call there.
            message = f"the model runs, but this kernel alone raises: {mismatch.message}"
            self.notes.setdefault((op, "error"), Finding("error", op, message, self.node))
            self._pass_over(subject.case, "its kernel raises when it is called alone")
            return None
        self._record(outcome)
        if mismatch:
            how = near_miss(outcome)
            if self.node not in self.findings or (self.node in self.near_misses and not how):
                self.findings[self.node] = self._finding(outcome, mismatch, earlier)
                self.near_misses.pop(self.node, None)
                self.near_misses |= {self.node: how} if how else {}
            if mismatch.kind == "timeout":  # each further node would take as long
                self._hanging.add(op)
                self._timeouts += 1
            return answer.outputs if how == AT_A_TIE else None
        for reason in sorted(verdict.notes):
            self._note(outcome, reason)
        if answer.outputs is None or not verdict.notes.isdisjoint(OVERFLOW_REASONS):
            return None
        return list(map(_verified, subject.expectation.outputs, answer.outputs))

    def refusals(self) -> list[Finding]:
        """Return the declined nodes, each with a shrunk case."""
        cases = {key: _shrunk_refusal(self._attempt, first) for key, first in self._refused.items()}
        return [replace(f, witness=cases[f.op, f.message]) for f in self.declined.values()]

    def _record(self, outcome: Outcome) -> None:
        """Write the node's row: that of its last call, or of a bad one."""
        if outcome.judged or outcome.mismatch:
            self.judged.add(self.node)
        else:
            self._pass_over(outcome.case, "its bound says nothing on these values")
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
            self._worst = max(self._worst, worst)

    def _finding(self, outcome: Outcome, mismatch: Mismatch, earlier: Sequence[Case]) -> Finding:
        op = outcome.case.op
        entry = self._entry_for(op, outcome.failure)
        if entry and entry.witness and (small := outcome.subject.variant(entry.witness.case)):
            witness = small.expectation.witness(None, entry.witness.before)
            found = Diagnosis(
                mismatch.kind, mismatch.message, entry.traits, witness, mismatch.symptom
            )
            return found.finding(node=self.node).known_as(entry)
        faults = self._faults.setdefault(op, [])
        alike = [diagnosis for first, diagnosis in faults if first.like(mismatch)]
        diagnosis = next((d for d in alike if d.traits <= outcome.traits), None)
        if diagnosis is None and alike and len(faults) >= _SHRINKS_PER_OP:
            diagnosis = alike[0]
        if diagnosis is None:
            diagnosis = _diagnose(self._attempt, outcome, mismatch, earlier)
            faults.append((mismatch, diagnosis))
        if diagnosis.repeatable:
            symptom = diagnosis.symptom.joined(mismatch.symptom)
            diagnosis = replace(diagnosis, message=mismatch.message, symptom=symptom)
        return diagnosis.finding(node=self.node).known_as(entry)

    def _note(self, outcome: Outcome, reason: str) -> None:
        if note := self.notes.get(key := (outcome.case.op, reason)):
            self.notes[key] = replace(note, count=note.count + 1)
        elif len(self.notes) < _MAX_NOTES:
            small = cut_down(self._attempt, outcome, lambda other: reason in other.verdict.notes)
            note = Finding("value", outcome.case.op, reason)
            if small.case.size <= _TOO_LARGE_TO_SHRINK:
                note = explain_note(self._attempt, small, reason, 1)
            self.notes[key] = replace(note, node=self.node)


def _verified(want: Bounded, have: Array) -> Array:
    """Put the reference's values where no bound held it, or any error there would be tolerated."""
    if want.accepts or have.shape != want.value.shape or np.isfinite(want.error).all():
        return have
    return np.where(np.isfinite(want.errors), have, want.rounded())


def _shrunk_refusal(attempt: Attempt, start: Outcome) -> CaseFile:
    def persists(other: Outcome) -> bool:
        return other.answer.declined == start.answer.declined

    small = cut_down(attempt, start, persists)
    return Shrinker(attempt, small, persists, Budget(60, 400, workers=1)).shrink().witness()


def _diagnose(
    attempt: Attempt, failure: Outcome, mismatch: Mismatch, earlier: Sequence[Case]
) -> Diagnosis:
    small = cut_down(attempt, failure, lambda other: mismatch.like(other.mismatch))
    if small.case.size > _TOO_LARGE_TO_SHRINK:
        if mismatch.like((alone := attempt(small.subject, fresh=True)).mismatch):
            return Diagnosis.of(alone)
        return investigate(attempt, failure, earlier)
    diagnosis = investigate(attempt, small, earlier)
    if diagnosis.kind == "flaky" and small is not failure:
        return investigate(attempt, failure, earlier)  # the cuts left the worker's state behind
    return diagnosis
