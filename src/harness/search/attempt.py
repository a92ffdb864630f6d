"""A case, run on a backend and judged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, prod
from typing import Any, Protocol

from ...core import DTYPES, Case, CaseFile, dtype_name, identical
from ...core.mismatch import CHANGES_INPUT, NO_PASS, PASS, Mismatch
from ...core.record import CaseResult, Failure, State
from ...core.symptom import Symptom
from ...core.text import plural
from ...reference.oracle.judge import Verdict
from ..workers.junk import JUNK
from ..workers.op_tasks import Answer
from ..workers.runner import Runner
from .subject import Subject

_OUTPUTS_PER_DEADLINE = 64  # SwiftShader takes 4 s for so many, and the usual deadline is 30 s


@dataclass(frozen=True, eq=False)
class Outcome:
    subject: Subject
    answer: Answer
    verdict: Verdict
    passes: tuple[str, ...] | None = None  # that a graph's failure needs, if the backend names any
    compiled: bool = False  # by a backend for which each new structure is costly
    alone: str = ""  # the op of a node that goes wrong by itself, and so leaves its graph unjudged

    @property
    def case(self) -> Case:
        return self.subject.case

    @property
    def mismatch(self) -> Mismatch | None:
        return self.verdict.mismatch

    @property
    def fault(self) -> Mismatch:
        """The mismatch of an outcome that is known to have failed."""
        assert self.mismatch
        return self.mismatch

    @property
    def traits(self) -> frozenset[str]:
        overwrote = self.mismatch and self.mismatch.symptom.message == CHANGES_INPUT
        own = {CHANGES_INPUT} if overwrote else set()
        if self.passes is not None and not self.answer.fatal:  # there each try costs a worker
            own |= {PASS + name for name in self.passes or [NO_PASS]}
        return self.subject.traits | own

    @property
    def judged(self) -> bool:
        """Whether the outcome says anything about the backend."""
        if self.answer.outputs is None:
            return self.mismatch is not None
        verdict = self.verdict
        if verdict.doubt and not verdict.mismatch:
            return False
        return not verdict.elements or verdict.unjudged < verdict.elements or any(verdict.evidence)

    @property
    def failure(self) -> Failure:
        return Failure(self.fault.kind, self.fault.symptom, self.traits)

    @property
    def result(self) -> CaseResult:
        """The case's result, as the record keeps it."""
        if self.mismatch:
            return self.failure
        if self.answer.declined:
            return State.DECLINED
        return State.PASSED if self.judged else State.UNJUDGED

    @property
    def counts(self) -> dict[str, Any]:
        """The counts that this case adds to a row, by the names of the row's fields."""
        elements = {"elements": self.verdict.elements, "unjudged": self.verdict.unjudged}
        return {"cases": 1, "on_host": int(self.answer.on_host), **elements}

    def witness(self, before: Sequence[Case] = ()) -> CaseFile:
        return self.subject.expectation.witness(self.answer.outputs, before)


def conclude(subject: Subject, answer: Answer) -> Outcome:
    """Return the outcome of an answer, whether that is outputs, an error or a refusal."""
    raised = answer.mismatch
    if answer.outputs is not None:
        verdict = subject.expectation.judge(answer.outputs)
        if answer.leaked and not verdict.mismatch:
            message = f"it leaks {plural(answer.leaked, 'buffer')} per call"
            verdict.mismatch = Mismatch("leak", message, Symptom(extent=answer.leaked))
    elif raised and (reason := subject.expectation.excuse_for(raised)):
        verdict = Verdict(notes={reason})
    else:
        verdict = Verdict(raised)
    return Outcome(subject, answer, verdict)


def _evident_verdict(subject: Subject, answer: Answer, like: Outcome) -> Verdict | None:
    """Return a verdict that tells whether outputs fail as `like` does, if that needs no judge."""
    if (got := answer.outputs) is None or like.fault.kind == "leak":
        return None
    if like.fault.kind == "value":
        earlier = like.answer.outputs or ()
        is_repeat = like.case is subject.case and len(got) == len(earlier)
        return like.verdict if is_repeat and all(map(identical, got, earlier)) else None
    layout = [(x.dtype, x.shape) for x in subject.expectation.outputs]
    fits = layout == [(dtype_name(x), x.shape) for x in got]
    return Verdict(elements=1, unjudged=1) if fits else None


class Attempt(Protocol):
    """All that the search needs of a backend: `partial(attempt, runner)`, or a test's own."""

    def __call__(
        self,
        subject: Subject,
        before: Sequence[Case] = (),
        *,
        cap: float = inf,
        fresh: bool = False,
        junk: int = JUNK,
        like: Outcome | None = None,
    ) -> Outcome: ...


def deadline_of(runner: Runner, subject: Subject) -> float:
    """Return the seconds that a case may take. A GPU may compile a shader for each output."""
    return runner.timeout * max(1, len(subject.expectation.outputs) / _OUTPUTS_PER_DEADLINE)


def attempt(
    runner: Runner,
    subject: Subject,
    before: Sequence[Case] = (),
    *,
    cap: float = inf,
    fresh: bool = False,
    junk: int = JUNK,
    like: Outcome | None = None,
) -> Outcome:
    """Run one case after `before`, within `cap` seconds, in a `fresh` runtime or not.

    Given a failure as `like`, the outcome tells only whether this case fails in the same way.
    """
    if fresh:
        runner.refresh()
    if before:
        list(runner.answers(before))
    sizes = [prod(x.shape) * DTYPES[x.dtype].numpy.itemsize for x in subject.expectation.outputs]
    (answer,) = runner.answers([subject.case], min(cap, deadline_of(runner, subject)), junk, sizes)
    verdict = _evident_verdict(subject, answer, like) if like else None
    outcome = Outcome(subject, answer, verdict) if verdict else conclude(subject, answer)
    if outcome.mismatch and not subject.case.graph:
        runner.start_spare()  # a failure is confirmed in a fresh worker
    return replace(outcome, compiled=True) if runner.compiles else outcome
