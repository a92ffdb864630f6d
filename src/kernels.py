"""For a kernel's own tests: `assert_close`, `check_kernel` and `cases`."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .core import DTYPES, Array, Case, all_identical, describe_dtype, numerics as models
from .core.arrays import as_inputs, as_results
from .core.errors import UsageError, naming, unknown
from .core.numerics import NumericModel
from .core.results import Status
from .core.text import plural
from .harness.checks.kernel import KernelCheck
from .reference.bounds.storage import uploaded
from .reference.formulas.declaring import generating, op_of
from .reference.formulas.shapes import Choices, Shapes
from .reference.op import Op
from .reference.oracle.expectation import Expectation
from .reports.text.kernels import describe_failure, too_little

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

Formula = Callable[..., Any]

EXAMPLES = 200  # in each dtype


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
    numerics = models.numeric_model(numeric_model)
    declared, case = _call_of(op, inputs, {} if attrs is None else attrs)
    if not all_identical(case.inputs, uploaded(case, numerics).inputs):
        raise UsageError(
            f"inputs: {numerics.name} rounds its inputs either way; round them before the kernel"
        )
    with naming("got"):
        results = as_results(got)
    expectation = Expectation(declared, case, numerics, declared.expect_unvetted(case, numerics))
    verdict = expectation.judge(results)
    if verdict.mismatch:
        raise KernelFailure(describe_failure(expectation, verdict.mismatch, results), case)
    if not all(verdict.evidence):
        place = verdict.evidence.index(False)
        cause = verdict.doubt or f"less than half of output {place} could be judged"
        raise KernelFailure(too_little(declared.name, cause), case)
    elements = plural(verdict.elements, "element")
    return f"{declared.name}: judged {plural(len(results), 'output')}, with {elements}"


def _call_of(op: str | Formula, inputs: Any, attrs: Any) -> tuple[Op, Case]:
    for name, given in (("inputs", inputs), ("attrs", attrs)):
        if not isinstance(given, Mapping):
            raise UsageError(f'{name}: must be a dict by name, as in {{"x": x}}')
    if callable(op):
        numbers = {name: x for name, x in inputs.items() if type(x) in (bool, int, float)}
        inputs = {name: x for name, x in inputs.items() if name not in numbers and x is not None}
        op, attrs = _bound(op, {**numbers, **attrs}), {}
    declared = op_of(op, list(inputs))
    return declared, declared.complete(Case(declared.name, as_inputs(inputs), attrs))


def _bound(formula: Formula, attrs: Mapping[str, Any]) -> Formula:
    return partial(formula, **attrs) if attrs else formula


def check_kernel(
    kernel: Callable[..., Any],
    op: str | Formula,
    *,
    shapes: Shapes | None = None,
    sizes: Choices | None = None,
    dtypes: Any = None,
    examples: int | None = None,
    seed: int = 0,
    numeric_model: NumericModel | str = "library",
) -> str:
    """Run a kernel on generated cases, and raise the smallest failure. Return what was judged."""
    __tracebackhide__ = True
    examples = EXAMPLES if examples is None else examples
    if not isinstance(examples, int) or examples < 1:
        raise UsageError(f"examples: must be a whole number of at least 1, not {examples!r}")
    declared = generating(op, shapes, _dtype_names(dtypes), sizes)
    check = KernelCheck(kernel, declared, models.numeric_model(numeric_model))
    summaries = []
    for dtype in declared.dtypes:
        verdict = check.run(dtype, examples, seed)
        if failure := verdict.failure:
            expectation, mismatch = failure.subject.expectation, failure.mismatch
            assert mismatch and isinstance(expectation, Expectation)
            message = describe_failure(expectation, mismatch, failure.answer.outputs)
            raise KernelFailure(message, failure.case) from verdict.raised
        if verdict.shortfall:
            status, cause = verdict.shortfall
            declines = status is Status.UNCOVERED
            raise KernelFailure(too_little(declared.name, f"in {dtype}, {cause}", declines))
        summaries.append(verdict.summary)
    return f"{declared.name}: {'; '.join(summaries)}"


def cases(
    op: str | Formula, *, shapes: Shapes | None = None, dtypes: Any = None
) -> "SearchStrategy[tuple[dict[str, Array], dict[str, Any]]]":
    """Return a Hypothesis strategy of `(inputs, attrs)`."""
    from .reference.cases.shrinking_strategy import strategy_of

    return strategy_of(generating(op, shapes, _dtype_names(dtypes)))


def _dtype_names(dtypes: Any) -> tuple[str, ...]:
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
