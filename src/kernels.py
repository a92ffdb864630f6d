"""For a kernel's own tests: `assert_close`, `check_kernel` and `cases`."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .core import DTYPES, Array, Case, all_identical, describe_dtype, numerics as models
from .core.arrays import as_inputs, as_results
from .core.errors import UsageError, naming, unknown
from .core.numerics import NumericModel
from .core.results import Status
from .core.text import joined, plural
from .harness.checks.kernel import KernelCheck, judged, rows_remark
from .harness.checks.kernel_call import Kernel, NumpyKernel
from .harness.search.attempt import Outcome
from .harness.workers.op_tasks import Answer
from .reference.bounds.storage import uploaded
from .reference.formulas.declaring import fitted, generating, in_dtypes
from .reference.formulas.kernel_calls import KernelCalls
from .reference.formulas.kernel_reference import KernelReference
from .reference.formulas.ranges import Values
from .reference.formulas.shapes import Choices, NamedShapes, Shapes
from .reference.oracle.expectation import Expectation, output_name
from .reports.text.kernels import describe_failure, too_little

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

Formula = Callable[..., Any]
# Returns the text of a failure, given its outcome and the case that the kernel got.
Describe = Callable[[Outcome, Case], str]


class KernelFailure(AssertionError):
    """A wrong result, or too little that could be judged. It has the case, if there is one."""

    def __init__(self, message: str, case: Case | None = None) -> None:
        super().__init__(message)
        self.inputs: dict[str, Array] = dict(case.inputs) if case else {}
        self.attrs: dict[str, Any] = dict(case.attrs) if case else {}


def assert_close(
    op: str | Formula,
    inputs: Mapping[str, Any],
    got: Any,
    attrs: Mapping[str, Any] | None = None,
    *,
    numeric_model: NumericModel | str = "library",
) -> str:
    """Check `got` against the error bound of an op or a formula. Return what was judged."""
    __tracebackhide__ = True
    reference, case = _call_of(op, inputs, {} if attrs is None else attrs)
    with naming("got"):
        answer = Answer(as_results(got))
    return assert_answer(reference, case, answer, models.numeric_model(numeric_model), _described)


def assert_answer(
    reference: KernelReference,
    case: Case,
    answer: Answer,
    numerics: NumericModel,
    describe: Describe,
) -> str:
    """Raise KernelFailure unless an answer is right and was judged. Return what was judged."""
    __tracebackhide__ = True
    if not all_identical(case.inputs, uploaded(case, numerics).inputs):
        raise UsageError(
            f"inputs: {numerics.name} rounds its inputs either way; round them before the kernel"
        )
    outcome, name = judged(reference, case, answer, numerics), reference.op.name
    if (verdict := outcome.verdict).mismatch:
        raise KernelFailure(describe(outcome, case), case)
    if answer.outputs is None:
        raise KernelFailure(too_little(name, f"it declined: {answer.declined}", True), case)
    if not all(verdict.evidence):
        output = output_name(outcome.subject.expectation.outputs, verdict.evidence.index(False))
        cause = verdict.doubt or f"less than half of {output} could be judged"
        raise KernelFailure(too_little(name, cause), case)
    counts = f"{plural(len(answer.outputs), 'output')}, with {plural(verdict.elements, 'element')}"
    return joined(f"{name}: judged {counts}", rows_remark(outcome), *reference.remarks())


def _described(outcome: Outcome, case: Case) -> str:
    expectation = outcome.subject.expectation
    assert isinstance(expectation, Expectation)
    return describe_failure(expectation, outcome.fault, outcome.answer.outputs)


def _call_of(op: str | Formula, inputs: Any, attrs: Any) -> tuple[KernelReference, Case]:
    for name, given in (("inputs", inputs), ("attrs", attrs)):
        if not isinstance(given, Mapping):
            raise UsageError(f'{name}: must be a dict by name, as in {{"x": x}}')
    if callable(op):
        numbers = {name: x for name, x in inputs.items() if type(x) in (bool, int, float)}
        inputs = {name: x for name, x in inputs.items() if name not in numbers and x is not None}
        op, attrs = _bound(op, {**numbers, **attrs}), {}
    reference = KernelReference.of(op, list(inputs))
    return reference, reference.op.complete(Case(reference.op.name, as_inputs(inputs), attrs))


def _bound(formula: Formula, attrs: Mapping[str, Any]) -> Formula:
    return partial(formula, **attrs) if attrs else formula


def check_kernel(
    kernel: Callable[..., Any],
    op: str | Formula,
    *,
    shapes: Shapes | None = None,
    values: Mapping[str, Values] | None = None,
    sizes: Choices | None = None,
    dtypes: Any = None,
    examples: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    numeric_model: NumericModel | str = "library",
) -> str:
    """Run a kernel on generated cases, and raise the smallest failure. Return what was judged."""
    __tracebackhide__ = True
    named = None if shapes is None else NamedShapes.parse(shapes)
    reference = KernelReference.of(op, named.axes if named else ())
    called = NumpyKernel(kernel, models.numeric_model(numeric_model), reference.op)
    reference, calls = replace(reference, op=in_dtypes(reference.op, dtype_names(dtypes))), None
    if not (isinstance(op, str) and shapes is None and sizes is None and values is None):
        reference, calls = with_calls(reference, named, values, sizes)
    return run_check(called, reference, calls, _described, examples, seconds, seed)


def with_calls(
    reference: KernelReference,
    shapes: NamedShapes | None,
    values: Mapping[str, Values] | None,
    sizes: Choices | None,
) -> tuple[KernelReference, KernelCalls]:
    op, named = fitted(reference.op, shapes)
    named = named.choosing({} if sizes is None else sizes)
    named = named.holding({} if values is None else values, op.dtypes)
    reference = replace(reference, op=op)
    return reference, KernelCalls(reference, named)


def run_check(
    kernel: Kernel,
    reference: KernelReference,
    calls: KernelCalls | None,
    describe: Describe,
    examples: int | None,
    seconds: float | None,
    seed: int,
) -> str:
    """Check a kernel in each of its op's dtypes, which share the time."""
    __tracebackhide__ = True
    if examples is not None and (not isinstance(examples, int) or examples < 1):
        raise UsageError(f"examples: must be a whole number of at least 1, not {examples!r:.60}")
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        raise UsageError(f"seconds: must be a number above 0, not {seconds!r:.60}")
    op, summaries = reference.op, []
    for dtype in op.dtypes:
        check = KernelCheck(kernel, reference, calls, dtype)
        verdict = check.run(examples, seed, (seconds or math.inf) / len(op.dtypes))
        if verdict.failure and verdict.case:
            failure = KernelFailure(describe(verdict.failure, verdict.case), verdict.case)
            raise failure from kernel.exception_of(verdict.failure.fault)
        if verdict.shortfall:
            status, cause = verdict.shortfall
            declines = status is Status.UNCOVERED
            raise KernelFailure(too_little(op.name, f"in {dtype}, {cause}", declines))
        summaries.append(verdict.summary)
    return f"{op.name}: {joined(*summaries, *kernel.remarks(), *reference.remarks())}"


def cases(
    op: str | Formula, *, shapes: Shapes | None = None, dtypes: Any = None
) -> "SearchStrategy[tuple[dict[str, Array], dict[str, Any]]]":
    """Return a Hypothesis strategy of `(inputs, attrs)`."""
    from .reference.cases.shrinking_strategy import strategy_of

    return strategy_of(generating(op, shapes, dtype_names(dtypes)))


def dtype_names(dtypes: Any) -> tuple[str, ...]:
    if dtypes is None:
        return ()
    several = isinstance(dtypes, Iterable) and not isinstance(dtypes, str)
    if not (names := tuple(dict.fromkeys(map(_dtype_name, dtypes if several else [dtypes])))):
        raise UsageError("dtypes: is empty; name one, or leave it out")
    return names


def _dtype_name(dtype: Any) -> str:
    is_numpy = isinstance(dtype, np.dtype | type)
    name = describe_dtype(np.dtype(dtype)).name if is_numpy else str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise UsageError(f"dtypes: {unknown('dtype', name, DTYPES)}")
    return name
