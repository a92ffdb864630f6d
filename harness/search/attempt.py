"""A case, run on a backend and judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ...core.case import Case, CaseFile
from ...core.mismatch import CHANGES_INPUT, MALFORMED, Mismatch
from ...core.numerics import NumericModel
from ...reference.bounds.bounded import Bounded
from ...reference.bounds.storage import as_stored
from ...reference.cases.traits import traits_of
from ...reference.op import Op
from ...reference.oracle.judge import Verdict, judge, refusal_note
from ..workers.op_tasks import Answer
from ..workers.runner import Runner


class Prepared:
    """A case with what derives from it alone, so that several backends can share the work."""

    def __init__(self, op: Op, case: Case) -> None:
        self.op = op
        self.case = case
        self._expected: dict[NumericModel | None, list[Bounded]] = {}

    @cached_property
    def traits(self) -> frozenset[str]:
        return traits_of(self.op, self.case)

    def expected(self, model: NumericModel) -> list[Bounded]:
        if (key := self._shared(model)) not in self._expected:
            self._expected[key] = as_stored(self.op, model).expect(self.case, model)
        return self._expected[key]

    def vet(self, model: NumericModel) -> None:
        """For a case that no strategy made. Raises InvalidCall."""
        expected = as_stored(self.op, model).expect_unvetted(self.case, model)
        self._expected[self._shared(model)] = expected

    def _shared(self, model: NumericModel) -> NumericModel | None:
        """An op without arithmetic has the same answer under every model."""
        return model if self.op.signature.takes_arithmetic or model.storage else None


@dataclass(frozen=True, eq=False)
class Outcome:
    prepared: Prepared
    expected: Sequence[Bounded]
    answer: Answer
    verdict: Verdict

    @property
    def case(self) -> Case:
        return self.prepared.case

    @property
    def mismatch(self) -> Mismatch | None:
        return self.verdict.mismatch

    @property
    def traits(self) -> frozenset[str]:
        overwrote = self.mismatch and self.mismatch.symptom == CHANGES_INPUT
        return self.prepared.traits | {CHANGES_INPUT} if overwrote else self.prepared.traits

    @property
    def judged(self) -> bool:
        """Whether it says anything about the backend."""
        if self.answer.outputs is None:
            return self.mismatch is not None
        return not self.verdict.elements or self.verdict.unjudged < self.verdict.elements

    def witness(self, before: Sequence[Case] = ()) -> CaseFile:
        expected = tuple(output.rounded() for output in self.expected)
        return CaseFile(self.case, expected, self.answer.outputs, tuple(before))


def conclude(prepared: Prepared, model: NumericModel, answer: Answer) -> Outcome:
    expected = prepared.expected(model)
    if answer.outputs is not None:
        op = as_stored(prepared.op, model)
        verdict = judge(op, prepared.case, model, expected, answer.outputs)
        if answer.leaked and not verdict.mismatch:
            plural = "s" * (answer.leaked > 1)
            verdict.mismatch = Mismatch("leak", f"it leaks {answer.leaked} buffer{plural} per call")
    elif answer.mismatch and (reason := _left_open(answer.mismatch, expected)):
        verdict = Verdict(notes={reason})
    else:
        verdict = Verdict(answer.mismatch)
    return Outcome(prepared, expected, answer, verdict)


def _left_open(mismatch: Mismatch, expected: Sequence[Bounded]) -> str | None:
    if mismatch.symptom == MALFORMED:
        return next((part.reason for output in expected for part in output.open), None)
    return refusal_note(expected) if mismatch.kind in ("error", "crash", "timeout") else None


def attempt(
    runner: Runner, prepared: Prepared, before: Sequence[Case] = (), timeout: float | None = None
) -> Outcome:
    """Run one case, after the cases in `before`."""
    if before:
        list(runner.answers(before))
    (answer,) = runner.answers([prepared.case], timeout)
    return conclude(prepared, runner.model, answer)
