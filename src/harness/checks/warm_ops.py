"""The warmup suite's check of one op: its answers must not depend on the calls before them."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from ...core import Case, dtype_of
from ...core.results import Result, Status, status_of
from ...core.settings.options import Suite
from ...reference.cases.generation import small_cases
from ...reference.op import Op
from ...reference.registry import get_op
from ..search.attempt import Attempt, Outcome, attempt
from ..search.investigate import Diagnosis, needed_history
from ..search.subject import OpSubject
from ..session import Session
from ..workers.runner import Runner

_LOOKED_AT = 40  # boundary cases
_MAX_SHAPES = 5  # some may be declined, or plainly wrong
_SIZES = range(2, 2049)


def check_warm_op(session: Session, runner: Runner, name: str) -> Result | None:
    """Return the warm-up row of one op. What is wrong in any order is left to the ops suite."""
    op = get_op(name)
    if op.family not in runner.families:
        return None
    row = Result(Suite.WARMUP, runner.name, name, Status.MISSING)
    if name not in runner.description.ops:
        return row
    if not runner.has_warmed_op:  # once, since each op is still new to the worker after that
        runner.has_warmed_op = True
        runner.reset(may_fork=True)
    cases = passed = 0
    wanted = 1 if runner.compiles_per_shape else 2
    of_ops_suite = (s.case for s in session.cases(op, runner)) if runner.compiles else ()
    compiled = {_structure(case) for case in of_ops_suite if not case.setup}
    sequences = partial(_sequences, op, runner, compiled)
    for tries, sequence in enumerate(sequences()):
        if tries == 1:
            runner.compile_ahead(s.case for each in sequences() for s in each[:1])
        outcomes: list[Outcome] = []
        for subject in sequence:
            outcomes.append(attempt(runner, subject))
            if outcomes[-1].answer.fatal:
                break
        cases += len(outcomes)
        passed += any(o.judged and o.verdict.elements and not o.mismatch for o in outcomes)
        if diagnosis := _order_dependence(partial(attempt, runner), outcomes):
            findings = (diagnosis.finding(),)
            return replace(row, status=status_of(findings), cases=cases, findings=findings)
        if passed == wanted or outcomes[-1].answer.fatal:
            break
    message = "" if passed else "it answered none of these cases rightly; see the ops suite"
    if passed and runner.injections:
        message = "nothing is injected here; see the ops suite"
    return replace(row, status=status_of((), judged=passed > 0), cases=cases, message=message)


def _sequences(op: Op, runner: Runner, compiled: Container[str]) -> Iterator[list[OpSubject]]:
    """Yield calls of one shape each: real values first, and then as after an app's warm-up.

    Structures that are `compiled` already come first.
    """
    drawn = small_cases(op, _LOOKED_AT)
    groups = (list(group) for _, group in groupby(drawn, _structure))
    usable = [found for group in groups if (found := [case for case in group if _is_plain(case)])]
    usable.sort(
        key=lambda g: (g[0].size not in _SIZES, len(g) == 1, _structure(g[0]) not in compiled)
    )
    for index, group in enumerate(usable[:_MAX_SHAPES]):
        first, last = group[0], group[-1]
        data = {
            n: x for n, x in first.inputs.items() if n not in op.index_inputs and x.dtype != object
        }
        zeros = first.with_inputs({name: np.zeros_like(x) for name, x in data.items()})
        order = (zeros, last, first) if index % 2 else (first, zeros, last, first)
        yield list(filter(None, (OpSubject.if_valid(op, case, runner.numerics) for case in order)))


def _structure(case: Case) -> str:
    return repr((case.attrs, [(name, x.shape, x.dtype) for name, x in case.inputs.items()]))


def _is_plain(case: Case) -> bool:
    floats = (x for x in case.inputs.values() if dtype_of(x).is_inexact)
    return all((np.abs(x) < 1e4).all() for x in floats)


def _order_dependence(attempt: Attempt, outcomes: Sequence[Outcome]) -> Diagnosis | None:
    """Diagnose the first wrong answer of a sequence, if it is right in another order."""
    wrong = [i for i, o in enumerate(outcomes) if o.mismatch and o.mismatch.kind != "leak"]
    if not wrong or (outcomes[wrong[0]].answer.fatal and not wrong[0]):
        return None
    failure, before = outcomes[wrong[0]], [outcome.case for outcome in outcomes[: wrong[0]]]
    mismatch = failure.fault
    if not before:
        again = attempt(failure.subject)
        if again.mismatch or not again.judged:
            return None
        if not mismatch.like(attempt(failure.subject, fresh=True).mismatch):
            return None  # the ops suite tells what is flaky, or needs other ops before it
        return Diagnosis.occasional("state", "only on its first call", failure)
    if mismatch.kind == "timeout" or attempt(failure.subject, fresh=True).mismatch:
        return None
    if not (needed := needed_history(attempt, failure, mismatch, before)):
        return None
    cause = "right when cold, but not after a call of the same shape"
    return Diagnosis.occasional("state", cause, failure, needed)
