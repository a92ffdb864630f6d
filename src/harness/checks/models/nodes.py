"""Judging a model node by node, each on the inputs that the backend itself produced."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....core.baseline.entries import Known
from ....core.case import Case, CaseFile
from ....core.mismatch import Mismatch
from ....core.record import Failure
from ....core.results import Finding, Result
from ....core.tensors import Array
from ....models.model import NeedsBackend, OpaqueCall, RandomCall, Tensor
from ....models.source import FOLDED
from ....reference.bounds.bounded import Bounded
from ....reference.bounds.storage import OVERFLOW_REASONS
from ....reference.registry import get_op
from ...search.attempt import Attempt, Outcome, attempt
from ...search.investigate import Diagnosis, explain_note, investigate
from ...search.shrink import Budget, Shrinker, cut_down
from ...search.subject import OpSubject
from ...workers.model_tasks import Failed
from ...workers.runner import Runner
from ..evidence import Parts
from .near_misses import AT_A_TIE, near_miss
from .observing import Observed, Observer
from .opaque import OpaqueFailed, SecondOpinions, ask
from .randomness import mismatch_of_draw
from .reference_run import NONSENSE, ModelCase

_TOO_LARGE_TO_SHRINK = 2**18
_SHRINKS_PER_OP = 3
_MAX_NOTES = 6
_HISTORY_ELEMENTS = 2**22
_MAX_TIMEOUTS = 2


class Call(NamedTuple):
    """A part of a model. A node may call several ops, and one can't vouch for another."""

    node: str
    op: str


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
        self.parts = Parts[Call]()
        self.opinions: dict[str, str] = {}  # by node: the second opinion that judged it
        self.on_device: set[str] = set()  # those that it ran alone, on values from the inputs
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
        self._pinned: Mapping[str, RandomCall] = {}
        self._drawn: set[str] = set()
        self._refused: dict[tuple[str | None, str], Outcome] = {}

    @property
    def gives_up(self) -> bool:
        return self._timeouts >= _MAX_TIMEOUTS

    def walk(self, case: ModelCase) -> None:
        """Judge every node."""
        self._pinned = case.model.pinned
        self.go_on_from(case.taken, case.model)
        try:
            self.stepwise = self.follow(case.model, case.feeds, case.opinions)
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
        details = {**row.details, **self._coverage(case), **details}
        return replace(row, **counts, declined=declined, worst=self._worst, details=details)

    def add_unreached(self, case: ModelCase, reason: str) -> None:
        """Count as unjudged the calls that the reference made, and no walk came to."""
        trace = case.trace
        calls = [Call(node, op) for op, nodes in trace.nodes_by_op.items() for node in nodes]
        for call in (*calls, *(Call(node, op) for node, (op, _) in trace.opaque.items())):
            if call.node in trace.reached and call.op not in self._outside_kernels:
                self.parts.miss(call, reason)

    def _coverage(self, case: ModelCase) -> dict[str, Any]:
        """Return what became of each node."""
        taken = self.reached if self.stepwise else case.trace.reached
        unjudged = {
            call.node: {"name": call.node, "op": call.op, "reason": reason}
            for call, reason in self.parts.unjudged.items()
        }
        rows = [row for node, row in self.rows.items() if node not in unjudged or not row["ok"]]
        counts = {
            "judged": len(rows),
            "unjudged": len(unjudged),
            "not_taken": len(set(case.model.node_names()) - taken),
            "no_kernel": len(taken - self.rows.keys() - unjudged.keys()),
        }
        details = {"nodes": rows, "node_counts": counts, "unjudged_nodes": list(unjudged.values())}
        return details | {"second_opinions": self.opinions} if self.opinions else details

    def compute(self, case: Case) -> Sequence[Tensor]:
        if self.node in self._pinned:
            self._judge_draw(self._pinned[self.node])
            return [output.rounded() for output in get_op(case.op).values_of(case)]
        case = as_offered(self._runner, case)
        subject = OpSubject.checked(get_op(case.op), case, self._runner.model_numerics)
        if case.op in self._hanging:
            self._counts["skipped"] += 1
            self._pass_over(case, "another node of its op hung")
        elif case.op not in self._outside_kernels and (outputs := self._right_outputs(subject)):
            return outputs
        return [output.rounded() for output in subject.expectation.outputs]

    def by_opinion(self, call: OpaqueCall, opinions: SecondOpinions) -> Sequence[Any]:
        review, part = opinions.review(call), Call(call.node, call.op)
        if review.mismatch:
            self._add_fault(part, review.mismatch)
        elif review.agrees:
            self.add_judged(part, ok=True)
            self.opinions[call.node] = review.opinion
        elif review.opinion:
            self.parts.miss(part, f"{call.reason}, and rounding changes it past recognition")
        else:
            self.parts.doubt(part, f"{call.reason}, and no other runtime here can run it")
        return review.answer if review.agrees else review.outputs

    def _judge_draw(self, call: RandomCall) -> None:
        if self.node in self._drawn:
            return
        self._drawn.add(self.node)
        part = Call(self.node, call.op)
        if isinstance(answer := ask(self._runner, call.source, call.inputs), Failed):
            self.parts.doubt(part, f"it draws nothing alone: {answer.mismatch.message}")
        elif mismatch := mismatch_of_draw(call, answer[0]):
            self._add_fault(part, mismatch)
        else:
            self.add_judged(part, ok=True)

    def _add_fault(self, call: Call, mismatch: Mismatch) -> None:
        """Add the fault of a node that is no case of a registered op."""
        self.add_judged(call, ok=False)
        finding = Finding(
            mismatch.kind, call.op, mismatch.message, call.node, symptom=mismatch.symptom
        )
        self.findings.setdefault(call.node, finding)

    def _pass_over(self, case: Case, reason: str) -> None:
        self.parts.miss(Call(self.node, case.op), reason)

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
        call, verdict = Call(self.node, outcome.case.op), outcome.verdict
        if outcome.mismatch or all(verdict.evidence or [False]):
            self.add_judged(call, ok=not outcome.mismatch, worst=round(verdict.worst, 4))
        elif verdict.doubt:
            self.parts.doubt(call, verdict.doubt)
        else:
            self._pass_over(outcome.case, "its bound says nothing on these values")
        if FOLDED not in outcome.case.setup:
            self.on_device.add(self.node)

    def add_judged(self, call: Call, *, ok: bool, worst: float = 0.0) -> None:
        """Write the node's row: that of its last call, or of a bad one."""
        self.parts.add(call)
        if (row := self.rows.get(call.node, {"ok": True}))["ok"]:
            self.rows[call.node] = {"name": call.node, "op": call.op, "ok": ok}
            if ok:
                self.rows[call.node]["worst"] = max(worst, row.get("worst", 0.0))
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


def as_offered(runner: Runner, case: Case) -> Case:
    """Return a node's case, with its setup only if the backend heeds one."""
    return case if runner.description.model_numerics else replace(case, setup=frozenset())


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
