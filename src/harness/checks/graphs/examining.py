"""Whose fault a graph's failure is: one node's, or that of the whole and of which passes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ....core import Case, distance, dtype_name
from ....core.graph import Node
from ....core.mismatch import Mismatch
from ....core.record import fingerprint
from ....reference.family import family_of
from ....reference.oracle.judge import Verdict
from ....reference.registry import get_op
from ...search.attempt import Outcome, attempt, conclude
from ...search.graph_subject import GraphSubject
from ...search.passes import needed_passes, under_optimisation
from ...search.subject import OpSubject, Subject
from ...workers.model_tasks import optimizers
from ...workers.op_tasks import Answer
from ...workers.runner import Runner
from ...workers.worker import WorkerLost

_LAST_WORDS = 8
_REMEMBERED = 5000  # nodes


class Examiner:
    """Runs a graph, and reports its failure only if no node fails alone."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._all_passes = runner, runner.description.passes
        self._sound: set[str] = set()  # nodes, by fingerprint
        self._refusals: dict[tuple[str, ...], str] = {}  # by op and dtypes

    def __call__(
        self, subject: Subject, before: Sequence[Case] = (), *, fresh: bool = False, **how: Any
    ) -> Outcome:
        # A runtime that loads each graph anew keeps nothing from one for the next.
        files = family_of(subject.case.op).model_format
        restarts = fresh and (bool(before) or not (files and files.write))
        assert isinstance(subject, GraphSubject)
        subject = subject.in_full() if fresh else subject
        outcome = attempt(self._runner, subject, before, fresh=restarts, **how)
        if (like := how.get("like")) and outcome.mismatch and outcome.fault.kind != like.fault.kind:
            return _unjudged(outcome)
        return self.examined(outcome, thoroughly=fresh)

    def examined(self, outcome: Outcome, *, thoroughly: bool = False) -> Outcome:
        subject, mismatch = outcome.subject, outcome.mismatch
        assert isinstance(subject, GraphSubject)
        if not mismatch:
            return outcome
        if thoroughly:
            self._sound.clear()
        passes = subject.passes
        if thoroughly or not subject.examined:
            cleared: tuple[str, ...] = ()  # passes that only made way for the one at fault
            if passes is not None and not self._needs(subject, passes, outcome):
                if not subject.tidied or not passes:
                    return _unjudged(outcome)  # it is another fault than the one under study
                cleared, passes = passes, None
            if (thoroughly or not passes) and (excused := self._by_a_node(outcome)):
                return excused
            # Each try at a crash costs a worker, so its passes wait until it is shrunk.
            if thoroughly or (passes is None and not outcome.answer.fatal):
                passes = self._passes(subject, passes, mismatch.kind)
            if set(cleared).intersection(passes or ()):
                return _unjudged(outcome)
        verdict = replace(outcome.verdict, mismatch=_told(mismatch, passes or ()))
        named = passes if self._all_passes else None
        return replace(outcome, subject=subject.blaming(passes), verdict=verdict, passes=named)

    def _needs(self, subject: GraphSubject, passes: Sequence[str], outcome: Outcome) -> bool:
        """Say whether turning these passes off cures the fault; given none, whether none does."""
        if passes:  # with the first off, another may take the same nodes and fail in its place
            is_first_needed = not passes[1:] or not self._is_cured(subject, passes[1:])
            return is_first_needed and self._is_cured(subject, passes)
        return outcome.answer.fatal or not (
            self._all_passes and self._is_cured(subject, self._all_passes)
        )

    def _passes(
        self, subject: GraphSubject, among: Sequence[str] | None, kind: str
    ) -> tuple[str, ...]:
        if not self._all_passes or kind == "timeout":  # each try would take as long
            return ()
        if among is None:
            among = self._all_passes
            with suppress(WorkerLost):
                (among,) = self._runner.stream(optimizers, subject.case)
        needed = needed_passes(among, partial(self._is_cured, subject))
        return tuple(name for name in dict.fromkeys([*self._all_passes, *needed]) if name in needed)

    def _is_cured(self, subject: GraphSubject, passes: Sequence[str]) -> bool:
        graph = replace(subject.evaluation.graph, disabled=tuple(passes))
        (answer,) = self._runner.answers([replace(subject.case, graph=graph)])
        return answer.outputs is not None and not conclude(subject, answer).mismatch

    def _by_a_node(self, outcome: Outcome) -> Outcome | None:
        """Return the outcome as unjudged or declined, if one node alone explains the failure."""
        subject, mismatch = outcome.subject, outcome.mismatch
        assert isinstance(subject, GraphSubject) and mismatch
        evaluation = subject.evaluation

        def signature(node: Node) -> tuple[str, ...]:
            names = (*node.inputs.values(), *node.outputs)
            return node.op, *(dtype_name(evaluation.values[name]) for name in names)

        for node in evaluation.graph.nodes:
            if (reason := self._refusals.get(signature(node))) and reason in mismatch.message:
                return Outcome(subject, Answer(declined=reason), Verdict())
        for node, answer in self._doubtful_nodes(subject):
            if answer.declined:
                self._refusals[signature(node)] = answer.declined
                return Outcome(subject, Answer(declined=answer.declined), Verdict())
            return replace(_unjudged(outcome), alone=node.op)
        return None

    def _doubtful_nodes(self, subject: GraphSubject) -> Iterator[tuple[Node, Answer]]:
        """Yield the nodes that, on the reference's operands, don't give the reference's result."""
        evaluation = subject.evaluation
        cases = {node: evaluation.alone(node) for node in evaluation.graph.nodes}
        names = {node: fingerprint([case]) for node, case in cases.items()}
        new = [node for node in cases if names[node] not in self._sound]
        if len(self._sound) > _REMEMBERED:
            self._sound.clear()
        answers = list(self._runner.answers([cases[node] for node in new]))
        for node, answer in zip(new, answers, strict=False):  # a crash cuts them short
            if self._is_sound(evaluation.call(node), answer):
                self._sound.add(names[node])
            else:
                yield node, answer

    def _is_sound(self, call: Case, answer: Answer) -> bool:
        alone = OpSubject(get_op(call.op), call, self._runner.numerics)
        if answer.outputs is None or conclude(alone, answer).mismatch:
            return False
        # It may be right by another choice at a tie, or where its numeric model promises nothing.
        pairs = zip(alone.expectation.outputs, answer.outputs, strict=True)
        return all(
            have.shape == want.value.shape
            and (distance(want.rounded(), have) <= 2 * want.error).all()
            for want, have in pairs
        )


def _told(mismatch: Mismatch, passes: Sequence[str]) -> Mismatch:
    """Return the mismatch with its passes. An error's end identifies it, as all start alike."""
    if mismatch.kind == "error":
        ending = " ".join(mismatch.symptom.message.split()[-_LAST_WORDS:])
        mismatch = replace(mismatch, symptom=replace(mismatch.symptom, message=ending))
    message = under_optimisation(passes, mismatch.message) if passes else mismatch.message
    return replace(mismatch, message=message)


def _unjudged(outcome: Outcome) -> Outcome:
    return Outcome(outcome.subject, outcome.answer, Verdict(elements=1, unjudged=1))
