"""Judging a model node by node, each on the inputs that the backend itself produced."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kernelproof.core import Array, Case, CaseFile
from kernelproof.core.baseline.entries import Known
from kernelproof.core.mismatch import Mismatch
from kernelproof.core.record import Failure
from kernelproof.core.results import Finding
from kernelproof.harness.search.attempt import Attempt, Outcome, attempt, conclude
from kernelproof.harness.search.investigate import Diagnosis, explain_note, investigate
from kernelproof.harness.search.shrink import Budget, Shrinker, cut_down
from kernelproof.harness.search.slides import faults_left_behind
from kernelproof.harness.search.subject import OpSubject
from kernelproof.harness.workers.model_tasks import Failed
from kernelproof.harness.workers.op_tasks import Answer
from kernelproof.harness.workers.runner import Runner
from kernelproof.models.model import OpaqueCall, RandomCall
from kernelproof.models.source import FOLDED
from kernelproof.reference.bounds import Bounded
from kernelproof.reference.bounds.storage import OVERFLOW_REASONS
from kernelproof.reference.machine import NeedsBackend, Tensor, reference_outputs
from kernelproof.reference.registry import get_op
from kernelproof.reference.tiling import Place, Tiling

from ..runs.phases import (
    COLD,
)
from ..runs.runs import ModelRuns
from ..trace.case import NONSENSE, ModelCase
from ..trace.observer import Observer
from ..trace.opinions import OpaqueFailed, SecondOpinions, ask
from .near_misses import AT_A_TIE, near_miss
from .random_ops import mismatch_of_draw
from .report import Call, NodeReport

_TOO_LARGE_TO_SHRINK = 2**18
_SHRINKS_PER_OP = 3
_MAX_NOTES = 6
_HISTORY_ELEMENTS = 2**22
_MAX_TIMEOUTS = 2
_MOST_SENT_WHOLE = 2**26  # elements of a tensor

EntryFor = Callable[[str, Failure], Known | None]


def judge_nodes(runs: ModelRuns, case: ModelCase, entry_for: EntryFor) -> NodeReport:
    """Judge every node of a case, after a cold run. `entry_for` gives the baseline's entries."""
    support = runs.support
    natively = support.native and runs.cold.outputs(COLD) is not None
    judge = _NodeJudge(runs.runner, entry_for, support.outside_kernels, ran_natively=natively)
    if support.node_by_node:
        judge.walk_model(case)
    if not judge.report.stepwise:
        reason = "it was not reached" if support.node_by_node else support.remark
        judge.report.add_unreached(case, reason, support.outside_kernels)
    return judge.report


def refusals(runner: Runner, report: NodeReport) -> list[Finding]:
    """Return the declined nodes, each with a shrunk case."""
    run = partial(attempt, runner)
    cases = {key: _shrunk_refusal(run, first) for key, first in report.refused.items()}
    return [replace(f, witness=cases[f.op, f.message]) for f in report.declined.values()]


class _NodeJudge(Observer):
    """Runs a model on a backend, judging each call.

    After a bad node the reference's output goes on, so that it doesn't hide the next.
    """

    purpose = "judging each node"

    def __init__(
        self,
        runner: Runner,
        entry_for: EntryFor,
        outside_kernels: frozenset[str],
        *,
        ran_natively: bool,
    ) -> None:
        super().__init__()
        self.report = NodeReport(reached=self.reached)
        self._timeouts = 0
        self._runner = runner
        self._attempt = partial(attempt, runner)
        self._entry_for = entry_for
        self._outside_kernels = outside_kernels
        self._hanging: set[str] = set()  # ops
        self._ran_natively = ran_natively
        self._faults: dict[str, list[tuple[Mismatch, Diagnosis]]] = {}
        self._pinned: Mapping[str, RandomCall] = {}
        self._drawn: set[str] = set()
        self._whole: Array | None = None  # the backend's answer to a call that is judged in pieces

    @property
    def gives_up(self) -> bool:
        return self._timeouts >= _MAX_TIMEOUTS

    def walk_model(self, case: ModelCase) -> None:
        self._pinned = case.model.pinned
        self.go_on_from(case.taken, case.model)
        try:
            self.report.stepwise = self.follow(case.model, case.feeds, case.opinions)
        except (OpaqueFailed, NeedsBackend):
            pass
        except NONSENSE:
            if (
                not self.report.notes
            ):  # or a value that an op leaves open has led to an invalid call
                raise

    def in_pieces(self, case: Case, tiling: Tiling) -> Array:
        """Judge a large call by its pieces. The backend gets it whole, if that fits in memory."""
        size = max(math.prod(tiling.shape), *(x.size for x in case.inputs.values()))
        if size > _MOST_SENT_WHOLE:
            self.report.in_pieces.add(self.node)
        elif case.op not in {*self._hanging, *self._outside_kernels}:
            # If this fails, so does the whole model's run, which reports it.
            (answer,) = self._runner.answers([as_offered(self._runner, case)])
            fitting = (x for x in answer.outputs or () if x.shape == tiling.shape)
            self._whole = None if answer.leaked else next(fitting, None)
        try:
            return super().in_pieces(case, tiling)
        finally:
            self._whole = None

    def compute_piece(self, piece: Case, place: Place) -> Array:
        given = None if self._whole is None else Answer((self._whole[place],))
        return self.read(self.compute(piece, given)[0])

    def compute(self, case: Case, given: Answer | None = None) -> Sequence[Tensor]:
        if self.node in self._pinned:
            self._judge_draw(self._pinned[self.node])
            return reference_outputs(case)
        case = as_offered(self._runner, case)
        subject = OpSubject.checked(get_op(case.op), case, self._runner.model_numerics)
        if case.op in self._hanging:
            self.report.counts["skipped"] += 1
            self._pass_over(case, "another node of its op hung")
        elif case.op not in self._outside_kernels and (
            outputs := self._right_outputs(subject, given)
        ):
            return outputs
        return [output.rounded() for output in subject.expectation.outputs]

    def by_opinion(self, call: OpaqueCall, opinions: SecondOpinions) -> Sequence[Any]:
        review, part = opinions.review(call), Call(call.node, call.op)
        if review.mismatch:
            self._add_fault(part, review.mismatch)
        elif review.agrees:
            self.report.add_judged(part, ok=True)
            self.report.opinions[part] = review.opinion
        elif review.opinion:
            self.report.parts.miss(part, f"{call.reason}, and rounding changes it past recognition")
        else:
            self.report.parts.doubt(part, f"{call.reason}, and no other runtime here can run it")
        return review.answer if review.agrees else review.outputs

    def _judge_draw(self, call: RandomCall) -> None:
        if self.node in self._drawn:
            return
        self._drawn.add(self.node)
        part = Call(self.node, call.op)
        if isinstance(answer := ask(self._runner, call.source, call.inputs), Failed):
            self.report.parts.doubt(part, f"it draws nothing alone: {answer.mismatch.message}")
        elif mismatch := mismatch_of_draw(call, answer[0]):
            self._add_fault(part, mismatch)
        else:
            self.report.add_judged(part, ok=True)

    def _add_fault(self, call: Call, mismatch: Mismatch) -> None:
        """Add the fault of a node that has no case to show for it."""
        self.report.add_judged(call, ok=False)
        finding = Finding(
            mismatch.kind, call.op, mismatch.message, call.node, symptom=mismatch.symptom
        )
        self.report.findings.setdefault(call.node, finding)

    def _pass_over(self, case: Case, reason: str) -> None:
        self.report.parts.miss(Call(self.node, case.op), reason)

    def _right_outputs(self, subject: OpSubject, given: Answer | None) -> Sequence[Tensor] | None:
        """Run one call and record what became of it. Return its outputs if they are right."""
        history = self._runner.history
        while sum(case.size for case in history) > _HISTORY_ELEMENTS or len(history) > 64:
            history.popleft()
        earlier = tuple(history)
        outcome = conclude(subject, given) if given else self._attempt(subject)
        in_whole = outcome.mismatch if given else None
        if in_whole and not (outcome := self._attempt(subject)).mismatch:
            message = f"only at its full size, where a piece has a {in_whole.message}"
            self._add_fault(Call(self.node, subject.op.name), replace(in_whole, message=message))
            return None
        answer, verdict, op = outcome.answer, outcome.verdict, subject.op.name
        self.report.counts.update(outcome.counts)
        if answer.declined:
            message = f"it declines: {answer.declined}"
            self.report.declined[self.node] = Finding("error", op, message, self.node)
            self.report.refused.setdefault((op, message), outcome)
            self._pass_over(subject.case, message)
            return None
        if (mismatch := outcome.mismatch) and mismatch.kind == "error" and self._ran_natively:
            # The runtime's own executor got past this node, so it makes another call there.
            message = f"the model runs, but this kernel alone raises: {mismatch.message}"
            self.report.notes.setdefault((op, "error"), Finding("error", op, message, self.node))
            self._pass_over(subject.case, "its kernel raises when it is called alone")
            return None
        self._record(outcome)
        if mismatch:
            how = near_miss(outcome)
            if self.node not in self.report.findings or (
                self.node in self.report.near_misses and not how
            ):
                self.report.findings[self.node] = self._finding(outcome, mismatch, earlier)
                self.report.near_misses.pop(self.node, None)
                self.report.near_misses |= {self.node: how} if how else {}
            if mismatch.kind == "timeout":  # each further node would take as long
                self._hanging.add(op)
                self._timeouts += 1
            return answer.outputs if how == AT_A_TIE else None
        for reason in sorted(verdict.notes):
            self._note(outcome, reason)
        if answer.outputs is None or not verdict.notes.isdisjoint(OVERFLOW_REASONS):
            return None
        return list(map(_verified, subject.expectation.outputs, answer.outputs))

    def _record(self, outcome: Outcome) -> None:
        call, verdict = Call(self.node, outcome.case.op), outcome.verdict
        if outcome.mismatch or all(verdict.evidence or [False]):
            self.report.add_judged(call, ok=not outcome.mismatch, worst=round(verdict.worst, 4))
        elif verdict.doubt:
            self.report.parts.doubt(call, verdict.doubt)
        else:
            self._pass_over(outcome.case, "its bound says nothing on these values")
        fell_back = outcome.answer.on_host and self._runner.description.falls_back
        if FOLDED not in outcome.case.setup and not fell_back:
            self.report.on_device.add(self.node)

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
        if note := self.report.notes.get(key := (outcome.case.op, reason)):
            self.report.notes[key] = replace(note, count=note.count + 1)
        elif len(self.report.notes) < _MAX_NOTES:
            small = cut_down(self._attempt, outcome, lambda other: reason in other.verdict.notes)
            note = Finding("value", outcome.case.op, reason)
            if small.case.size <= _TOO_LARGE_TO_SHRINK:
                note = explain_note(self._attempt, small, reason, 1)
            self.report.notes[key] = replace(note, node=self.node)


def as_offered(runner: Runner, case: Case) -> Case:
    """Return a node's case, with its setup only if the backend heeds one."""
    return case if runner.description.model_numerics else replace(case, setup=frozenset())


def _verified(want: Bounded, have: Array) -> Array:
    """Return outputs with the reference's values in the elements that no bound could check."""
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
    # A node has one finding, which must show the fault that the model meets.
    return next((own for own, _ in faults_left_behind(attempt, diagnosis, [small])), diagnosis)
